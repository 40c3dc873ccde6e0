"""Classes that implement the async protocols, made from them, by passing each call on."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from itertools import islice
from typing import Any

from keelstore.aio.protocols import AsyncGroups, AsyncQuery, AsyncRepository
from keelstore.runtime.streams import STREAM_BATCH

Call = Callable[[Callable[[], Any]], Awaitable[Any]]


class Proxy:
    __slots__ = ("_call", "_target")

    def __init__(self, target: Any, call: Call) -> None:
        self._target = target
        self._call = call

    def __repr__(self) -> str:
        return f"<async {repr(self._target)[1:]}"

    def __bool__(self) -> bool:
        return bool(self._target)


def _awaited(name: str) -> Callable[..., Any]:
    async def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        return await self._call(partial(getattr(self._target, name), *args, **kwargs))

    return method


def _immediate(name: str, returns: str) -> Callable[..., Any]:
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._target, name)(*args, **kwargs)
        return PROXIES[returns](result, self._call) if returns in PROXIES else result

    return method


async def _stream(self: Proxy) -> AsyncIterator[Any]:
    entities = self._target.stream()
    while batch := await self._call(lambda: list(islice(entities, STREAM_BATCH))):
        for entity in batch:
            yield entity


def _implement(protocol: type) -> type[Proxy]:
    methods: dict[str, Any] = {"__slots__": ()}
    for name, declared in vars(protocol).items():
        if name == "stream":
            methods[name] = _stream
        elif inspect.iscoroutinefunction(declared):
            methods[name] = _awaited(name)
        elif not name.startswith("_"):
            returns = declared.__annotations__["return"]
            methods[name] = _immediate(
                name, getattr(returns, "__name__", returns).partition("[")[0]
            )
    return type(protocol.__name__, (Proxy,), methods)


PROXIES = {cls.__name__: _implement(cls) for cls in (AsyncRepository, AsyncQuery, AsyncGroups)}
