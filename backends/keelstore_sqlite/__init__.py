"""The SQLite backend, on apsw or on the standard `sqlite3`."""

from keelstore.spi import hookimpl


@hookimpl
def keelstore_backends() -> dict[str, str]:
    return {
        "sqlite": "keelstore_sqlite.apsw_driver:open_backend",
        "sqlite+stdlib": "keelstore_sqlite.stdlib_driver:open_backend",
    }


@hookimpl
def keelstore_definitions() -> dict[str, str]:
    return {"sqlite": "keelstore_sqlite.dialect:define"}
