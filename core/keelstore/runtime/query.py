"""The one implementation of `Query`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, NoReturn, TypeVar

from msgspec.structs import replace

from keelstore.errors import UsageError
from keelstore.planning import cascades, paging, selects, writes
from keelstore.planning.model import Prepared
from keelstore.query import expressions
from keelstore.query.expressions import Col, Condition, Expr, Measure, Subquery, as_slot
from keelstore.query.terms import Ordering, Selected, Selection
from keelstore.runtime import writing
from keelstore.runtime.groups import StoreGroups, whole_number
from keelstore.runtime.protocols import Page
from keelstore.runtime.sending import Rows, send
from keelstore.runtime.streams import Stream
from keelstore.spi import plans
from keelstore.spi.attempts import VIOLATIONS, atomic
from keelstore.spi.backend import Mode, Session
from keelstore.spi.optional import Explains

E = TypeVar("E")
V = TypeVar("V")


class StoreQuery(Rows, Generic[E]):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Query of {self.model.table.name}>"

    def __bool__(self) -> NoReturn:
        raise UsageError("A query is not a bool. Ask `exists()`.")

    def where(self, *conditions: Condition) -> "StoreQuery[E]":
        where, values = self.selection.where, self.constants
        for condition in map(expressions.as_condition, conditions):
            where += (condition.term,)
            values += condition.values
        return StoreQuery(self.model, self.runner, replace(self.selection, where=where), values)

    def order_by(self, *terms: Col[Any] | Ordering) -> "StoreQuery[E]":
        order = tuple([t if type(t) is Ordering else Ordering(as_slot(t), False) for t in terms])
        return self._with(replace(self.selection, order=order))

    def limit(self, count: int) -> "StoreQuery[E]":
        return self._with(replace(self.selection, limit=whole_number(count, "limit")))

    def offset(self, count: int) -> "StoreQuery[E]":
        return self._with(replace(self.selection, offset=whole_number(count, "offset")))

    def _with(self, selection: Selection) -> "StoreQuery[E]":
        return StoreQuery(self.model, self.runner, selection, self.constants)

    def _at_most_one(self) -> Selection:
        return replace(self.selection, limit=0 if self.selection.limit == 0 else 1)

    def all(self) -> list[E]:
        model = self.model
        return model.decode(self.fetch("all", model.planned(selects.rows, self.selection)))

    def first(self) -> E | None:
        rows = self.fetch("first", self.model.planned(selects.rows, self._at_most_one()))
        return self.model.decode(rows)[0] if rows else None

    def exists(self) -> bool:
        return bool(self.fetch("exists", self.model.planned(selects.any_row, self._at_most_one())))

    def count(self) -> int:
        return int(self._groups().aggregate(rows=expressions.count()).read("count")[0].rows)

    def values(self, *columns: Col[Any]) -> list[Any]:
        model = self.model
        chosen = tuple(model.fields.in_slot(as_slot(column)).column for column in columns)
        if not chosen:
            raise UsageError("`values` needs at least one field, such as `col(Run.agent)`.")
        rows = self.fetch("values", model.planned(selects.rows, self.selection, chosen))
        return model.read_values(chosen, rows)

    def explain(self) -> str:
        def work(session: Session) -> str:
            if not isinstance(session, Explains):
                raise UsageError("This backend has no planner to ask. Try a SQL one.")
            return str(send(session, "explain", prepared, prepared.bind(self.constants)))

        prepared = self.model.planned(selects.rows, self.selection)
        return self.runner.run(self.model.operations["explain"], work)

    def select(self, column: Col[V]) -> Subquery[V]:
        return Subquery(Selected(self.model, self.selection, as_slot(column)), self.constants)

    def _groups(self) -> StoreGroups:
        return StoreGroups(self.model, self.runner, self.selection, self.constants)

    def aggregate(self, **named: Measure[Any]) -> Any:
        return self._groups().aggregate(**named).all()[0]

    def group_by(self, *columns: Col[Any], **named: Expr[Any]) -> StoreGroups:
        return self._groups().by(columns, named)

    def page(self, size: int, after: str | None = None) -> Page[E]:
        if self.selection.is_cut:
            raise UsageError("`page` takes the place of `limit` and `offset`. Remove them.")
        model, limit = self.model, whole_number(size, "size", lowest=1) + 1
        first = model.planned(selects.rows, replace(self.selection, limit=limit))
        cursors = model.planned(paging.Cursors, first.plan)
        if after is None:
            items = model.decode(self.fetch("page", first))
        else:
            items = model.decode(self.fetch_after("page", cursors.read(after), limit))
        if len(items) <= size:
            return Page(items, None)
        return Page(items[:size], cursors.write(items[size - 1]))

    def stream(self) -> Iterator[E]:
        return Stream(self.model, self.runner, self.selection, self.constants).entities()

    def update(self, /, **changes: Any) -> int:
        return self.runner.run(self.model.operations["update"], lambda s: self._update(s, changes))

    def _update(self, session: Session, changes: dict[str, Any]) -> int:
        """The outcome is that of changing the rows one by one, in the query's order."""
        model, selection = self.model, self.selection
        terms, constants = writing.split(model, changes)
        update = model.planned(writes.update, terms, selection)
        params = update.bind(constants + self.constants)
        keys = model.planned(selects.keys_to_change, selection)
        if not selection.is_cut:
            if writes.matches_one_row_at_most(update.plan):
                return int(send(session, "update", update, params))
            if not (writes.depends_on_order(update.plan) or plans.has_subquery(keys.plan.where)):
                with suppress(*VIOLATIONS), atomic(session):
                    return int(send(session, "update", update, params))
        with atomic(session):
            return writing.update_keys(session, model, terms, constants, self._keys(session, keys))

    def delete(self) -> int:
        return self.runner.run(self.model.operations["delete"], self._delete)

    def _delete(self, session: Session) -> int:
        model, selection = self.model, self.selection
        keys = model.planned(selects.keys_to_change, selection)
        params = keys.bind(self.constants)
        # Some engines run a subquery midway through a write, so its rows are found first.
        finds_first = selection.is_cut or plans.has_subquery(keys.plan.where)
        if not (finds_first or model.planned(cascades.needs_steps)):
            return int(send(session, "delete", model.planned(writes.delete, selection), params))
        with atomic(session):
            found = self._keys(session, keys)
            return writing.delete_keys(session, model, found) if found else 0

    def claim(self, /, **changes: Any) -> list[E]:
        def work(session: Session) -> list[E]:
            if (block := self.runner.joined()) and block.mode is Mode.SERIAL:
                raise UsageError("`claim` cannot be serializable. Call it outside `store.run`.")
            terms, constants = writing.split(model, changes)
            keys = self._keys(session, model.planned(selects.keys_to_claim, self.selection))
            if not writing.update_keys(session, model, terms, constants, keys):
                return []
            fetch = model.planned(selects.by_keys, Selection())
            return model.arranged(keys, send(session, "select", fetch, (model.encode_keys(keys),)))

        model = self.model
        return self.runner.run_together(model.operations["claim"], work)

    def _keys(self, session: Session, keys: Prepared[plans.Select]) -> list[Any]:
        rows = send(session, "select", keys, keys.bind(self.constants))
        return self.model.read_values(keys.plan.columns, rows)
