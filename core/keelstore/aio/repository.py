"""`Repository`, `Query` and `Groups`, with whatever reads or writes awaited."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from keelstore.query.expressions import Col, Condition, Expr, Measure, Ordering, Subquery
from keelstore.runtime.protocols import Groups, Page, Query, Repository
from keelstore.runtime.streams import STREAM_BATCH

E = TypeVar("E")
K = TypeVar("K")
A = TypeVar("A")
B = TypeVar("B")
P = ParamSpec("P")
Names = str | Sequence[str]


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


class AsyncGroups(_Awaiting[Groups]):
    """`Groups`, awaited."""

    def aggregate(self, **named: Measure[Any]) -> "AsyncGroups":
        return AsyncGroups(self._sync.aggregate(**named), self._call)

    def order_by(self, *names: str) -> "AsyncGroups":
        return AsyncGroups(self._sync.order_by(*names), self._call)

    def limit(self, count: int) -> "AsyncGroups":
        return AsyncGroups(self._sync.limit(count), self._call)

    async def all(self) -> list[Any]:
        return await self._call(self._sync.all)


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

    async def all(self) -> list[E]:
        return await self._call(self._sync.all)

    async def first(self) -> E | None:
        return await self._call(self._sync.first)

    async def count(self) -> int:
        return await self._call(self._sync.count)

    async def exists(self) -> bool:
        return await self._call(self._sync.exists)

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

    async def page(self, size: int, after: str | None = None) -> Page[E]:
        return await self._call(self._sync.page, size, after)

    async def aggregate(self, **named: Measure[Any]) -> Any:
        return await self._call(self._sync.aggregate, **named)

    async def update(self, /, **changes: Any) -> int:
        return await self._call(self._sync.update, **changes)

    async def delete(self) -> int:
        return await self._call(self._sync.delete)

    async def claim(self, /, **changes: Any) -> list[E]:
        return await self._call(self._sync.claim, **changes)

    async def explain(self) -> str:
        return await self._call(self._sync.explain)


class AsyncRepository(_Awaiting[Repository[E]]):
    """A `Repository`, awaited."""

    def where(self, *conditions: Condition) -> AsyncQuery[E]:
        return AsyncQuery(self._sync.where(*conditions), self._call)

    async def add(self, entity: E) -> E:
        return await self._call(self._sync.add, entity)

    async def add_many(self, entities: Iterable[E]) -> int:
        return await self._call(self._sync.add_many, entities)

    async def add_missing(self, entities: Iterable[E], on: Names | None = None) -> int:
        return await self._call(self._sync.add_missing, entities, on)

    async def get_or_add(self, entity: E, on: Names | None = None) -> tuple[E, bool]:
        return await self._call(self._sync.get_or_add, entity, on)

    async def upsert(
        self,
        entities: Iterable[E],
        on: Names | None = None,
        only: Names | None = None,
        increment: Names = (),
        where: Condition | None = None,
    ) -> None:
        await self._call(self._sync.upsert, entities, on, only, increment, where)

    async def get(self, key: Any) -> E | None:
        return await self._call(self._sync.get, key)

    async def get_many(self, keys: Iterable[K]) -> dict[K, E]:
        return await self._call(self._sync.get_many, keys)

    async def update(self, key: Any, /, **changes: Any) -> bool:
        return await self._call(self._sync.update, key, **changes)

    async def update_many(self, changes: Mapping[Any, Mapping[str, Any]]) -> int:
        return await self._call(self._sync.update_many, changes)

    async def delete(self, key: Any) -> bool:
        return await self._call(self._sync.delete, key)
