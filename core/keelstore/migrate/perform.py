"""Carrying out a plan so that, wherever it stops, a rerun can pick it up."""

import hashlib
from collections.abc import Sequence
from typing import Any

import attrs

from keelstore.migrate.actions import Action, Create, Drop, Fill
from keelstore.migrate.ledger import Ledger, Record
from keelstore.protocols import Query
from keelstore.spi.backend import Mode, Session
from keelstore.spi.optional import Inspects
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
        for number, action in list(enumerate(actions))[resumed["action"] :]:
            earlier = resumed if number == resumed["action"] else {}
            if isinstance(action, Fill):
                self._fill(action, number, earlier.get("cursor"))
            else:
                self._define(action, number, earlier.get("before"))

    def _note(self, number: int, **details: object) -> None:
        if self.progress:
            run = {key: self.progress[key] for key in ("schemas", "plan")}
            self.unfinished.update(progress={**run, "action": number, **details})

    def _define(self, action: Create | Drop | TableChange, number: int, before: str | None) -> None:
        if self.progress and isinstance(self.session, Inspects):
            # A definition and the note of it cannot commit together. So the note comes first,
            # with a digest of the table: if that has changed since, the definition was made.
            tables = [action.old, action.new] if isinstance(action, TableChange) else [action.table]
            live = self.session.live_tables([table.name for table in tables])
            digest = hashlib.sha256(repr(sorted(live.items())).encode()).hexdigest()
            if before not in (None, digest):
                return
            self._note(number, before=digest)
        match action:
            case Create(table):
                self.session.create_table(table)
            case Drop(table):
                self.session.drop_table(table.name)
            case TableChange():
                self.session.alter_table(action)

    def _fill(self, action: Fill, number: int, cursor: str | None) -> None:
        repository, lineage = self.ledger.repository_of(action.table), action.lineage
        while True:
            with self.ledger.runner.block(Mode.WRITE):
                page = repository.where().page(_FILL_ROWS, cursor)
                rows = {lineage.key_of(stored): lineage.upgrade(stored) for stored in page.items}
                repository.update_many(
                    {
                        key: {s.field: row[c.position] for c, s in action.spares.items()}
                        for key, row in rows.items()
                    }
                )
                if (cursor := page.next) is None:
                    self._note(number + 1)
                    return
                self._note(number, cursor=cursor)
