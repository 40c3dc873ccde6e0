"""Whether a program can use the tables of a later version than its own.

It can if every table and field that it knows is still there with the same meaning, its inserts are
still complete, and no feed would miss its writes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keelstore.migrate.actions import meaning_of
from keelstore.schema.feeds import SUFFIXES, owner_of
from keelstore.spi.shapes import from_shape, to_shape
from keelstore.spi.tables import TableSpec, names_of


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
        elif after.field in changed:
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
    for name, table in later.items():
        if not owner_of(feed := name + SUFFIXES[0], later):
            continue
        # The table, and those whose deletes reach it. The program must know every step, or none.
        reaching, is_all_known = [table], feed in known
        for child in reaching:
            old_refs = [*map(meaning_of, known[child.name].refs)] if child.name in known else []
            for ref in child.refs:
                if ref.on_delete == "cascade" or (ref.on_delete == "set_null" and child is table):
                    is_all_known &= meaning_of(ref) in old_refs or ref.target not in later
                    if (parent := later.get(ref.target)) and parent not in reaching:
                        reaching.append(parent)
        if not is_all_known and any(each.name in known for each in reaching):
            yield f"the feed of `{table.label}` would miss its writes"
