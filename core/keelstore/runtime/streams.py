"""Reading a query in batches, and only the rows that were there when it began.

Between batches the table may change, most often at the hands of the reader. A generated key
shows whether a row is new. Nothing shows that of a given key, or that a row has moved ahead in
the order, so there the keys still to come are noted down first.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, takewhile
from operator import attrgetter, call
from typing import Any

import attrs
from msgspec.structs import replace

from keelstore.planning import paging, selects, walks
from keelstore.query.expressions import Measure, col, count
from keelstore.query.terms import FirstPer, Ordering, Selection, reads_related
from keelstore.runtime.groups import StoreGroups
from keelstore.runtime.sending import Rows
from keelstore.spi import plans
from keelstore.spi.access import serving_index
from keelstore.spi.backend import Mode, Row
from keelstore.spi.limits import fits_an_index
from keelstore.spi.tables import Column

STREAM_BATCH = 1_000
_DECODED_AT_ONCE = 100
#: Beyond this many bytes, noted keys go to a temporary file.
_NOTED_IN_MEMORY = 1_000_000


def _column(rows: Sequence[Row], position: int) -> list[Any]:
    return [row[position] for row in rows]


@attrs.define
class Stream(Rows):
    size: int = attrs.field(init=False)
    #: Whether to keep the planner from indexes other than the one that serves the order.
    walk: bool = False
    #: The columns of the order that is walked.
    ordering: Sequence[Column] = ()
    #: Calls a function that fetches a batch of whole rows.
    read: Callable[[Callable[[], Sequence[Row]]], Sequence[Row]] = call

    def entities(self) -> Iterator[Any]:
        whole = self.model.planned(selects.rows, self.selection)
        # Refuses a bad value now, not when the first row is drawn.
        whole.bind(self.constants)
        index = serving_index(whole.plan)
        # MySQL would sort again for each batch if the index had no room for the key.
        served = index and (index.unique or fits_an_index(index.ending_with(whole.plan.table.key)))
        # Each batch would find the first of every group again.
        served = served and not any(type(term) is FirstPer for term in self.selection.where)
        # Each batch sends every `in_` list again, so a long list calls for long batches.
        self.size = max([STREAM_BATCH, *(len(v) // 4 for v in self.constants if type(v) is list)])
        batches = self._walk_index(whole.plan) if served else self._sort_once()
        return islice(chain.from_iterable(batches), self.selection.limit)

    def _rows(self, selection: Selection, columns: tuple[Column, ...] = ()) -> Sequence[Row]:
        fetch = partial(self.fetch, "stream", self.model.planned(selects.rows, selection, columns))
        return fetch() if columns else self.read(fetch)

    def _sort_once(self) -> Iterator[list[Any]]:
        key = self.model.spec.key
        rows = self._rows(self.selection, key)
        for at in range(0, len(rows), self.size):
            yield self._by_keys(self.model.read_values(key, rows[at : at + self.size]))

    def _by_keys(self, keys: Sequence[Any]) -> list[Any]:
        """The entities that have these keys and still match."""
        fetch = self.model.planned(selects.by_keys, Selection(self.selection.where))
        rows = self.read(partial(self.fetch, "stream", fetch, self.model.encode_keys(keys)))
        return self.model.arranged(keys, rows)

    def _walk_index(self, plan: plans.Select) -> Iterator[list[Any]]:
        size, limit, updates = self.size, plan.limit, self.model.updates
        is_short = limit is not None and limit <= size
        batch = self._rows(self.selection if is_short else replace(self.selection, limit=size))
        if is_short or len(batch) < size:
            yield from self._decoded(batch)
            return
        may_stray = walks.competing_conditions(plan) or reads_related(self.selection.where)
        self.walk = bool(may_stray) and self._is_quicker_to_walk()
        walked = walks.along_the_index(plan) if self.walk else plan
        self.ordering = paging.sort_columns(walked.order)
        key, block = plan.table.key, self.runner.joined()
        if not (key[0].generated or (block and block.mode in (Mode.SNAPSHOT, Mode.SCHEMA))):
            with self._noted_after(batch, limit) as noted:
                yield from chain(self._decoded(batch), self._follow(batch, noted))
            return
        can_move = any(column not in key for column in paging.sort_columns(plan.order))
        is_within = self._present_end(plan)
        old = self._present_keys() if can_move and key[0].generated else lambda some: some
        while len(batch) == size and is_within(self.model.decode(batch[-1:])[0]):
            yield from map(old, self._decoded(batch))
            if can_move and self.model.updates != updates:
                seen, key_of = self.model.by_key(batch), attrgetter(*self.model.table.key)
                with self._noted_after(batch, None) as noted:
                    for keys in noted:
                        yield old([e for e in self._by_keys(keys) if key_of(e) not in seen])
                return
            batch = self._after(self._position(batch))
        yield old([*takewhile(is_within, self.model.decode(batch))])

    def _follow(self, batch: Sequence[Row], noted: Iterator[list[Any]]) -> Iterator[list[Any]]:
        """Walking on is quicker than fetching by key, for as long as it meets the noted keys."""
        key = self.model.spec.key
        for keys in noted:
            batch = self._after(self._position(batch))
            if self.model.combined(key, [_column(batch, c.position) for c in key]) != keys:
                yield from map(self._by_keys, chain([keys], noted))
                return
            yield from self._decoded(batch)

    def _present_end(self, plan: plans.Select) -> Callable[[Any], bool]:
        """A test of whether an entity is no further on, by the first term, than any is now."""
        model, term, columns = self.model, plan.order[0], paging.sort_columns(plan.order)
        field = model.fields[columns[0].field]
        backwards = tuple(
            Ordering(getattr(model.table.entity, column.field), not each.descending)
            for column, each in zip(columns, plan.order, strict=True)
        )
        last = self._rows(Selection(self.selection.where, backwards, 1), (field.column,))
        if not last:
            return lambda _: True

        def rank(value: Any) -> tuple[Any, ...]:
            return () if value is None else (field.operand(value),)

        end = rank(model.read_values([field.column], last)[0])
        reaches = end.__le__ if term.descending else end.__ge__
        return lambda entity: reaches(rank(getattr(entity, field.name)))

    def _present_keys(self) -> Callable[[list[Any]], list[Any]]:
        """A filter that drops the entities whose keys are generated from now on."""
        name = self.model.key[0].name
        highest = self._measure(Selection(), col(getattr(self.model.table.entity, name)).max()) or 0
        key_of = attrgetter(name)
        return lambda entities: (
            entities
            if max(map(key_of, entities), default=highest) <= highest
            else [entity for entity in entities if key_of(entity) <= highest]
        )

    def _position(self, batch: Sequence[Row]) -> paging.Position:
        # Decoded anew, because the reader may have changed an entity that is not frozen.
        return paging.position_of(self.model.decode(batch[-1:])[0], self.ordering)

    def _after(self, position: paging.Position, columns: tuple[Column, ...] = ()) -> Sequence[Row]:
        fetch = partial(self.fetch_after, "stream", position, self.size, self.walk, columns)
        return fetch() if columns else self.read(fetch)

    def _decoded(self, rows: Sequence[Row]) -> Iterator[list[Any]]:
        """A few at a time, so that most are freed before the garbage collector would visit them."""
        for at in range(0, len(rows), _DECODED_AT_ONCE):
            yield self.model.decode(rows[at : at + _DECODED_AT_ONCE])

    @contextmanager
    def _noted_after(self, batch: Sequence[Row], most: int | None) -> Iterator[Iterator[list[Any]]]:
        """Note the keys that follow a batch now, and give them back in batches."""
        # Imported late, since they are slow to load.
        import pickle
        from tempfile import SpooledTemporaryFile

        with SpooledTemporaryFile(_NOTED_IN_MEMORY) as file:
            batches, wanted = 0, None if most is None else most // self.size
            for keys in islice(self._keys_after(self._position(batch)), wanted):
                pickle.dump(keys, file)
                batches += 1
            file.seek(0)
            key = self.model.spec.key
            yield (self.model.combined(key, pickle.load(file)) for _ in range(batches))

    def _keys_after(self, position: paging.Position) -> Iterator[list[list[Any]]]:
        """Each batch's keys, column by column, in the backend's form."""
        model, key, ordering = self.model, self.model.spec.key, self.ordering
        columns = (*key, *(column for column in ordering if column not in key))
        while rows := self._after(position, columns):
            yield [_column(rows, n) for n in range(len(key))]
            if len(rows) < self.size:
                return
            last = [rows[-1][columns.index(column)] for column in ordering]
            (found,) = model.read_values(ordering, [last])
            position = found if len(ordering) > 1 else (found,)

    def _measure(self, selection: Selection, measure: Measure[Any]) -> Any:
        """Unlike a select, this locks nothing."""
        values = self.constants if selection.where else ()
        groups = StoreGroups(self.model, self.runner, selection, values)
        return groups.aggregate(value=measure).read("stream")[0].value

    def _is_quicker_to_walk(self) -> bool:
        """Whether the table has fewer rows than sorting the matches for each batch would visit."""
        matches = self._measure(Selection(self.selection.where), count())
        visits = matches * (min(matches, self.selection.limit or matches) // self.size)
        return not self._measure(Selection(limit=1, offset=visits), count())
