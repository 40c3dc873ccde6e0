"""Carrying out a plan so that, wherever it stops, a rerun can pick it up."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from keelstore.migrate.actions import Action, Create, Drop, Fill
from keelstore.migrate.ledger import Ledger, Record
from keelstore.migrate.plan import digest_of
from keelstore.runtime.protocols import Query, Repository
from keelstore.spi.backend import Session
from keelstore.spi.optional import Holds, Inspects
from keelstore.spi.tables import TableChange

_FILL_ROWS = 2_000


def perform(
    ledger: Ledger,
    session: Session,
    actions: Sequence[Action],
    unfinished: Query[Record],
    progress: dict[str, Any] | None,
) -> None:
    """`progress` is None if there is nothing to resume, because every schema is new."""
    first = progress["action"] if progress else 0
    fills = {action.table.name: action for action in actions if isinstance(action, Fill)}
    for number, action in enumerate(actions[first:], first):
        if isinstance(action, Fill):
            continue
        if progress and isinstance(session, Inspects):
            # A definition and the note of it cannot commit together. So the note comes first,
            # with a digest of the table: if that has changed, the definition was made.
            tables = [action.old, action.new] if isinstance(action, TableChange) else [action.table]
            live = session.live_tables([table.name for table in tables])
            digest = digest_of(sorted(live.items()))
            if number == first and progress.get("before") not in (None, digest):
                continue
            unfinished.update(progress=progress | {"action": number, "before": digest})
        match action:
            case Create(table):
                session.create_table(table)
            case Drop(table):
                session.drop_table(table.name)
            case TableChange(old) if (fill := fills.get(old.name)) and fill.feeds(action):
                # In one go, so that no one's write comes between the two, not even before a rerun.
                with session.holding(action) if isinstance(session, Holds) else nullcontext():
                    _fill(ledger.repository_of(old), fill)
                    session.alter_table(action)
            case TableChange():
                session.alter_table(action)


def _fill(repository: Repository[Any], fill: Fill) -> None:
    lineage, spares, cursor = fill.lineage, fill.spares.items(), None
    while True:
        page = repository.where().page(_FILL_ROWS, cursor)
        rows = {lineage.key_of(stored): lineage.upgrade(stored) for stored in page.items}
        repository.update_many(
            {key: {s.field: row[c.position] for c, s in spares} for key, row in rows.items()}
        )
        if (cursor := page.next) is None:
            return
