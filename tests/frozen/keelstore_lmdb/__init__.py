"""An LMDB backend for keelstore."""

from keelstore.spi import hookimpl


@hookimpl
def keelstore_backends() -> dict[str, str]:
    return {"lmdb": "keelstore_lmdb.backend:LmdbBackend"}
