"""Opening a PostgreSQL database."""

from functools import partial

from keelstore.spi import Backend, Config, needs_extra
from keelstore_postgres.session import PostgresSession
from keelstore_sql import SqlBackend

with needs_extra("postgres"):
    from keelstore_postgres.psycopg_driver import PsycopgDriver


def open_backend(config: Config) -> Backend:
    own, adopt = PostgresSession.own, PostgresSession.adopt
    return SqlBackend(
        config, partial(own, PsycopgDriver, config), partial(adopt, PsycopgDriver, config)
    )
