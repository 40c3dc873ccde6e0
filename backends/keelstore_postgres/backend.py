"""Opening a PostgreSQL database."""

from keelstore.spi import Backend, Config, needs_extra
from keelstore_sql import SqlBackend

with needs_extra("postgres"):
    from keelstore_postgres.session import PostgresSession


def open_backend(config: Config) -> Backend:
    return SqlBackend(config, lambda: PostgresSession(config))
