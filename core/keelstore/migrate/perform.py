"""Carrying out a plan so that, wherever it stops, a rerun can pick it up."""

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import attrs

from keelstore.migrate.actions import Action, Create, Drop, Fill
from keelstore.migrate.ledger import Ledger, Record
from keelstore.runtime.protocols import Query
from keelstore.spi.backend import Session
from keelstore.spi.optional import Holds, Inspects
from keelstore.spi.tables import TableChange

_FILL_ROWS = 2_000


@attrs.frozen
class Performer:
    ledger: Ledger
    session: Session
    unfinished: Query[Record]
    #: None if there is nothing to resume, because every schema is new.
    progress: dict[str, Any] | None

    def perform(self, actions: Sequence[Action]) -> None:
        resumed = self.progress or {"action": 0}
        fills = {action.table.name: action for action in actions if isinstance(action, Fill)}
        for number, action in list(enumerate(actions))[resumed["action"] :]:
            before = resumed.get("before") if number == resumed["action"] else None
            if isinstance(action, Fill) or self._was_done(action, number, before):
                continue
            match action:
                case Create(table):
                    self.session.create_table(table)
                case Drop(table):
                    self.session.drop_table(table.name)
                case TableChange(old) if (fill := fills.get(old.name)) and fill.feeds(action):
                    self._fill_and_replace(fill, action)
                case TableChange():
                    self.session.alter_table(action)

    def _was_done(
        self, action: Create | Drop | TableChange, number: int, before: str | None
    ) -> bool:
        """A definition and the note of it cannot commit together.

        So the note comes first, with a digest of the table: if that has changed, it was made.
        """
        if not (self.progress and isinstance(self.session, Inspects)):
            return False
        tables = [action.old, action.new] if isinstance(action, TableChange) else [action.table]
        live = self.session.live_tables([table.name for table in tables])
        digest = hashlib.sha256(repr(sorted(live.items())).encode()).hexdigest()
        if before not in (None, digest):
            return True
        run = {key: self.progress[key] for key in ("schemas", "plan")}
        self.unfinished.update(progress={**run, "action": number, "before": digest})
        return False

    def _fill_and_replace(self, fill: Fill, change: TableChange) -> None:
        """In one go, so that no one's write comes between the two, not even before a rerun."""
        repository, lineage, cursor = self.ledger.repository_of(change.old), fill.lineage, None
        session = self.session
        with session.holding(change) if isinstance(session, Holds) else nullcontext():
            while True:
                page = repository.where().page(_FILL_ROWS, cursor)
                rows = {lineage.key_of(stored): lineage.upgrade(stored) for stored in page.items}
                repository.update_many(
                    {
                        key: {s.field: row[c.position] for c, s in fill.spares.items()}
                        for key, row in rows.items()
                    }
                )
                if (cursor := page.next) is None:
                    break
            session.alter_table(change)
