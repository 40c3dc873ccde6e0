"""Wake-ups between processes. All share one channel, and their own names are its payloads."""

from collections.abc import Collection, Generator
from contextlib import closing
from typing import cast

from keelstore.spi import WAIT_STEP
from keelstore_postgres.driver import PostgresDriver
from keelstore_sql import SqlBackend, Statement
from keelstore_sql.servers import ServerSession

NOTIFY = "SELECT pg_notify('keelstore', name) FROM unnest($1::text[]) AS name"
_RECEIVE = Statement("-- notifications")


class ListeningBackend(SqlBackend):
    def listen(self) -> Generator[Collection[str] | None, None, None]:
        # Outside the pool, so that a listener keeps no caller waiting.
        with closing(cast(ServerSession, self.connect())) as session:
            session.commands(["LISTEN keelstore"])
            yield None
            receive = cast(PostgresDriver, session.driver).notifications
            while True:
                has_news = session.is_spoken_to(WAIT_STEP)
                yield session.run(lambda *_: receive(), _RECEIVE) if has_news else ()
