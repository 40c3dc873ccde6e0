"""The awaited form of a domain, which is made from the domain itself."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, contextmanager
from functools import cache, partial, wraps
from types import MethodType
from typing import Any

from keelstore.aio.feed import AsyncFeed
from keelstore.aio.paused import entered, iterated
from keelstore.aio.repository import AsyncGroups, AsyncListing, AsyncQuery, AsyncRepository
from keelstore.aio.store import AsyncStore
from keelstore.errors import UsageError
from keelstore.feed.reading import StoreFeed
from keelstore.runtime.groups import StoreGroups
from keelstore.runtime.including import StoreIncluding
from keelstore.runtime.query import StoreQuery
from keelstore.runtime.repository import StoreRepository
from keelstore.store import Store

#: Matched as text, since an annotation may name what only a type checker imports.
_LAZY = re.compile(r"(?:<class ')?[\w.]*(ContextManager|Iterator|Generator)(?:\[.*\]|'>)?")


class AsyncDomain:
    """What a `keelstore.domains.Domain` is when it is given an `AsyncStore`."""

    sync: Any
    store: AsyncStore

    def __init__(self, sync: object, store: AsyncStore) -> None:
        vars(self).update(sync=sync, store=store)

    def __repr__(self) -> str:
        return f"<async {type(self.sync).__name__}>"

    def __dir__(self) -> list[str]:
        return dir(self.sync)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.sync, name)
        if isinstance(value, MethodType) and value.__self__ is self.sync:
            return MethodType(_method(value.__func__), self)
        return _async_form(value, self.store)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.sync, name, value)


def _async_form(value: Any, store: AsyncStore) -> Any:
    """Whatever could reach the database, as something that is awaited."""
    match value:
        case StoreRepository():
            return AsyncRepository(value, store._call, store.transaction)
        case StoreFeed():
            return AsyncFeed(value, store._call, store.transaction)
        case StoreQuery():
            return AsyncQuery(value, store._call)
        case StoreIncluding():
            return AsyncListing(value, store._call)
        case StoreGroups():
            return AsyncGroups(value, store._call)
        case Store():
            return AsyncStore(value, store._scheduler)
    return AsyncDomain(value, store) if _is_marked(type(value)) else value


def _is_marked(class_or_function: object) -> bool:
    return hasattr(class_or_function, "__awaitable__")


@cache
def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    async def call(self: AsyncDomain, /, *args: Any, **kwargs: Any) -> Any:
        result = await self.store.call(function, self.sync, *args, **kwargs)
        form = _async_form(result, self.store)
        if isinstance(form, Iterator | AbstractContextManager):
            raise UsageError(
                f"`{function.__qualname__}` returned what would block the loop when used. "
                "Give it the return annotation `Iterator` or `AbstractContextManager`."
            )
        return form

    @asynccontextmanager
    async def enter(self: AsyncDomain, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with entered(self.store, partial(function, self.sync, *args, **kwargs)) as value:
            yield _async_form(value, self.store)

    async def iterate(self: AsyncDomain, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        items: Any = iterated(self.store, partial(function, self.sync, *args, **kwargs))
        async with aclosing(items):
            async for item in items:
                yield _async_form(item, self.store)

    def refuse(self: AsyncDomain, /, *args: Any, **kwargs: Any) -> None:
        raise UsageError(f"`{function.__qualname__}` would block the loop. Mark it `@awaitable`.")

    forms = {"ContextManager": enter, "Iterator": iterate, "Generator": iterate}
    chosen: Any = forms.get(_result_of(function), call) if _is_marked(function) else refuse
    return wraps(function)(chosen)


def _result_of(function: Callable[..., Any]) -> str:
    """What a function returns, if that does its work later. It is needed before the call."""
    inner = inspect.unwrap(function, stop=_is_contextmanager)
    if _is_contextmanager(inner):
        return "ContextManager"
    if inspect.isgeneratorfunction(inner):
        return "Generator"
    found = _LAZY.fullmatch(str(inspect.get_annotations(function).get("return")))
    return found[1] if found else ""


def _is_contextmanager(function: object) -> bool:
    """All the functions that `contextmanager` makes share their code."""
    return getattr(function, "__code__", None) is contextmanager(iter).__code__
