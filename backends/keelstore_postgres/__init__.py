"""The PostgreSQL backend, on psycopg 3."""

from keelstore.spi import hookimpl


@hookimpl
def keelstore_backends() -> dict[str, str]:
    schemes = ("postgresql", "postgres", "postgresql+psycopg", "postgres+psycopg")
    return dict.fromkeys(schemes, "keelstore_postgres.backend:open_backend")
