"""The one implementation of `Repository`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from keelstore.errors import UsageError
from keelstore.planning import selects
from keelstore.planning.inserts import Overwrite, insert
from keelstore.planning.model import Model, Prepared
from keelstore.planning.updates import by_key
from keelstore.query.expressions import Condition, as_condition
from keelstore.runtime import deletes, inserts, sending, updates
from keelstore.runtime.keys import under_passed_keys
from keelstore.runtime.query import StoreQuery
from keelstore.runtime.runner import Runner
from keelstore.schema.parts import names
from keelstore.spi import plans
from keelstore.spi.backend import Params, Row, Session

E = TypeVar("E")


class StoreRepository(Generic[E]):
    """A write does all its work inside the runner, so that any error dooms its block."""

    def __init__(self, model: Model, runner: Runner) -> None:
        self._model = model
        self._runner = runner
        self._operations = model.operations
        self._everything: StoreQuery[E] = StoreQuery(model, runner)

    def __repr__(self) -> str:
        return f"<Repository of {self._model.table.name}>"

    def where(self, *conditions: Condition) -> StoreQuery[E]:
        return self._everything.where(*conditions)

    @cached_property
    def _by_key(self) -> Prepared[plans.Select]:
        return self._model.planned(selects.by_unique, self._model.table.key)  # type: ignore[no-any-return]

    def get(self, key: Any) -> E | None:
        params = self._by_key.bind(self._model.key_parts(key))
        rows = self._runner.run(self._operations["get"], self._get, params)
        return self._model.decode(rows)[0] if rows else None

    def _get(self, session: Session, params: Params) -> Sequence[Row]:
        return session.select(self._by_key.plan, params)

    def get_many(self, keys: Iterable[Any]) -> dict[Any, E]:
        if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            raise UsageError(f"`get_many` takes a list of keys, got {type(keys).__name__}.")
        model, wanted = self._model, list(keys)
        if not wanted:
            return {}
        fetch: Prepared[plans.Select] = model.planned(selects.by_keys, selects.Selection())
        params = (model.encode_keys(wanted),)
        found = model.by_key(
            self._runner.run(self._operations["get_many"], sending.select, (fetch, params))
        )
        return under_passed_keys(model, wanted, found)

    def add(self, entity: E) -> E:
        return self._runner.run(self._operations["add"], self._add, entity)

    def _add(self, session: Session, entity: E) -> E:
        model = self._model
        auto = model.still_auto(entity) if model.auto else ()
        now = model.now() if auto and model.needs_time else None
        (row,) = model.encode((entity,), now)
        key = sending.send(session, "insert", model.planned(insert, auto), row)
        return model.fill(entity, key, now) if auto else entity

    def add_many(self, entities: Iterable[E]) -> int:
        return self._batch("add_many", inserts.write_all, entities)

    def add_missing(self, entities: Iterable[E], on: str | Sequence[str] | None = None) -> int:
        def work(session: Session, model: Model, entities: Iterable[E]) -> int:
            return inserts.write_all(session, model, entities, self._match(on))

        return self._batch("add_missing", work, entities)

    def upsert(
        self,
        entities: Iterable[E],
        on: str | Sequence[str] | None = None,
        only: str | Sequence[str] | None = None,
        increment: str | Sequence[str] = (),
        where: Condition | None = None,
    ) -> None:
        def work(session: Session, model: Model, entities: Iterable[E]) -> int:
            term, constants = (
                (None, ()) if where is None else (as_condition(where).term, where.values)
            )
            overwrite = Overwrite(None if only is None else names(only), names(increment), term)
            return inserts.write_all(
                session, model, entities, self._match(on), overwrite, constants
            )

        self._batch("upsert", work, entities)

    def _match(self, on: str | Sequence[str] | None) -> tuple[str, ...]:
        return self._model.table.key if on is None else names(on)

    def _batch(self, name: str, work: Callable[[Session, Model, Any], int], items: Any) -> int:
        def call(session: Session, model: Model) -> int:
            return work(session, model, items)

        if inserts.is_in_hand(items):
            return self._runner.run(self._operations[name], call, self._model)
        replayable = isinstance(items, Collection) and not isinstance(items, Iterator)
        return self._runner.run_together(self._operations[name], call, self._model, replayable)

    def get_or_add(self, entity: E, on: str | Sequence[str] | None = None) -> tuple[E, bool]:
        def work(session: Session, model: Model) -> tuple[E, bool]:
            match = self._match(on)
            # Refuses a bad entity or `on`, whether or not a row is found.
            model.planned(insert, model.still_auto(entity), match)
            model.encode((entity,), model.now())
            values = [getattr(entity, name) for name in match]
            if None in values:
                return self._add(session, entity), True
            find: Prepared[plans.Select] = model.planned(selects.by_unique, match)
            params, added = find.bind(values), 0
            # A rival's row may come, and go again, between the two steps.
            while not (rows := sending.select(session, (find, params))):
                added = inserts.write_all(session, model, [entity], match)
            return model.decode(rows)[0], bool(added)

        return self._runner.run_together(self._operations["get_or_add"], work, self._model)

    def update(self, key: Any, /, **changes: Any) -> bool:
        return self._runner.run(self._operations["update"], self._update, (key, changes))

    def _update(self, session: Session, call: tuple[Any, Mapping[str, Any]]) -> bool:
        model, (key, changes) = self._model, call
        terms, constants = updates.split(model, changes)
        prepared: Prepared[plans.Update] = model.planned(by_key, terms)
        return (
            sending.update(session, prepared, prepared.bind(constants + model.key_parts(key))) > 0
        )

    def update_many(self, changes: Mapping[Any, Mapping[str, Any]]) -> int:
        return self._batch("update_many", updates.update_each, changes)

    def delete(self, key: Any) -> bool:
        def work(session: Session, model: Model) -> bool:
            return deletes.delete_key(session, model, key) > 0

        return self._runner.run(self._operations["delete"], work, self._model)
