"""The reference backend: the rules in plain Python, over any ordered key-value store.

To put another store under it, see `keelstore_memory.session`.
"""

from collections.abc import Callable, Mapping

from keelstore.spi import Backend, Config, hookimpl


@hookimpl
def keelstore_backends() -> Mapping[str, Callable[[Config], Backend]]:
    return {"memory": _open}


def _open(config: Config) -> Backend:
    from keelstore_memory.backend import MemoryBackend

    return MemoryBackend(config)
