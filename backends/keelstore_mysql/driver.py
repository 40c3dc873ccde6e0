"""What a MySQL session needs of a library."""

import ssl
from collections.abc import Callable
from typing import Any, Protocol, Self

from keelstore.spi import Config
from keelstore_sql import Driver


class MysqlDriver(Driver, Protocol):
    """Statements arrive whole, with no parameters. Errors and the connection are like MySQLdb's.

    `query` gives integers and doubles as numbers. Everything else stays text, as it is in a packed
    row, so that one codec reads both.
    """

    #: The host and port, for a connection of the store's own.
    address: tuple[str, int]

    @classmethod
    def connect(
        cls,
        config: Config,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        first: Callable[[Self], None],
    ) -> Self:
        """Log in and call `first`, waiting at most `connect_timeout` for each of their replies."""

    @classmethod
    def adopt(cls, connection: Any) -> Self:
        """Raises `ConfigError` unless it is this library's, and open."""

    def fileno(self) -> int: ...

    def is_idle(self) -> bool:
        """Whether a statement sent now would commit by itself."""

    def counts_matched_rows(self) -> bool:
        """Whether an update counts the rows that it leaves as they were."""
