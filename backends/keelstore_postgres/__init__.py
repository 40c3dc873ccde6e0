"""The PostgreSQL backend, on psycopg 3."""

from keelstore.spi import hookimpl


@hookimpl
def keelstore_backends() -> dict[str, str]:
    schemes = ("postgresql", "postgres", "postgresql+psycopg", "postgres+psycopg")
    return dict.fromkeys(schemes, "keelstore_postgres.psycopg_driver:open_backend")


@hookimpl
def keelstore_definitions() -> dict[str, str]:
    return dict.fromkeys(("postgresql", "postgres"), "keelstore_postgres.dialect:define")
