"""Reading and changing the definitions of tables, and reading tables that may be anyone's."""

import re
import time
from collections.abc import Sequence
from math import ceil

from keelstore.spi import (
    Config,
    LiveTable,
    LockTimeout,
    RefSpec,
    Row,
    StoreError,
    TableChange,
    TableSpec,
    TransactionConflict,
    Unavailable,
)
from keelstore_mysql import catalog, faults, literals
from keelstore_mysql.dialect import MariadbDialect, MysqlDialect
from keelstore_sql import InspectingSession, Statement

_QUERY_NOTE = 1003


class MysqlDefinitions(InspectingSession):
    catalog = catalog.CATALOG
    dialect: MysqlDialect
    _config: Config

    def about(self, sql: str, table: str) -> Sequence[Row]:
        if sql == catalog.DEFINITION:
            return catalog.references(self._definition(table))
        return super().about(sql, literals.text(table))

    def _look_at_targets(self, *refs: RefSpec) -> None:
        for name in {ref.target for ref in refs}:
            self.dialect.target_types[name] = {
                column: type_.removesuffix(" AUTO_INCREMENT")
                for column, type_, _ in self.about(self.catalog.columns, name)
            }

    def create_table(self, table: TableSpec) -> None:
        self._look_at_targets(*table.refs)
        super().create_table(table)

    def as_live(self, table: TableSpec, live: LiveTable) -> LiveTable:
        self._look_at_targets(*table.refs)
        return super().as_live(table, live)

    def alter_table(self, change: TableChange) -> None:
        self._look_at_targets(*change.old.refs, *change.new.refs)
        if sql := catalog.alter_table(self.dialect, change, self.live_checks(change.old.name)):
            self.commands([sql])

    def live_checks(self, name: str) -> dict[str, str]:
        return catalog.checks(name, self._definition(name))

    def _definition(self, name: str) -> str:
        return str(super().about(catalog.DEFINITION, self.dialect.quote(name))[0][1])

    def normal_form(self, table: TableSpec, condition: str) -> str | None:
        """A plan leaves a note of its query in the engine's words, and needs no right to write."""
        form = "EXTENDED" if isinstance(self.dialect, MariadbDialect) else "FORMAT=TRADITIONAL"
        query = f"SELECT ({condition}) AS holds FROM {self.dialect.quote(table.name)}"
        try:
            self.commands([f"EXPLAIN {form} {query}"])
        except (LockTimeout, TransactionConflict, Unavailable):
            raise
        except StoreError:
            return None
        for _, code, text in self.run(self.query, Statement("SHOW WARNINGS")):
            if code == _QUERY_NOTE:
                # A four-byte character is shown as one question mark here, and as four in a table.
                return re.sub(r"\?+", "?", catalog.without_character_sets(text))
        return None

    def last_key(self, table: str) -> int:
        # Not from `information_schema`, where MySQL keeps a copy for a day.
        following = re.search(r"^\) ENGINE=\w+ AUTO_INCREMENT=(\d+)", self._definition(table), re.M)
        return int(following[1]) - 1 if following else 0

    def skip_keys(self, table: TableSpec, last: int) -> None:
        self.commands([f"ALTER TABLE {self.dialect.quote(table.name)} AUTO_INCREMENT = {last + 1}"])

    def compact(self, tables: Sequence[TableSpec]) -> None:
        if tables:
            self._outlast_transactions()
        for table in tables:
            self._optimize(table.name)

    def _outlast_transactions(self) -> None:
        """A snapshot cannot read a table that was rebuilt after it began.

        Every transaction has read the ledger of versions, so rebuilding that waits for them all.
        New ones queue behind the wait, which is therefore made a second at a time.
        """
        seconds = self._config.lock_timeout
        deadline = time.monotonic() + seconds
        self.commands(["SET lock_wait_timeout = 1"])
        try:
            while True:
                try:
                    return self._optimize(f"{self._config.prefix}keelstore_migrations")
                except LockTimeout:
                    if time.monotonic() > deadline:
                        raise
                time.sleep(1)
        finally:
            if not self.broken:
                self.commands([f"SET lock_wait_timeout = {ceil(seconds)}"])

    def _optimize(self, name: str) -> None:
        optimize = Statement(f"OPTIMIZE TABLE {self.dialect.quote(name)}")
        # It reports a failure as one of its rows.
        for _, _, kind, message in self.run(self.query, optimize):
            if kind.lower() == "error":
                raise faults.from_report(message)
