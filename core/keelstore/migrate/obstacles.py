"""What others have done to the live tables that would stop an upgrade, or be lost in one."""

import re
from collections.abc import Iterator, Sequence, Set

from keelstore.errors import SchemaError
from keelstore.migrate.lineage import Lineage
from keelstore.spi.backend import Session
from keelstore.spi.optional import Inspects, LiveTable
from keelstore.spi.tables import names_of


def refuse_obstacles(session: Session, lineages: Sequence[Lineage], ours: Set[str]) -> None:
    """Asked first, because an engine whose definitions commit one by one would stop half-way."""
    if not (lineages and isinstance(session, Inspects)):
        return
    live, problems = session.live_tables([lineage.old.name for lineage in lineages]), []
    for lineage in lineages:
        if (name := lineage.old.name) not in live:
            problems.append(f"`{name}` is missing.")
            continue
        outsiders = [*session.live_tables([*set(session.referrers(name)) - ours]).values()]
        problems += [f"`{name}`: {text}." for text in _obstacles(lineage, live[name], outsiders)]
    if problems:
        raise SchemaError(
            "The tables are not as keelstore left them, so nothing was changed. "
            "Put that right first:\n" + "\n".join(problems)
        )


def _obstacles(lineage: Lineage, live: LiveTable, outsiders: Sequence[LiveTable]) -> Iterator[str]:
    old, new = lineage.old, lineage.new
    declared = {column.name for column in old.columns}
    for name in sorted(declared ^ {column.name for column in live.columns}):
        yield f"the column `{name}` is {'missing' if name in declared else 'not declared'}"
    indexes = {index.name for index in old.all_indexes}
    needed = {index.name for index in (*old.indexes, *old.all_uniques[1:])}
    yield from (f"the index `{name}` is missing" for name in sorted(needed - live.indexes.keys()))
    for ref in old.refs:
        if names_of(ref.columns) not in [found.columns for found in live.refs]:
            yield f"the reference `{ref.name}` is missing"
    staying = {name for name, source in lineage.sources.items() if name == source}
    for name, index in live.indexes.items():
        going = sorted((declared - staying).intersection(re.findall(r"\w+", " ".join(index.terms))))
        if name not in indexes and name in {index.name for index in new.all_indexes}:
            yield f"the index `{name}` is already there"
        elif name not in indexes and going:
            yield f"the index `{name}` is not declared, and holds `{going[0]}`, which changes"
    for table in outsiders:
        for found in table.refs:
            targets = set(filter(None, found.target_columns)) or {column.name for column in old.key}
            if found.target == old.name and not staying >= targets:
                yield f"`{table.name}` refers to a column that changes"
