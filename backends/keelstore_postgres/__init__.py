"""The PostgreSQL backend, on psycopg 3."""

from collections.abc import Callable, Mapping

from keelstore.spi import Backend, Config, hookimpl, needs_extra


@hookimpl
def keelstore_backends() -> Mapping[str, Callable[[Config], Backend]]:
    return dict.fromkeys(
        ("postgresql", "postgres", "postgresql+psycopg", "postgres+psycopg"), _open
    )


def _open(config: Config) -> Backend:
    with needs_extra("postgres"):
        from keelstore_postgres.session import PostgresSession
    from keelstore_sql import SqlBackend

    return SqlBackend(config, lambda: PostgresSession(config))
