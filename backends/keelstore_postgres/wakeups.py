"""Wake-ups between processes. All share one channel, and their own names are its payloads."""

from collections.abc import Collection, Generator
from contextlib import closing
from typing import cast

from keelstore.spi import WAIT_STEP
from keelstore_postgres.driver import PostgresDriver
from keelstore_sql import DriverSession, SqlBackend, Statement

NOTIFY = "SELECT pg_notify('keelstore', name) FROM unnest($1::text[]) AS name"


class ListeningBackend(SqlBackend):
    def listen(self) -> Generator[Collection[str] | None, None, None]:
        # Outside the pool, so that a listener keeps no caller waiting.
        with closing(cast(DriverSession, self.connect())) as session:
            session.commands(["LISTEN keelstore"])
            yield None
            receive = cast(PostgresDriver, session.driver).notifications
            while True:
                yield session.run(lambda *_: receive(WAIT_STEP), Statement("-- listening"))
