"""A plan, in words."""

from collections.abc import Iterable, Iterator, Sequence

import attrs

from keelstore.migrate.actions import Action, Create, Drop
from keelstore.migrate.lineage import Lineage
from keelstore.spi.shapes import to_shape


def summarise(actions: Sequence[Action], lineages: Iterable[Lineage]) -> Iterator[str]:
    for action in actions:
        if isinstance(action, Create | Drop):
            yield f"{type(action).__name__.lower()} table {action.table.name}"
    for lineage in lineages:
        if lineage.old.name != lineage.new.name:
            yield f"rename table {lineage.old.name} to {lineage.new.name}"
        for text in (*_column_changes(lineage), *_constraint_changes(lineage)):
            yield f"{lineage.new.name}: {text}"


def _column_changes(lineage: Lineage) -> Iterator[str]:
    computed = lineage.computed
    for after in lineage.new.columns:
        if (before := lineage.origins.get(after.field)) is None:
            yield (
                f"work out column {after.name} for every row"
                if after in computed
                else f"add column {after.name}"
            )
            continue
        if before.name != after.name:
            yield f"rename column {before.name} to {after.name}"
        if (
            attrs.evolve(before, field=after.field, name=after.name, position=after.position)
            != after
        ):
            yield f"change column {after.name}"
    replaced = {column.name for column in computed}
    for column in lineage.old.columns:
        if column not in lineage.origins.values() and column.name not in replaced:
            yield f"drop column {column.name}"


def _constraint_changes(lineage: Lineage) -> Iterator[str]:
    before, after = to_shape(lineage.old), to_shape(lineage.new)
    for kind, word in (("indexes", "index"), ("checks", "check"), ("refs", "reference")):
        yield from (
            f"drop {word} {part['name']}" for part in before[kind] if part not in after[kind]
        )
        yield from (
            f"add {word} {part['name']}" for part in after[kind] if part not in before[kind]
        )
