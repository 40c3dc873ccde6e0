"""The one implementation of `Query`."""

from collections.abc import Iterator, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from keelstore.errors import UsageError
from keelstore.planning import paging, selects
from keelstore.planning.model import Model, Prepared
from keelstore.query.expressions import (
    Col,
    Condition,
    Expr,
    Measure,
    Subquery,
    as_condition,
    as_slot,
    count,
)
from keelstore.query.terms import Ordering, Selected, Selection
from keelstore.runtime import deletes, sending, updates
from keelstore.runtime.groups import StoreGroups, whole_number
from keelstore.runtime.protocols import Page
from keelstore.runtime.runner import Runner
from keelstore.runtime.streams import Stream
from keelstore.spi import plans
from keelstore.spi.backend import Mode, Row, Session
from keelstore.spi.optional import Explains

E = TypeVar("E")
V = TypeVar("V")

_EVERYTHING = Selection()


class StoreQuery(Generic[E]):
    __slots__ = ("_model", "_runner", "_selection", "_values")

    def __init__(
        self,
        model: Model,
        runner: Runner,
        selection: Selection = _EVERYTHING,
        values: tuple[Any, ...] = (),
    ) -> None:
        self._model = model
        self._runner = runner
        self._selection = selection
        self._values = values

    def __repr__(self) -> str:
        return f"<Query of {self._model.table.name}>"

    def __bool__(self) -> NoReturn:
        raise UsageError("A query is not a bool. Ask `exists()`.")

    def where(self, *conditions: Condition) -> "StoreQuery[E]":
        (where, order, limit, offset), values = self._selection, self._values
        for condition in map(as_condition, conditions):
            where += (condition.term,)
            values += condition.values
        return StoreQuery(self._model, self._runner, Selection(where, order, limit, offset), values)

    def order_by(self, *terms: Col[Any] | Ordering) -> "StoreQuery[E]":
        where, _, limit, offset = self._selection
        order = tuple([t if type(t) is Ordering else Ordering(as_slot(t), False) for t in terms])
        return self._with(Selection(where, order, limit, offset))

    def limit(self, count: int) -> "StoreQuery[E]":
        where, order, _, offset = self._selection
        return self._with(Selection(where, order, whole_number(count, "limit"), offset))

    def offset(self, count: int) -> "StoreQuery[E]":
        return self._with(self._selection._replace(offset=whole_number(count, "offset")))

    def _with(self, selection: Selection) -> "StoreQuery[E]":
        return StoreQuery(self._model, self._runner, selection, self._values)

    def _read(self, operation: str, prepared: Prepared[plans.Select]) -> Sequence[Row]:
        call = prepared, prepared.bind(self._values)
        return self._runner.run(self._model.operations[operation], sending.select, call)

    def _at_most_one(self) -> Selection:
        where, order, limit, offset = self._selection
        return Selection(where, order, 0 if limit == 0 else 1, offset)

    def all(self) -> list[E]:
        model = self._model
        return model.decode(self._read("all", model.planned(selects.rows, self._selection)))

    def first(self) -> E | None:
        model = self._model
        rows = self._read("first", model.planned(selects.rows, self._at_most_one()))
        return model.decode(rows)[0] if rows else None

    def exists(self) -> bool:
        return bool(self._read("exists", self._model.planned(selects.any_row, self._at_most_one())))

    def count(self) -> int:
        return int(self._groups().aggregate(rows=count()).read("count")[0].rows)

    def values(self, *columns: Col[Any]) -> list[Any]:
        model = self._model
        chosen = tuple(model.fields.in_slot(as_slot(column)).column for column in columns)
        if not chosen:
            raise UsageError("`values` needs at least one field, such as `col(Run.agent)`.")
        rows = self._read("values", model.planned(selects.rows, self._selection, chosen))
        return model.read_values(chosen, rows)

    def explain(self) -> str:
        def work(session: Session, prepared: Prepared[plans.Select]) -> str:
            if not isinstance(session, Explains):
                raise UsageError("This backend has no planner to ask. Try a SQL one.")
            return str(sending.send(session, "explain", prepared, prepared.bind(self._values)))

        model = self._model
        return self._runner.run(
            model.operations["explain"], work, model.planned(selects.rows, self._selection)
        )

    def select(self, column: Col[V]) -> Subquery[V]:
        return Subquery(Selected(self._model, self._selection, as_slot(column)), self._values)

    def _groups(self) -> StoreGroups:
        return StoreGroups(self._model, self._runner, self._selection, self._values)

    def aggregate(self, **named: Measure[Any]) -> Any:
        return self._groups().aggregate(**named).all()[0]

    def group_by(self, *columns: Col[Any], **named: Expr[Any]) -> StoreGroups:
        return self._groups().by(columns, named)

    def page(self, size: int, after: str | None = None) -> Page[E]:
        if self._selection.is_cut:
            raise UsageError("`page` takes the place of `limit` and `offset`. Remove them.")
        model = self._model
        selection = self._selection._replace(limit=whole_number(size, "size", lowest=1) + 1)
        first: Prepared[plans.Select] = model.planned(selects.rows, selection)
        cursors: paging.Cursors = model.planned(paging.Cursors, first.plan)
        if after is None:
            rows = self._read("page", first)
        else:
            call = paging.after(model, selection, self._values, cursors.read(after))
            rows = self._runner.run(model.operations["page"], sending.select_ranges, call)
        items = model.decode(rows)
        if len(items) <= size:
            return Page(items, None)
        return Page(items[:size], cursors.write(items[size - 1]))

    def stream(self) -> Iterator[E]:
        return Stream(self._model, self._runner, self._selection, self._values).entities()

    def update(self, /, **changes: Any) -> int:
        def work(session: Session, model: Model) -> int:
            return updates.update_matching(session, model, changes, self._selection, self._values)

        return self._runner.run(self._model.operations["update"], work, self._model)

    def delete(self) -> int:
        def work(session: Session, model: Model) -> int:
            return deletes.delete_matching(session, model, self._selection, self._values)

        return self._runner.run(self._model.operations["delete"], work, self._model)

    def claim(self, /, **changes: Any) -> list[E]:
        def work(session: Session, model: Model) -> list[E]:
            if (block := self._runner.joined()) and block.mode is Mode.SERIAL:
                raise UsageError("`claim` cannot be serializable. Call it outside `store.run`.")
            terms, constants = updates.split(model, changes)
            free: Prepared[plans.Select] = model.planned(selects.keys_to_claim, self._selection)
            found = sending.select(session, (free, free.bind(self._values)))
            keys = model.read_values(model.spec.key, found)
            if not updates.update_keys(session, model, terms, constants, keys):
                return []
            fetch = model.planned(selects.by_keys, _EVERYTHING)
            return model.arranged(
                keys, sending.select(session, (fetch, (model.encode_keys(keys),)))
            )

        return self._runner.run_together(self._model.operations["claim"], work, self._model)
