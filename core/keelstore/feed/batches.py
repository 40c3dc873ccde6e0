"""Batches that also find out what became of each row, which a backend does not say."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from operator import itemgetter
from typing import Any

import attrs

from keelstore.entities import codegen
from keelstore.errors import UniqueViolation
from keelstore.feed.log import ADDED, CHANGED, Log
from keelstore.planning import selects
from keelstore.planning.model import Model, Prepared, zipped
from keelstore.runtime import writing
from keelstore.runtime.sending import send
from keelstore.spi import plans
from keelstore.spi.attempts import atomic, in_order
from keelstore.spi.backend import Params, Row, Session
from keelstore.spi.optional import CountsKeys, ReturnsKeys, implements
from keelstore.spi.tables import MAX_INT, Column

_SAMPLE_ROWS = 200
#: A row in the backend's form, and in the neutral one.
_Item = tuple[Params, Params]


class _Outrun(UniqueViolation):
    """Rows were not as they had been found. As a violation, it has the batch tried in halves."""

    def __init__(self) -> None:
        super().__init__("", ())


class Inserts:
    """The `writing.Batches` of one call. It records each row of a batch once."""

    def __init__(self, log: Log, record: Callable[[str, list[Any]], None]) -> None:
        self._log, self._model, self._record = log, log.model, record
        self._neutral: list[Params] = []
        self._key_of = self._model.planned(_key_getter)
        #: Whether a sample has passed over a stored row.
        self._was_misled = False

    def encode(self, entities: Iterable[Any], now: datetime | None) -> list[Params]:
        self._neutral = []
        return self._model.planned(_encoder)(entities, now, self._neutral)  # type: ignore[no-any-return]

    def insert(
        self, session: Session, prepared: Prepared[plans.Insert], rows: list[Params], extra: Params
    ) -> int:
        plan = prepared.plan
        if not (plan.on or plan.generate):
            send(session, "insert_many", prepared, rows, extra)
            self._record(ADDED * len(rows), [*map(self._key_of, self._neutral)])
            return len(rows)
        kinds: dict[Any, str] = {}

        def apply(items: Sequence[_Item]) -> int:
            while True:
                try:
                    outcomes = self._apply(session, prepared, items, extra)
                    break
                except _Outrun:
                    self._was_misled = True
                    # A lone row has written nothing, and can be looked up again.
                    if items[1:]:
                        raise
            # The first outcome of a row stands.
            kinds.update(outcomes | {key: kinds[key] for key in kinds.keys() & outcomes})
            return 0

        in_order(session, [*zip(rows, self._neutral, strict=True)], apply)
        self._record(letters := "".join(kinds.values()), [*kinds])
        return letters.count(ADDED)

    def _apply(
        self, session: Session, prepared: Prepared[Any], items: Sequence[_Item], extra: Params
    ) -> dict[Any, str]:
        """Add the new rows, and then overwrite the others. Gives each key's kind of change."""
        plan, on = prepared.plan, prepared.plan.on
        if on is None:
            return dict.fromkeys(self._add(session, prepared, items), ADDED)
        matched = [*map(_getter(on.columns), map(itemgetter(1), items))]
        if any(column.nullable for column in on.columns):
            # A None matches nothing.
            matched = [object() if _has_none(values) else values for values in matched]
        stored = self._stored(session, plan, items, matched)
        # Backwards, so that the first row with each value is the one that stays.
        places = dict(zip(reversed(matched), reversed(range(len(items))), strict=True))
        new = sorted(at for values, at in places.items() if values not in stored)
        added = self._add(session, prepared, [items[at] for at in new]) if new else []
        if not plan.changes or len(new) == len(items):
            return dict.fromkeys(added, ADDED)
        if new and plan.table.self_refs:
            # An overwrite must not find a row that comes after it.
            raise _Outrun
        skipped = set(new)
        rest = [row for at, (row, _) in enumerate(items) if at not in skipped]
        send(session, "insert_many", prepared, rest, extra)
        if plan.where != plans.TRUE:
            now = self._look_up(session, plan, [items[places[values]] for values in stored], True)
            stored = {values: found for values, found in stored.items() if found != now[values]}
        outcomes = {places[values]: (found[0], CHANGED) for values, found in stored.items()}
        outcomes |= {at: (key, ADDED) for at, key in zip(new, added, strict=True)}
        return dict(map(outcomes.__getitem__, sorted(outcomes)))

    def _stored(
        self, session: Session, plan: plans.Insert, items: Sequence[_Item], matched: list[Any]
    ) -> dict[Any, Any]:
        wanted = [item for item, v in zip(items, matched, strict=True) if type(v) is not object]
        step = 1 + len(wanted) // _SAMPLE_ROWS
        # If a sample finds none stored, looking up the rest would most likely be wasted.
        if step > 1 and not (
            self._was_misled or self._look_up(session, plan, wanted[::step], False)
        ):
            return {}
        # Under a host's REPEATABLE READ, only a locking read sees a rival's row.
        is_stuck = self._was_misled and not items[1:]
        return self._look_up(session, plan, wanted, lock=bool(plan.changes) or is_stuck)

    def _look_up(
        self, session: Session, plan: plans.Insert, items: Sequence[_Item], lock: bool
    ) -> dict[Any, Any]:
        """By their values in `on`, the stored rows. With a lock, each one's key and then itself."""
        assert plan.on
        model, on = self._model, plan.on.columns
        if not (wanted := [*map(_getter(on), map(itemgetter(0), items))]):
            return {}
        if not lock:
            groups = session.aggregate(model.planned(_groups, on), (wanted,))
            return dict.fromkeys(map(itemgetter(*range(len(on))), groups), True)
        select = model.planned(_rows, on, plan.where != plans.TRUE)
        rows = session.select(select, (wanted,))
        values = neutral_values(model, select, on, rows)
        keys = (
            values if on == model.spec.key else neutral_values(model, select, model.spec.key, rows)
        )
        return dict(zip(values, zip(keys, rows, strict=True), strict=True))

    def _add(self, session: Session, prepared: Prepared[Any], items: Sequence[_Item]) -> list[Any]:
        """Insert rows that were missing just now, and give their keys."""
        adding, rows = self._model.planned(_adding, prepared.plan), [row for row, _ in items]
        if not adding.generate:
            keys = [self._key_of(neutral) for _, neutral in items]
        elif not (keys := self._next_keys(session, len(rows))):
            return self._add_for_keys(session, attrs.evolve(prepared, plan=adding), items)
        else:
            adding, rows = self._model.planned(_given_keys, adding), self._with(keys, rows)
        if send(session, "insert_many", attrs.evolve(prepared, plan=adding), rows, ()) < len(rows):
            raise _Outrun
        return keys

    def _next_keys(self, session: Any, count: int) -> list[Any]:
        if not (self._log.has_one_writer and implements(session, CountsKeys)):
            return []
        first = session.last_key(self._model.spec.name) + 1
        return [*range(first, first + count)] if first + count <= MAX_INT else []

    def _with(self, keys: list[int], rows: list[Params]) -> list[Params]:
        at = (key := self._model.spec.key[0]).position
        encoded = map(self._model.codec(key).encode or int, keys)
        return [(*row[:at], each, *row[at + 1 :]) for row, each in zip(rows, encoded, strict=True)]

    def _add_for_keys(
        self, session: Any, adding: Prepared[Any], items: Sequence[_Item]
    ) -> list[int]:
        plan, rows = adding.plan, [row for row, _ in items]
        can_return = rows[1:] and implements(session, ReturnsKeys)
        keys: list[int] | None = session.insert_for_keys(plan, rows) if can_return else None
        if keys is not None:
            if len(keys) < len(rows):
                raise _Outrun
            return keys
        keys, plain = [], attrs.evolve(adding, plan=self._model.planned(_plain, plan))
        for row, neutral in items:
            if plan.on is None or _has_none(_getter(plan.on.columns)(neutral)):
                keys.append(send(session, "insert", plain, row))
            elif send(session, "insert_many", adding, [row], ()):
                keys += [key for key, _ in self._look_up(session, plan, [(row, ())], True).values()]
            else:
                raise _Outrun
        return keys


def with_its_key(model: Model, entity: object, now: datetime | None) -> tuple[Params, Any]:
    """An entity's row, and its key in neutral form."""
    neutral: list[Params] = []
    (row,) = model.planned(_encoder)((entity,), now, neutral)
    return row, model.planned(_key_getter)(neutral[0])


def update_each(session: Session, log: Log, changes: Mapping[Any, Mapping[str, Any]]) -> list[Any]:
    """As `writing.update_each`, but it gives the keys of the rows that were there."""
    model = log.model
    while True:
        with suppress(_Outrun), atomic(session):
            count = writing.update_each(session, model, changes)
            keys = log.neutral([*changes])
            if count < len(keys):
                select = model.planned(selects.keys_in_order).plan
                rows = session.select(select, (model.encode_keys([*changes]),))
                found = set(neutral_values(model, select, model.spec.key, rows))
                if len(keys := [key for key in keys if key in found]) > count:
                    raise _Outrun
            return keys


def neutral_values(
    model: Model, select: plans.Select, columns: Sequence[Column], rows: Sequence[Row]
) -> list[Any]:
    """Some of the columns that a plan has selected, `zipped`."""
    lists = []
    for column in columns:
        stored, decode = (
            [*map(itemgetter(select.columns.index(column)), rows)],
            model.codec(column).decode,
        )
        lists.append([v if v is None else decode(v) for v in stored] if decode else stored)
    return zipped(lists)


def among(columns: Sequence[Column]) -> plans.In:
    return plans.In(tuple(map(plans.Stored, columns)), plans.Param(columns[0], 0))


def _getter(columns: Sequence[Column]) -> Callable[[Params], Any]:
    return itemgetter(*(column.position for column in columns))


def _has_none(values: Any) -> bool:
    return None in values if type(values) is tuple else values is None


# Planners


def _encoder(model: Model) -> Callable[..., Any]:
    codecs = [*map(model.codec, model.spec.columns)]
    return codegen.make_encoder(model.fields, model.spec, codecs, keeps_neutral=True)


def _key_getter(model: Model) -> Callable[[Params], Any]:
    return _getter(model.spec.key)


def _adding(model: Model, plan: plans.Insert) -> plans.Insert:
    return attrs.evolve(plan, changes=(), where=plans.TRUE)


def _given_keys(model: Model, plan: plans.Insert) -> plans.Insert:
    return attrs.evolve(plan, generate=False)


def _plain(model: Model, plan: plans.Insert) -> plans.Insert:
    return attrs.evolve(plan, on=None)


def _groups(model: Model, on: tuple[Column, ...]) -> plans.Aggregate:
    """Unlike a select, this locks nothing."""
    return plans.Aggregate(model.spec, among(on), tuple(map(plans.Stored, on)), ())


def _rows(model: Model, on: tuple[Column, ...], whole: bool) -> plans.Select:
    columns = model.spec.columns if whole else tuple(dict.fromkeys((*on, *model.spec.key)))
    order = tuple(plans.Order(plans.Stored(column)) for column in on)
    return plans.Select(model.spec, columns, among(on), order)
