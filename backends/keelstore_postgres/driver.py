"""What a PostgreSQL session needs of a library."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, Self

from keelstore.spi import Config, Params, Row
from keelstore_sql import Driver, Fault


class PostgresDriver(Driver, Protocol):
    """Placeholders are the server's own. `execute_for_key` gets a statement that returns it."""

    @classmethod
    def connect(cls, config: Config, prepares: bool) -> Self: ...

    @classmethod
    def adopt(cls, config: Config, connection: Any) -> Self:
        """Raises `ConfigError` unless it is this library's, open, and to the store's database."""

    def fileno(self) -> int: ...

    def setting(self, name: str) -> str:
        """One of those that the server reports unasked."""

    def is_idle(self) -> bool:
        """Whether a statement sent now would commit by itself."""

    def query_unprepared(self, sql: str, params: Sequence[Any]) -> Sequence[Row]: ...

    def copy(self, types: Sequence[str], sql: str, rows: Iterable[Params]) -> None:
        """Feed a COPY in binary format."""

    def diagnose(self, error: Any) -> tuple[Fault, str]: ...
