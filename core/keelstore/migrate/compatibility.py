"""Whether a program can use the tables of a later version than its own.

It can if every table and field that it knows is still there with the same meaning, its inserts are
still complete, and no feed would miss its writes.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from keelstore.migrate.actions import meaning_of
from keelstore.schema.feeds import SUFFIXES, owner_of
from keelstore.spi.shapes import from_shape, to_shape
from keelstore.spi.tables import RefSpec, TableSpec, names_of


def obstacle(known: Sequence[TableSpec], version: int, shape: Sequence[Any]) -> str | None:
    """The first change in the way of a program that knows these tables, in words."""
    later = {table["name"]: from_shape(table) for table in shape}
    since = {table["name"]: table.get("since", {}) for table in shape}
    for old in known:
        if old.name not in later:
            return f"the table `{old.label}` is gone"
        changed = {field for field, first in since[old.name].items() if first > version}
        for change in _changes(old, later[old.name], changed):
            return change
    return next(_unrecorded({table.name: table for table in known}, later), None)


def _changes(old: TableSpec, new: TableSpec, changed: set[str]) -> Iterator[str]:
    columns, fields = {c.name: c for c in new.columns}, {c.field for c in new.columns}
    for before in old.columns:
        label, after = f"`{old.label}.{before.field}`", columns.pop(before.name, None)
        # Python's name for a column may change, but a field must not move to another.
        if after is None or (after.field != before.field and before.field in fields):
            yield f"{label} is gone"
        elif (before.kind, before.scale, before.outline) != (
            after.kind,
            after.scale,
            after.outline,
        ):
            # It would drop the keys that a document has gained, and write it back.
            yield f"{label} has another type"
        elif before.nullable != after.nullable:
            yield f"{label} has become {'optional' if after.nullable else 'required'}"
        elif changed & {before.field, after.field}:
            yield f"the values of {label} have been replaced"
    for added in columns.values():
        if not added.may_be_left_out:
            yield f"the new field `{new.label}.{added.field}` is required, and has no plain default"
    kept = _relied_on(new)
    for part, words in _relied_on(old).items():
        if part not in kept:
            yield f"{words} of `{old.label}` has changed"


def _relied_on(table: TableSpec) -> dict[object, str]:
    """What calls match on, what deletes follow, and the paths that queries may read by name."""
    derived = [i for i in to_shape(table).get("derived", ()) if i["unique"] or "paths" in i]
    return {
        **{(i.name, names_of(i.columns)): f"the index `{i.name}`" for i in table.uniques},
        **{repr(index): f"the index `{index['name']}`" for index in derived},
        **{meaning_of(ref): f"the reference `{ref.name}`" for ref in table.refs},
    }


def _unrecorded(known: Mapping[str, TableSpec], later: Mapping[str, TableSpec]) -> Iterator[str]:
    def is_reached(table: TableSpec) -> bool:
        """Whether the program can delete from it, perhaps by a cascade."""
        return table.name in known or any(is_reached(p) for _, p in _parents(table, later))

    def is_missed(child: TableSpec, rules: Container[str] = ("cascade",)) -> bool:
        """Whether a delete can reach it by a reference that the program does not know."""
        refs = [*map(meaning_of, known[child.name].refs)] if child.name in known else []
        return any(
            is_missed(parent) if meaning_of(ref) in refs else is_reached(parent)
            for ref, parent in _parents(child, later, rules)
        )

    for name, table in later.items():
        if owner_of(feed := name + SUFFIXES[0], later) and (
            (name in known and feed not in known) or is_missed(table, ("cascade", "set_null"))
        ):
            yield f"the feed of `{table.label}` would miss its writes"


def _parents(
    table: TableSpec, tables: Mapping[str, TableSpec], rules: Container[str] = ("cascade",)
) -> list[tuple[RefSpec, TableSpec]]:
    return [
        (r, tables[r.target]) for r in table.refs if r.on_delete in rules and r.target in tables
    ]
