"""Opening a PostgreSQL database."""

from functools import partial

from keelstore.spi import Backend, Config, needs_extra
from keelstore_sql import SqlBackend, ddl

with needs_extra("postgres"):
    from keelstore_postgres.dialect import PostgresDialect
    from keelstore_postgres.session import PostgresSession

define = partial(ddl.create_table, PostgresDialect())


def open_backend(config: Config) -> Backend:
    return SqlBackend(
        config, partial(PostgresSession.own, config), partial(PostgresSession.adopt, config)
    )
