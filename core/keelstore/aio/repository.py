"""`Repository`, `Query` and `Groups`, with whatever reads or writes awaited."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import wraps
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from keelstore.query.expressions import Col, Condition, Expr, Measure, Ordering, Subquery
from keelstore.runtime.protocols import Groups, Query, Repository
from keelstore.runtime.streams import STREAM_BATCH

E = TypeVar("E")
A = TypeVar("A")
B = TypeVar("B")
P = ParamSpec("P")


class Call(Protocol):
    def __call__(
        self, function: Callable[P, A], /, *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[A]: ...


class _Awaiting(Generic[A]):
    __slots__ = ("_call", "_sync")

    def __init__(self, sync: A, call: Call) -> None:
        self._sync = sync
        self._call = call

    def __repr__(self) -> str:
        return f"<async {repr(self._sync)[1:]}"

    def __bool__(self) -> bool:
        return bool(self._sync)


def _awaited(
    method: Callable[Concatenate[A, P], B],
) -> Callable[Concatenate[_Awaiting[A], P], Coroutine[Any, Any, B]]:
    """A protocol's method, with the same parameters, as one that runs on a thread."""

    @wraps(method)
    async def awaited(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await self._call(getattr(self._sync, method.__name__), *args, **kwargs)

    return awaited


class AsyncGroups(_Awaiting[Groups]):
    """`Groups`, awaited."""

    def aggregate(self, **named: Measure[Any]) -> "AsyncGroups":
        return AsyncGroups(self._sync.aggregate(**named), self._call)

    def order_by(self, *names: str) -> "AsyncGroups":
        return AsyncGroups(self._sync.order_by(*names), self._call)

    def limit(self, count: int) -> "AsyncGroups":
        return AsyncGroups(self._sync.limit(count), self._call)

    all = _awaited(Groups.all)


class AsyncQuery(_Awaiting[Query[E]]):
    """A `Query`, awaited."""

    def where(self, *conditions: Condition) -> "AsyncQuery[E]":
        return AsyncQuery(self._sync.where(*conditions), self._call)

    def order_by(self, *terms: Col[Any] | Ordering) -> "AsyncQuery[E]":
        return AsyncQuery(self._sync.order_by(*terms), self._call)

    def limit(self, count: int) -> "AsyncQuery[E]":
        return AsyncQuery(self._sync.limit(count), self._call)

    def offset(self, count: int) -> "AsyncQuery[E]":
        return AsyncQuery(self._sync.offset(count), self._call)

    def select(self, column: Col[A]) -> Subquery[A]:
        return self._sync.select(column)

    def group_by(self, *columns: Col[Any], **named: Expr[Any]) -> AsyncGroups:
        return AsyncGroups(self._sync.group_by(*columns, **named), self._call)

    async def stream(self) -> AsyncIterator[E]:
        entities = self._sync.stream()
        while batch := await self._call(lambda: list(islice(entities, STREAM_BATCH))):
            for entity in batch:
                yield entity

    @overload
    async def values(self, a: Col[A], /) -> list[A | Any]: ...
    @overload
    async def values(self, a: Col[A], b: Col[B], /) -> list[tuple[A | Any, B | Any]]: ...
    @overload
    async def values(
        self, a: Col[Any], b: Col[Any], /, *more: Col[Any]
    ) -> list[tuple[Any, ...]]: ...
    async def values(self, *columns: Col[Any]) -> list[Any]:
        return await self._call(lambda: self._sync.values(*columns))

    all = _awaited(Query[E].all)
    first = _awaited(Query[E].first)
    count = _awaited(Query[E].count)
    exists = _awaited(Query[E].exists)
    page = _awaited(Query[E].page)
    aggregate = _awaited(Query[E].aggregate)
    update = _awaited(Query[E].update)
    delete = _awaited(Query[E].delete)
    claim = _awaited(Query[E].claim)
    explain = _awaited(Query[E].explain)


class AsyncRepository(_Awaiting[Repository[E]]):
    """A `Repository`, awaited."""

    def where(self, *conditions: Condition) -> AsyncQuery[E]:
        return AsyncQuery(self._sync.where(*conditions), self._call)

    add = _awaited(Repository[E].add)
    add_many = _awaited(Repository[E].add_many)
    add_missing = _awaited(Repository[E].add_missing)
    get_or_add = _awaited(Repository[E].get_or_add)
    upsert = _awaited(Repository[E].upsert)
    get = _awaited(Repository[E].get)
    get_many = _awaited(Repository[E].get_many)
    update = _awaited(Repository[E].update)
    update_many = _awaited(Repository[E].update_many)
    delete = _awaited(Repository[E].delete)
