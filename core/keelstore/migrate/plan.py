"""What an upgrade will do: in words, and whether older programs can go on after it."""

from collections.abc import Iterator, Sequence

import attrs

from keelstore.migrate.actions import Action, Create, Drop, meaning_of
from keelstore.migrate.lineage import Lineage
from keelstore.schema.feeds import SUFFIXES
from keelstore.schema.schema import Schema
from keelstore.spi.shapes import to_shape
from keelstore.spi.tables import Column, TableSpec, names_of


@attrs.frozen
class Plan:
    #: Every table that stays, in every schema of the database, by its new name.
    lineages: dict[str, Lineage]
    actions: list[Action]
    dropped: list[TableSpec]
    #: The schemas whose older versions cannot go on running.
    incompatible: set[str]

    @property
    def summary(self) -> list[str]:
        lines = [
            f"{type(action).__name__.lower()} table {action.table.name}"
            for action in self.actions
            if isinstance(action, Create | Drop)
        ]
        for lineage in self.lineages.values():
            if lineage.old.name != (name := lineage.new.name):
                lines.append(f"rename table {lineage.old.name} to {name}")
            changes = (*_column_changes(lineage), *_constraint_changes(lineage))
            lines += [f"{name}: {text}" for text in changes]
        return lines

    @property
    def digest(self) -> str:
        """Progress is a place in the list of actions, which other steps would change."""
        return digest_of((len(self.actions), self.summary))


def digest_of(value: object) -> str:
    # Imported late, since it is slow to load.
    import hashlib

    return hashlib.sha256(repr(value).encode()).hexdigest()


def _column_changes(lineage: Lineage) -> Iterator[str]:
    computed, kept = lineage.computed, lineage.kept
    for new in lineage.new.columns:
        if new in computed:
            yield f"work out column {new.name} for every row"
        elif (old := kept.get(new)) is None:
            yield f"add column {new.name}"
        else:
            if old.name != new.name:
                yield f"rename column {old.name} to {new.name}"
            if attrs.evolve(old, field=new.field, name=new.name, position=new.position) != new:
                yield f"change column {new.name}"
    for column in lineage.old.columns:
        if column not in lineage.origins.values() and column.name not in names_of(computed):
            yield f"drop column {column.name}"


def _constraint_changes(lineage: Lineage) -> Iterator[str]:
    before, after = to_shape(lineage.old), to_shape(lineage.new)
    words = {"indexes": "index", "derived": "index", "checks": "check", "refs": "reference"}
    for kind, word in words.items():
        old, new = before.get(kind, ()), after.get(kind, ())
        for verb, has, lacks in (("drop", old, new), ("add", new, old)):
            yield from (f"{verb} {word} {part['name']}" for part in has if part not in lacks)


def is_compatible(lineage: Lineage) -> bool:
    """Whether all that was there keeps its meaning, and an insert of only that is complete."""
    old, new, kept = lineage.old, lineage.new, lineage.kept
    unchanged = {origin for column, origin in kept.items() if _meaning(column) == _meaning(origin)}
    return (
        old.name == new.name
        and unchanged.issuperset(old.columns)
        and all(c in kept or c.nullable or c.auto or c.default is not None for c in new.columns)
        and _relied_on(old) <= _relied_on(new)
    )


def would_go_unrecorded(schema: Schema, kept: Sequence[Lineage]) -> bool:
    """Whether an older program could make a change that a feed must have, and not record it."""
    lineages = {lineage.new.label: lineage for lineage in kept}

    def is_as_it_was(name: str) -> bool:
        each = lineages.get(name)
        return bool(each and {*map(meaning_of, each.new.refs)} <= {*map(meaning_of, each.old.refs)})

    return any(
        any(t.name in lineages for t in tables)
        and not all(map(is_as_it_was, [table.name + SUFFIXES[0], *(t.name for t in tables)]))
        for table, tables in schema.feeds.items()
    )


def _meaning(column: Column) -> object:
    # An older program would drop the keys that a document has gained, and write it back.
    return column.name, column.nullable, column.outline


def _relied_on(table: TableSpec) -> set[object]:
    """What calls match on, what deletes follow, and the paths that queries may read by name."""
    uniques = {(index.name, names_of(index.columns)) for index in table.uniques}
    derived = [repr(i) for i in to_shape(table).get("derived", ()) if i["unique"] or "paths" in i]
    return {*uniques, *derived, *map(meaning_of, table.refs)}
