"""What a program can do with a table: `Repository`, `Query` and `Groups`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar, overload

import attrs

from keelstore.query.expressions import Col, Condition, Expr, Measure, Subquery
from keelstore.query.terms import Ordering

E = TypeVar("E")
K = TypeVar("K")
A = TypeVar("A")
B = TypeVar("B")


@attrs.frozen
class Page(Generic[E]):
    items: list[E]
    #: An opaque, URL-safe cursor for the following page, or None on the last.
    next: str | None


class Groups(Protocol):
    """The groups of a query, as named rows. Each method that refines returns a new object."""

    def aggregate(self, **named: Measure[Any]) -> "Groups":
        """Add aggregates to each row."""

    def order_by(self, *names: str) -> "Groups":
        """Order by the rows' own names. A leading `-` descends, and the groups break ties."""

    def limit(self, count: int) -> "Groups":
        """Keep only the first groups."""

    def all(self) -> list[Any]:
        """The rows, as named tuples."""

    def __iter__(self) -> Iterator[Any]:
        """The same as `all`."""


class Query(Protocol[E]):
    """Some rows of one table, in a total order. Each method that refines returns a new query."""

    def where(self, *conditions: Condition) -> "Query[E]":
        """Keep the rows that also satisfy all of these."""

    def order_by(self, *terms: Col[Any] | Ordering) -> "Query[E]":
        """Replace the order. The key breaks ties, in the direction of the last term."""

    def limit(self, count: int) -> "Query[E]":
        """Keep at most this many rows."""

    def offset(self, count: int) -> "Query[E]":
        """Pass over this many rows."""

    def all(self) -> list[E]:
        """The entities."""

    def first(self) -> E | None:
        """The first entity, if there is one."""

    def count(self) -> int:
        """How many rows there are."""

    def exists(self) -> bool:
        """Whether there is a row."""

    @overload
    def values(self, a: Col[A], /) -> list[A | Any]: ...
    @overload
    def values(self, a: Col[A], b: Col[B], /) -> list[tuple[A | Any, B | Any]]: ...
    @overload
    def values(self, a: Col[Any], b: Col[Any], /, *more: Col[Any]) -> list[tuple[Any, ...]]: ...
    def values(self, *columns: Col[Any]) -> list[Any]:
        """One field of each row, or tuples of several."""

    def select(self, column: Col[A]) -> Subquery[A]:
        """One field as a subquery, for `in_`."""

    def explain(self) -> str:
        """How the engine would run `all`, in its own words."""

    def stream(self) -> Iterator[E]:
        """The entities, read in batches with no lock or connection held between them."""

    def page(self, size: int, after: str | None = None) -> Page[E]:
        """Up to `size` entities, from where the page that gave the cursor `after` ended."""

    def aggregate(self, /, **named: Measure[Any]) -> Any:
        """One named row of aggregates."""

    def group_by(self, *columns: Col[Any], **named: Expr[Any]) -> Groups:
        """Group by fields, and by named expressions."""

    def update(self, /, **changes: Any) -> int:
        """Change the rows. Returns how many matched."""

    def delete(self) -> int:
        """Delete the rows. Returns how many matched, not counting cascades."""

    def claim(self, /, **changes: Any) -> list[E]:
        """Take rows that no one else is taking, change them, and return them in order.

        It needs a limit, and an index that serves the order.
        """


class Repository(Protocol[E]):
    """The entities of one table. Each call is atomic, and a batch acts as its rows in order."""

    def add(self, entity: E) -> E:
        """Insert an entity. Returns it with its `AUTO` fields filled."""

    def add_many(self, entities: Iterable[E]) -> int:
        """Insert all or none, in bounded memory. Returns how many."""

    def add_missing(self, entities: Iterable[E], on: str | Sequence[str] | None = None) -> int:
        """Insert those whose key, or unique fields `on`, no row has. Returns how many."""

    def get_or_add(self, entity: E, on: str | Sequence[str] | None = None) -> tuple[E, bool]:
        """The stored entity, and whether this call added it."""

    def upsert(
        self,
        entities: Iterable[E],
        on: str | Sequence[str] | None = None,
        only: str | Sequence[str] | None = None,
        increment: str | Sequence[str] = (),
        where: Condition | None = None,
    ) -> None:
        """Insert entities, or overwrite the rows that have their key or unique fields `on`.

        `only` limits what is overwritten, fields in `increment` are added to the stored value,
        and `where` guards the overwrite.
        """

    def get(self, key: Any) -> E | None:
        """The entity with this key. A composite key is a tuple."""

    def get_many(self, keys: Iterable[K]) -> dict[K, E]:
        """The entities that were found, by key, in the order asked for."""

    def update(self, key: Any, /, **changes: Any) -> bool:
        """Set fields to values, or to expressions over the old row. Returns whether it existed."""

    def update_many(self, changes: Mapping[Any, Mapping[str, Any]]) -> int:
        """Give each key its own changes. Returns how many rows matched."""

    def delete(self, key: Any) -> bool:
        """Returns whether the row existed."""

    def where(self, *conditions: Condition) -> Query[E]:
        """The rows that satisfy all the conditions, or with none, the whole table."""
