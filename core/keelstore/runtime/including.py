"""The `Listing` that `including` gives: a query's rows, each with values and related rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any

import attrs

from keelstore.errors import UsageError
from keelstore.planning import refs, selects
from keelstore.planning.model import Model, Prepared, zipped
from keelstore.query.expressions import Expr
from keelstore.query.nodes import Condition, Includable
from keelstore.query.related import Children, Parent
from keelstore.query.terms import Ordering, Selection
from keelstore.runtime.protocols import Page, Query
from keelstore.runtime.sending import Rows
from keelstore.runtime.streams import Stream
from keelstore.spi import plans
from keelstore.spi.backend import Mode, Row

Included = Expr[Any] | Children[Any] | Parent[Any]


@attrs.frozen(eq=False, repr=False)
class StoreIncluding:
    """It reads the entities, and then makes one statement for the values and for each table."""

    _query: Query[Any]
    #: The same query.
    _rows: Rows
    _included: Sequence[Included]

    @classmethod
    def of(cls, query: Any, included: Sequence[Any]) -> "StoreIncluding":
        if not included or not all(isinstance(each, Includable) for each in included):
            raise UsageError(
                "`including` takes expressions, `children(Step)` and `parent(Run)`, at least one."
            )
        return cls(query, query, included)

    def __repr__(self) -> str:
        return f"{repr(self._query)[:-1]}, including {len(self._included)} more>"

    def __bool__(self) -> bool:
        return bool(self._query)

    def where(self, *conditions: Condition) -> "StoreIncluding":
        return self.of(self._query.where(*conditions), self._included)

    def order_by(self, *terms: Expr[Any] | Ordering) -> "StoreIncluding":
        return self.of(self._query.order_by(*terms), self._included)

    def limit(self, count: int) -> "StoreIncluding":
        return self.of(self._query.limit(count), self._included)

    def offset(self, count: int) -> "StoreIncluding":
        return self.of(self._query.offset(count), self._included)

    def all(self) -> list[Any]:
        with self._one_view():
            return self._completed("all", self._query.all())

    def first(self) -> Any:
        with self._one_view():
            entity = self._query.first()
            return next(iter(self._completed("first", [] if entity is None else [entity])), None)

    def page(self, size: int, after: str | None = None) -> Page[Any]:
        with self._one_view():
            page = self._query.page(size, after)
            return Page(self._completed("page", page.items), page.next)

    def stream(self) -> Iterator[Any]:
        rows = self._rows
        latest: dict[Any, Any] = {}
        key_of = attrgetter(*rows.model.table.key)

        def read(fetch: Callable[[], Sequence[Row]]) -> Sequence[Row]:
            with self._one_view():
                entities = rows.model.decode(batch := fetch())
                found = self._completed("stream", entities)
            latest.clear()
            latest.update(zip(map(key_of, entities), found, strict=True))
            return batch

        # Refuses a bad argument now, not when the first row is drawn.
        self._completed("stream", [])
        stream = Stream(rows.model, rows.runner, rows.selection, rows.constants, read=read)
        return (latest[key_of(entity)] for entity in stream.entities())

    def _one_view(self) -> AbstractContextManager[object]:
        runner = self._rows.runner
        return nullcontext() if runner.joined() else runner.block(Mode.SNAPSHOT)

    def _completed(self, operation: str, entities: list[Any]) -> list[Any]:
        expressions = [each for each in self._included if isinstance(each, Expr)]
        values = iter(self._values(operation, expressions, entities) if expressions else ())
        lists = [
            next(values) if isinstance(each, Expr) else self._related(operation, each, entities)
            for each in self._included
        ]
        return list(zip(entities, *lists, strict=True))

    def _values(
        self, operation: str, expressions: list[Expr[Any]], entities: list[Any]
    ) -> list[list[Any]]:
        model, width = self._rows.model, len(self._rows.model.key)
        select, places, fields = model.planned(
            selects.values_by_keys, tuple(each.term for each in expressions)
        )
        constants = tuple(value for each in expressions for value in each.values)
        keys = [*map(attrgetter(*model.table.key), entities)]
        rows = self._fetch(operation, select, constants, keys and model.encode_keys(keys))
        lists = [select.read(rows, at, field) for at, field in zip(places, fields, strict=True)]
        found = zipped(lists[:width])
        return [[*map(dict(zip(found, own, strict=True)).get, keys)] for own in lists[width:]]

    def _related(
        self, operation: str, related: Children[Any] | Parent[Any], entities: list[Any]
    ) -> list[Any]:
        model, relation = self._rows.model, related.relation
        for join in model.planned(refs.joins, relation):
            own, theirs = (attrgetter(*[c.field for c in side]) for side in (join.own, join.theirs))
            links: list[Any] = [None if entity is None else own(entity) for entity in entities]
            constants = getattr(related, "values", ())
            found = self._joined(operation, model, join, relation.selection, constants, links)
            if not relation.is_parent:
                families = defaultdict(list)
                for child in found:
                    families[theirs(child)].append(child)
                return [families.get(link, []) for link in links]
            entities = [*map(dict(zip(map(theirs, found), found, strict=True)).get, links)]
            model = join.model
        return entities

    def _joined(
        self,
        operation: str,
        model: Model,
        join: refs.Join,
        selection: Selection,
        constants: tuple[Any, ...],
        links: list[Any],
    ) -> list[Any]:
        """The entities that a join leads to from these values."""
        distinct = [link for link in dict.fromkeys(links) if link is not None]
        lists: Any = [distinct]
        if len(join.theirs) > 1:
            lists = [
                *zip(*(distinct := [link for link in distinct if None not in link]), strict=True)
            ]
        fields = [join.model.fields[column.field] for column in join.theirs]
        select = model.planned(selects.joined, join, selection)
        listed = distinct and join.model.encode_lists(fields, lists)
        return join.model.decode(self._fetch(operation, select, constants, listed))

    def _fetch(
        self,
        operation: str,
        select: Prepared[plans.Select],
        constants: tuple[Any, ...],
        listed: list[Any],
    ) -> Sequence[Row]:
        if not listed:
            # A bad constant is refused whether or not there are rows.
            select.bind(constants)
            return []
        return Rows(select.model, self._rows.runner, Selection(), constants).fetch(
            operation, select, listed
        )
