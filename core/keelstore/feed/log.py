"""A feed's tables, and the way from a change to its position.

Generated keys are given out before commits land, so they cannot be positions. A writer adds its
changes unnumbered, just before it commits. A reader locks the head, and numbers those that it
can see. A row's next writer must wait for that commit, so each row's changes keep their order.
"""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from keelstore.entities.fields import Field
from keelstore.planning import selects, writes
from keelstore.planning.model import Model, zipped
from keelstore.query.terms import CONSTANT
from keelstore.spi import plans
from keelstore.spi.backend import Params, Session

ADDED, CHANGED, DELETED = "a", "c", "d"
#: The most changes in one row.
RUN = 1_000
HEAD = ""
#: A row holds under 4 MB, so this many always fit in memory.
_FEW_ROWS = 16
_MANY_ROWS, _MOST_BYTES = 5_000, 8_000_000


class Taken(Exception):
    """Another reader has numbered some of the changes."""


class Head(NamedTuple):
    #: The position before the first change. It is random, which tells one feed's from another's.
    start: int
    trimmed: int
    end: int


class Unnumbered(NamedTuple):
    ids: list[Any]
    kinds: str
    keys: list[Any]
    #: Whether there may be more.
    is_cut: bool


class Log:
    """Its keys are in their neutral form. It works through the session that it is given."""

    def __init__(self, model: Model, numbered: Model, new: Model, marks: Model) -> None:
        self.model = model
        self.numbered, self.new, self.marks = numbered, new, marks
        self.channel = model.spec.name
        #: If so, commits are in the order of the writes, and each can number its own changes.
        self.has_one_writer: bool = getattr(model.backend, "has_one_writer", False)
        types = tuple(column.kind.type for column in model.spec.key)
        key: Any = tuple[types] if types[1:] else types[0]  # type: ignore[valid-type]
        self._decode = msgspec.json.Decoder(list[key]).decode

    # Keys

    def neutral(self, keys: Sequence[Any]) -> list[Any]:
        model = self.model
        if len(model.key) == 1:
            return [*map(model.key[0].operand, keys)]
        return [tuple(f.operand(v) for f, v in zip(model.key, key, strict=True)) for key in keys]

    def loaded(self, keys: list[Any]) -> list[Any]:
        """The reverse of `neutral`."""
        fields = self.model.key
        if not (keys and any(field.read for field in fields)):
            return keys
        parts = zip(*keys, strict=True) if fields[1:] else [keys]
        return zipped(
            [[*map(partial(_loaded, f), part)] for f, part in zip(fields, parts, strict=True)]
        )

    def encoded(self, keys: list[Any]) -> list[Any]:
        """As `Model.encode_keys`, with nothing left to validate."""
        encoders = [self.model.codec(column).encode for column in self.model.spec.key]
        parts = zip(*keys, strict=True) if encoders[1:] else [keys]
        pairs = zip(encoders, parts, strict=True)
        return zipped([[*(map(encode, part) if encode else part)] for encode, part in pairs])

    # Writing

    def record(self, session: Session, kinds: str, keys: list[Any]) -> None:
        """Store changes, in the transaction that made them."""
        if not self.has_one_writer:
            rows = [self.entry(*run) for run in _runs(kinds, keys)]
            session.insert_many(self.entry_plan, rows, ())
            return
        # A copy from another engine may have brought some.
        while (earlier := self.unnumbered(session)).ids:
            self.number(session, earlier)
        self._append(session, self.head_for_update(session), kinds, keys)

    @property
    def entry_plan(self) -> plans.Insert:
        return self.new.planned(writes.insert, tuple(self.new.auto)).plan

    def entry(self, kinds: str, keys: list[Any]) -> Params:
        entry = self.new.table.entity(size=len(text := _items(keys)), kinds=kinds, keys=text)
        return self.new.encode([entry], None)[0]

    # Numbering

    def head(self, session: Session) -> Head | None:
        """In a transaction, this locks it."""
        find = self.marks.planned(selects.by_unique, ("name",))
        for mark in self.marks.decode(session.select(find.plan, find.bind((HEAD,)))):
            return Head(mark.start, mark.trimmed, mark.position)
        return None

    def head_for_update(self, session: Session) -> Head:
        while not (head := self.head(session)):
            # Below 2**53, so that JavaScript reads a position exactly.
            start = 2**32 + int.from_bytes(os.urandom(6)) * 8
            mark = self.marks.table.entity(name=HEAD, position=start, start=start, trimmed=start)
            add = self.marks.planned(writes.insert, (), ("name",)).plan
            session.insert_many(add, self.marks.encode([mark], None), ())
        return head

    def move(self, session: Session, field: str, position: int) -> None:
        update = self.marks.planned(writes.update, ((field, CONSTANT),), "key")
        session.update(update.plan, update.bind((position, HEAD)))

    def unnumbered(self, session: Session) -> Unnumbered:
        """The oldest, from one statement. Where writers overlap, ask outside any transaction."""
        limit = _FEW_ROWS
        rows = session.select(self.new.planned(_oldest, limit), ())
        if len(rows) == limit:
            ((size,),) = session.aggregate(self.new.planned(_size_of_the_oldest), ())
            if size < _MOST_BYTES:
                rows = session.select(self.new.planned(_oldest, limit := _MANY_ROWS), ())
        ids, kinds, keys = _columns(self.new, ("id", "kinds", "keys"), rows)
        return Unnumbered(ids, "".join(kinds), self._keys_in(keys), len(rows) == limit)

    def number(self, session: Session, changes: Unnumbered) -> int:
        """Give changes their positions, in a transaction. Returns the feed's new end."""
        head, delete = self.head_for_update(session), self.new.planned(writes.delete, "keys").plan
        if session.delete(delete, (self.new.encode_keys(changes.ids),)) < len(changes.ids):
            raise Taken
        return self._append(session, head, changes.kinds, changes.keys)

    def _append(self, session: Session, head: Head, kinds: str, keys: list[Any]) -> int:
        end, make, runs = head.end, self.numbered.table.entity, []
        for some, their_keys in _runs(kinds, keys):
            runs.append(
                make(position=(end := end + len(some)), kinds=some, keys=_items(their_keys))
            )
        remaining, insert = iter(runs), self.numbered.planned(writes.insert, ()).plan
        while rows := self.numbered.encode(remaining, None):
            session.insert_many(insert, rows, ())
        self.move(session, "position", end)
        return end

    # Reading

    def between(self, session: Session, after: int, last: int) -> tuple[str, list[Any]] | None:
        """The kinds and keys of some numbered changes. None if they have been trimmed."""
        encode = self.numbered.codec(self.numbered.spec.key[0]).encode or int
        rows = session.select(self.numbered.planned(_range), (encode(after), encode(last + RUN)))
        positions, kinds, keys = _columns(self.numbered, ("position", "kinds", "keys"), rows)
        if not rows or (skipped := after - positions[0] + len(kinds[0])) < 0:
            return None
        wanted = slice(skipped, skipped + last - after)
        return "".join(kinds)[wanted], self._keys_in(keys)[wanted]

    def _keys_in(self, texts: list[str]) -> list[Any]:
        return self._decode(f"[{','.join(texts)}]")


def _loaded(field: Field, value: Any) -> Any:
    """A deleted row's key may hold a choice that an upgrade has since removed. That stays plain."""
    is_gone = field.column.choices and value not in field.column.choices
    return field.read(value) if field.read and not is_gone else value


def _items(keys: list[Any]) -> str:
    return msgspec.json.encode(keys)[1:-1].decode()


def _runs(kinds: str, keys: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    return ((kinds[at : at + RUN], keys[at : at + RUN]) for at in range(0, len(keys), RUN))


def _columns(model: Model, names: Sequence[str], rows: Sequence[Any]) -> list[list[Any]]:
    columns = model.table.columns(names)
    return [model.combined([c], [[row[n] for row in rows]]) for n, c in enumerate(columns)]


def _in_order(model: Model, where: plans.Predicate, limit: int | None) -> plans.Select:
    (key,) = model.spec.key
    columns = (key, *model.table.columns(("kinds", "keys")))
    return plans.Select(model.spec, columns, where, (plans.Order(plans.Stored(key)),), limit)


def _oldest(new: Model, limit: int) -> plans.Select:
    return _in_order(new, plans.TRUE, limit)


def _size_of_the_oldest(new: Model) -> plans.Aggregate:
    (key,), size = new.spec.key, plans.Stored(new.fields["size"].column)
    keys = plans.Select(new.spec, (key,), order=_oldest(new, 1).order, limit=_MANY_ROWS)
    total = plans.call("sum", [size], size.type)
    return plans.Aggregate(new.spec, plans.In((plans.Stored(key),), keys), (), (total,))


def _range(numbered: Model) -> plans.Select:
    (key,) = numbered.spec.key
    above = plans.Compare(">", plans.Stored(key), plans.Param(key, 0))
    below = plans.Compare("<", plans.Stored(key), plans.Param(key, 1))
    return _in_order(numbered, plans.And((above, below)), None)
