"""The SQLite backend, on apsw or on the standard `sqlite3`."""

from collections.abc import Callable, Mapping

from keelstore.spi import Backend, Config, hookimpl


@hookimpl
def keelstore_backends() -> Mapping[str, Callable[[Config], Backend]]:
    return {"sqlite": _open_with_apsw, "sqlite+stdlib": _open_with_stdlib}


def _open_with_apsw(config: Config) -> Backend:
    from keelstore_sqlite.apsw_driver import ApswSession
    from keelstore_sqlite.backend import SqliteBackend

    return SqliteBackend(config, ApswSession)


def _open_with_stdlib(config: Config) -> Backend:
    from keelstore_sqlite.backend import SqliteBackend
    from keelstore_sqlite.stdlib_driver import StdlibSession

    return SqliteBackend(config, StdlibSession)
