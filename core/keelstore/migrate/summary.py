"""A plan of actions, in words."""

from collections.abc import Iterator, Sequence

import attrs

from keelstore.migrate.actions import Action, Create, Drop, Fill
from keelstore.migrate.shapes import to_shape
from keelstore.spi.tables import Column, TableChange, TableSpec


def summarise(actions: Sequence[Action]) -> Iterator[str]:
    """What the actions come to, in the user's terms."""
    lineages = {action.table.name: action.lineage for action in actions if isinstance(action, Fill)}
    ends: dict[str, tuple[TableSpec, TableChange]] = {}
    for action in actions:
        if isinstance(action, Create | Drop):
            yield f"{type(action).__name__.lower()} table {action.table.name}"
        elif isinstance(action, TableChange):
            ends[action.old.name] = ends.get(action.old.name, (action.old,))[0], action
    for old, change in ends.values():
        new, computed = change.new, lineages[old.name].computed if old.name in lineages else []
        if old.name != new.name:
            yield f"rename table {old.name} to {new.name}"
        for text in (*_column_changes(old, change, computed), *_constraint_changes(old, new)):
            yield f"{new.name}: {text}"


def _column_changes(
    old: TableSpec, change: TableChange, computed: Sequence[Column]
) -> Iterator[str]:
    for before, after in change.kept:
        if after not in computed:
            if before.name != after.name:
                yield f"rename column {before.name} to {after.name}"
            if (
                attrs.evolve(before, field=after.field, name=after.name, position=after.position)
                != after
            ):
                yield f"change column {after.name}"
    yield from (f"add column {column.name}" for column in change.added)
    yield from (f"work out column {column.name} for every row" for column in computed)
    replaced = {column.name for column in computed}
    yield from (
        f"drop column {c.name}"
        for c in change.dropped
        if c in old.columns and c.name not in replaced
    )


def _constraint_changes(old: TableSpec, new: TableSpec) -> Iterator[str]:
    before, after = to_shape(old), to_shape(new)
    for kind, word in (("indexes", "index"), ("checks", "check"), ("refs", "reference")):
        yield from (
            f"drop {word} {part['name']}" for part in before[kind] if part not in after[kind]
        )
        yield from (
            f"add {word} {part['name']}" for part in after[kind] if part not in before[kind]
        )
