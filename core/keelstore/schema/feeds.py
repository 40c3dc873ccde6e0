"""The three tables that hold a feed. They are created, upgraded and copied like any others."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, NamedTuple
from weakref import WeakKeyDictionary

import attrs
from annotated_types import MaxLen

from keelstore.entities.markers import AUTO
from keelstore.errors import SchemaError
from keelstore.schema.table import Table

MAX_CONSUMER_LENGTH = 200
SUFFIXES = ("__feed", "__feed_new", "__feed_marks")
#: A letter for each change, and the items of a JSON list of their keys.
_CHANGES = {"kinds": str, "keys": str}


class FeedTables(NamedTuple):
    #: Runs of changes, each under the position of its last.
    numbered: Table
    #: Runs that have no positions yet. `size` is about the length of `keys`.
    new: Table
    #: How far each consumer has got. The row with no name has the feed's start and end.
    marks: Table


_made: WeakKeyDictionary[Table, FeedTables] = WeakKeyDictionary()


def feed_tables(table: Table) -> FeedTables:
    def make(name: str, suffix: str, /, **hints: Any) -> Table:
        fields = {each: attrs.field(type=hint) for each, hint in hints.items()}
        if "id" in fields:
            fields["id"] = attrs.field(type=int, default=AUTO)
        entity = attrs.make_class(name, fields, slots=True, frozen=True, kw_only=True)
        return Table(entity, table.name + suffix, key=next(iter(hints)))

    if table not in _made:
        name, optional = Annotated[str, MaxLen(MAX_CONSUMER_LENGTH)], int | None
        made = FeedTables(
            make("Numbered", SUFFIXES[0], position=int, **_CHANGES),
            make("New", SUFFIXES[1], id=int, size=int, **_CHANGES),
            make("Mark", SUFFIXES[2], name=name, position=int, start=optional, trimmed=optional),
        )
        _made.setdefault(table, made)
    return _made[table]


def owner_of(name: str, names: Collection[str]) -> str | None:
    """Among some tables, the one whose feed this one holds a part of."""
    owner = name.rpartition(SUFFIXES[0])[0]
    parts = [owner + suffix for suffix in SUFFIXES]
    return owner if name in parts and all(part in names for part in parts) else None


def deleted_through(table: Table, tables: Mapping[type, Table]) -> Iterator[Table]:
    """A table that has a feed, and those whose deletes reach it. `tables` is their schema's."""
    found = [table]
    for child in found:
        yield child
        for ref in child.refs:
            if ref.on_delete == "cascade" or (ref.on_delete == "set_null" and child is table):
                if ref.target not in tables:
                    raise SchemaError(
                        f"A program that has only the schema of `{ref.target.__name__}` could "
                        f"delete one, and the feed of `{table.name}` would miss what follows. "
                        'Put them in one schema, or use `on_delete="restrict"`.'
                    )
                if (parent := tables[ref.target]).managed and parent not in found:
                    found.append(parent)
