"""Matching the tables of a copy's source to the declared ones."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import chain

import msgspec

from keelstore import Schema, Store, UsageError
from keelstore.transfer.errors import TransferError
from keelstore.transfer.reading import Reading
from keelstore.transfer.sources import ForeignTable, OwnTable, Source
from keelstore.transfer.tables import loosely

_LEDGER = "keelstore_migrations"


def _live_names(source: Store) -> list[str] | None:
    try:
        return list(source.live_tables())
    except UsageError:
        # A backend that cannot list its tables holds none but keelstore's.
        return None


def recorded_schemas(source: Store, wanted: Sequence[Schema]) -> list[str]:
    """The names of the schemas that keelstore made in a database."""
    live, ledger = _live_names(source), source.config.prefix + _LEDGER
    if live is None:
        return [schema.full_name for schema in wanted]
    if ledger not in live:
        return []
    return sorted({name for batch in source.read_live(ledger, ["name"]) for (name,) in batch})


def _refuse_if_recorded(source: Store, live: Sequence[str], table: str) -> None:
    """Stored forms are not plain values: read as another program's, 1.50 could become 150."""
    for ledger in (name for name in live if name.endswith(_LEDGER)):
        for schema, stored in [*chain.from_iterable(source.read_live(ledger, ["name", "shape"]))]:
            tables = msgspec.json.decode(stored) if isinstance(stored, str) else stored
            if any(recorded["name"] == table for recorded in tables):
                raise TransferError(
                    f"keelstore made the source's `{table}`, for the schema `{schema}` in "
                    f"`{ledger}`. Copy it with that schema and prefix."
                )


def match_tables(
    source: Store, schemas: Sequence[Schema], reading: Reading, notes: set[str]
) -> tuple[list[Source], list[str]]:
    """The tables to read, parents first, and the tables and columns that nothing will hold."""
    prefix, live = source.config.prefix, _live_names(source) or []
    unclaimed = [name for name in live if name != prefix + _LEDGER]
    own = {table.entity for schema in source.schemas for table in schema.tables}
    found: dict[type, Source] = {}
    wanted = [(prefix + s.prefix + t.name, t) for s in schemas for t in s.tables if t.managed]
    for name, table in wanted:
        alike = [name] if name in live else [n for n in unclaimed if loosely(n) == loosely(name)]
        if table.entity in own:
            found[table.entity] = OwnTable(table, name, source)
        elif len(alike) == 1:
            _refuse_if_recorded(source, live, alike[0])
            found[table.entity] = ForeignTable(table, alike[0], source, reading, notes)
        else:
            notes.add(f"The source has no table `{name}`.")
            continue
        unclaimed = [other for other in unclaimed if other != found[table.entity].name]
    if not found:
        raise TransferError(
            f"The source has none of the tables {', '.join(name for name, _ in wanted)}. "
            "Check its URL, `--schema` and `--source-prefix`."
        )
    parents = {e: [r.target for r in t.table.refs if r.target is not e] for e, t in found.items()}
    tables = [found[e] for e in TopologicalSorter(parents).static_order() if e in found]
    return tables, unclaimed + [column for table in tables for column in table.left_behind]
