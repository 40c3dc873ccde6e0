"""Turning batches of raw values into entities, a column at a time."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import attrs
import msgspec

from keelstore import InvalidValue, StoreError, Table
from keelstore.transfer.conventions import as_option
from keelstore.transfer.keys import generated_key
from keelstore.transfer.reading import Context
from keelstore.transfer.values import Converter

#: Stands for a field that a row does not mention. It is still itself after pickling.
ABSENT: Any = ...
#: Why rows cannot be used, by their position in a batch.
Faults = dict[int, StoreError]
#: No key can be generated after this one.
_NO_KEY = 2**63 - 1


class Row(msgspec.Struct, eq=False):
    """A struct, since one is made for every row, and those are the quickest to make."""

    entity: Any
    #: The line on which it starts, or else words that name it.
    place: Any = 0
    #: As it was read.
    text: str = ""

    def order(self) -> tuple[int, str]:
        """Sorts 9 before 10, as a number or at the end of words."""
        return len(str(self.place)), str(self.place)


Refusal = tuple[Row, StoreError]


@attrs.frozen
class Batch:
    places: Sequence[Any]
    texts: Sequence[Any]
    #: The raw values, by field.
    columns: dict[str, Sequence[Any]]
    faults: Faults = attrs.Factory(dict)


class Loader:
    def __init__(self, table: Table, context: Context) -> None:
        self._table = table
        self._attributes = attrs.fields_dict(table.entity)
        self._converters = {name: Converter(table, name, context) for name in table.fields}
        self._notes = context.notes
        self._generated = generated_key(table)
        #: The highest value that a row gave for a generated key, even if that row was bad.
        self.last_key = 0

    def settled(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The batches, each once enough has been read to `load` it."""
        batches = iter(batches)
        for batch in batches:
            if not self._observe(batch):
                yield batch
                continue
            # Held back while one waits for a later value. A pipe cannot be read twice.
            with tempfile.TemporaryFile() as held:
                pickle.dump(batch, held)
                for later in batches:
                    pickle.dump(later, held)
                    if not self._observe(later):
                        break
                held.seek(0)
                while held.peek(1):
                    yield pickle.load(held)
        for name, converter in self._converters.items():
            for family, text in converter.conventions.settled().items():
                option = as_option(family, converter.conventions.ways()[family])
                self._notes.add(
                    f"Going by the other values of `{self._table.name}.{name}`, those like {text} "
                    f"were read as with `{option}`."
                )

    def conventions(self) -> set[tuple[str, str]]:
        """Each way in which a column was read, in the families where other values settled one."""
        columns = [converter.conventions for converter in self._converters.values()]
        families = {family for column in columns for family in column.settled()}
        return {way for column in columns for way in column.ways().items() if way[0] in families}

    def _observe(self, batch: Batch) -> bool:
        waits = False
        for name, converter in self._converters.items():
            values = batch.columns.get(name, ())
            if values and (nulls := converter.nulls()):
                values = batch.columns[name] = [None if v in nulls else v for v in values]
            waits |= converter.conventions.observe(_without_faults(values, batch.faults))
        return waits

    def load(self, batch: Batch) -> tuple[list[Row], list[Refusal]]:
        """The rows that became entities, and the others."""
        faults, absent = dict(batch.faults), [ABSENT] * len(batch.places)
        columns = {
            name: self._column(name, batch.columns.get(name, absent), faults)
            for name, attribute in self._attributes.items()
            if name in batch.columns or (attribute.init and attribute.default is attrs.NOTHING)
        }
        keys = _without_faults(columns.get(self._generated or "", ()), batch.faults)
        self.last_key = max([self.last_key, *(k for k in keys if type(k) is int and k < _NO_KEY)])
        given = [name for name in columns if self._attributes[name].init]
        entities = self._build(given, [range(len(absent)), *map(columns.get, given)], faults)
        for name, column in columns.items():
            if not self._attributes[name].init:
                _assign(entities, name, column)
        rows = list(map(Row, entities, batch.places, batch.texts))
        unfit = [(rows[position], fault) for position, fault in faults.items()]
        return [row for row in rows if row.entity is not None] if faults else rows, unfit

    def _build(self, names: list[str], columns: list[Any], faults: Faults) -> list[Any]:
        """The first column numbers the rows. A faulty one gives None."""
        build = _builder(self._table, tuple(names))
        if not faults:
            with suppress(ValueError, TypeError):
                return list(map(build, *columns))
        entities: list[Any] = [None] * len(columns[0])
        for row in zip(*columns, strict=True):
            try:
                entities[row[0]] = None if row[0] in faults else build(*row)
            except (ValueError, TypeError) as error:
                name = self._table.entity.__name__
                faults[row[0]] = StoreError(f"`{name}` refuses this row: {error}")
        return entities

    def _column(self, name: str, values: Sequence[Any], faults: Faults) -> Sequence[Any]:
        converter, types = self._converters[name], set(map(type, values))
        gaps = [gap for gap in (None, ABSENT) if type(gap) in types]
        present = [v for v in values if v is not None and v is not ABSENT] if gaps else values
        converted = converter.many(present, types - {*map(type, gaps)}) if present else ()
        if converted is not None:
            if not gaps:
                return converted
            with suppress(InvalidValue):
                take, fills = iter(converted).__next__, {gap: self._fill(name, gap) for gap in gaps}
                return [fills[v] if v is None or v is ABSENT else take() for v in values]
        column = []
        for position, value in enumerate(values):
            try:
                is_gap = value is None or value is ABSENT
                column.append(self._fill(name, value) if is_gap else converter.one(value))
            except InvalidValue as error:
                faults.setdefault(position, error)
                column.append(None)
        return column

    def _fill(self, name: str, gap: object) -> Any:
        attribute, nullable = self._attributes[name], self._table.fields[name].column.nullable
        if nullable and (gap is None or attribute.default is attrs.NOTHING):
            return None
        if attribute.default is attrs.NOTHING and attribute.init:
            raise InvalidValue(name, f"`{name}` is required, and this row has no value for it.")
        # Passing NOTHING makes attrs call the factory.
        is_factory = isinstance(attribute.default, attrs.Factory)  # type: ignore[arg-type]
        return attrs.NOTHING if is_factory else attribute.default


def _without_faults(values: Sequence[Any], faults: Faults) -> Sequence[Any]:
    """Without those of misshapen rows, which may belong to another column."""
    return [value for n, value in enumerate(values) if n not in faults] if faults else values


@lru_cache(256)
def _builder(table: Table, fields: tuple[str, ...]) -> Callable[..., Any]:
    """`build(number, *values)`. A dict of keywords for each row would slow an import by a tenth.

    It calls the class, because these values have yet to meet its converters and validators.
    """
    aliases = [attrs.fields_dict(table.entity)[name].alias for name in fields]
    parameters = "".join(f", v{n}" for n in range(len(aliases)))
    keywords = ", ".join(f"{alias}=v{n}" for n, alias in enumerate(aliases))
    return eval(f"lambda _{parameters}: entity({keywords})", {"entity": table.entity})  # type: ignore[no-any-return]


def _assign(entities: Iterable[Any], name: str, values: Iterable[Any]) -> None:
    """Restore a field that `__init__` does not take."""
    for entity, value in zip(entities, values, strict=True):
        if entity is not None and value is not attrs.NOTHING:
            object.__setattr__(entity, name, value)


def required(table: Table) -> list[str]:
    """The fields that every row must have."""
    return [
        a.name
        for a in attrs.fields(table.entity)
        if a.init and a.default is attrs.NOTHING and not table.fields[a.name].column.nullable
    ]
