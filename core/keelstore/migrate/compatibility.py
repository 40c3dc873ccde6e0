"""Whether a program that knows only the old tables can go on after an upgrade."""

from keelstore.migrate.lineage import Lineage
from keelstore.spi.tables import Column, TableSpec


def is_compatible(lineage: Lineage) -> bool:
    """Whether all that was there keeps its meaning, and an insert of only that is complete."""
    old, new = lineage.old, lineage.new
    kept = {origin: c for c in new.columns if (origin := lineage.origins.get(c.field))}
    added = [column for column in new.columns if column not in kept.values()]
    return (
        old.name == new.name
        and all(c in kept and _meaning(c) == _meaning(kept[c]) for c in old.columns)
        and all(c.nullable or c.auto or c.default is not None for c in added)
        and _relied_on(old) <= _relied_on(new)
    )


def _meaning(column: Column) -> object:
    # An older program would drop the keys that a document has gained, and write it back.
    return column.name, column.nullable, column.outline


def _relied_on(table: TableSpec) -> set[object]:
    """What calls match on, and what deletes follow."""
    return {
        *((index.name, *(c.name for c in index.columns)) for index in table.uniques),
        *(
            (ref.target, ref.on_delete, *(c.name for c in (*ref.columns, *ref.target_columns)))
            for ref in table.refs
        ),
    }
