"""The reference backend: the rules in plain Python, over any ordered key-value store.

To put another store under it, see `keelstore_memory.session`.
"""

from keelstore.spi import hookimpl


@hookimpl
def keelstore_backends() -> dict[str, str]:
    return {"memory": "keelstore_memory.backend:MemoryBackend"}
