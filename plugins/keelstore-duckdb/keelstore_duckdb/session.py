"""Sessions on a DuckDB file."""

import re
from collections.abc import Sequence
from typing import Any, NoReturn

from keelstore.spi import (
    Config,
    ConfigError,
    Mode,
    Params,
    TableChange,
    TableSpec,
    UniqueViolation,
    UsageError,
    plans,
)
from keelstore_duckdb.catalog import CATALOG
from keelstore_duckdb.dialect import DuckdbDialect, insert_lists
from keelstore_duckdb.driver import KEYS, DuckdbDriver
from keelstore_sql import (
    DriverSession,
    Fault,
    Frame,
    ReferenceSession,
    SetSession,
    SqlBackend,
    Statement,
    create_table,
    rebuild_table,
    statements,
)

_Write = plans.Insert | plans.Update
_FAULTS = {
    r"Constraint Error: (Duplicate key|PRIMARY KEY or UNIQUE)": Fault.UNIQUE,
    r"Constraint Error: CHECK.*\(Error: (?P<name>\w+)\)\s*$": Fault.CHECK,
    r"Constraint|Conversion|Out of Range|Invalid Input Error: overflow": Fault.VALUE,
    r"Catalog|Binder|Dependency": Fault.SCHEMA,
    r"TransactionContext Error: Current transaction is aborted": Fault.ABORTED,
    r"TransactionContext.*[Cc]onflict": Fault.CONFLICT,
    r"FATAL|INTERNAL|Connection": Fault.LOST,
    r"IO|Out of Memory|TransactionContext": Fault.UNAVAILABLE,
}
# COMMIT would take a transaction that has failed, and silently roll it back.
_WRITE = Frame(["LOCK"], ["SELECT 1", "COMMIT", "UNLOCK"], ["ROLLBACK", "UNLOCK"])
_SET_LAST_KEY = f"INSERT OR REPLACE INTO {KEYS} VALUES ('{{}}', {{}})"
_SNAPSHOT = Frame(["BEGIN", "SELECT count(*) FROM duckdb_tables()"])


class DuckdbSession(SetSession, ReferenceSession, DriverSession):
    catalog = CATALOG
    driver: DuckdbDriver

    def diagnose(self, error: Any, table: TableSpec | None) -> tuple[Fault, str]:
        for pattern, fault in _FAULTS.items():
            if found := re.match(pattern, str(error), re.S):
                return fault, found.groupdict().get("name", table.primary.name if table else "")
        return Fault.OTHER, ""

    def transaction(self, mode: Mode) -> Frame:
        return _SNAPSHOT if mode is Mode.SNAPSHOT else _WRITE

    def nested(self) -> Frame:
        count = len(self.driver.journal)
        return Frame([], [], [f"REPLAY {count}"] if count else [])

    def expose(self) -> NoReturn:
        raise UsageError("DuckDB lends no connection: a nested block could undo its writes.")

    def insert(self, plan: plans.Insert, params: Params) -> int | None:
        with self.ensure_transaction():
            self.insert_many(plan, [params], ())
            return self.last_key(plan.table.name) if plan.generate else None

    def insert_many(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        table, at = plan.table, plan.table.key[0].position
        with self.ensure_transaction():
            if plan.generate:
                keys = enumerate(rows, self.last_key(table.name) + 1)
                rows = [(*row[:at], key, *row[at + 1 :]) for key, row in keys]
            if table.key[0].generated:
                self.skip_keys(table, max(row[at] for row in rows))
            return super().insert_many(plan, rows, extra)

    def insert_set(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        # In one statement, rows could swap unique values, and two with None would count as one.
        may_swap = any(c.column in i.columns for c in plan.changes for i in plan.table.uniques)
        if rows[1:] and plan.on and (may_swap or any(c.nullable for c in plan.on.columns)):
            return sum(self.insert_set(plan, [row], extra) for row in rows)
        lists = (*map(list, zip(*rows, strict=True)), *extra)
        return self._change(plan, self.statement(insert_lists, plan), lists)

    def update(self, plan: plans.Update, params: Params) -> int:
        with self.ensure_transaction():
            return self._change(plan, self.statement(statements.update, plan), params)

    def update_set(self, plan: plans.Update, rows: Sequence[Params]) -> int:
        return sum(self.update(plan, params) for params in rows)

    def _change(self, plan: _Write, statement: Statement, params: Params) -> int:
        try:
            count = self.run(self.execute, statement, params)
        except UniqueViolation:
            if plan.table.uniques[1:]:
                self._repeat_on_a_copy(plan, statement, params)
            raise
        self.hold_references(plan)
        return count

    def _repeat_on_a_copy(self, plan: _Write, statement: Statement, params: Params) -> None:
        """DuckDB tests unique indexes before checks, and names none. A copy lacks them."""
        table, name, names = plan.table, self.dialect.quote(plan.table.name), self.dialect.names
        create = create_table(self.dialect, table)[0].replace(f"TABLE {name}", "TEMP TABLE _t", 1)
        fill = f"INSERT INTO _t SELECT {names(table.columns)} FROM {name}"
        self.commands([*self.nested().rollback, create, fill, f"ALTER TABLE _t RENAME TO {name}"])
        if isinstance(plan, plans.Insert) and plan.on and plan.on != table.primary:
            self.commands([f"CREATE UNIQUE INDEX _matched ON {name} ({names(plan.on.columns)})"])
        self.run(self.execute, statement, params)
        for index in table.uniques[1:]:
            values = f"SELECT {names(index.columns)} FROM {name}"
            twice = f"FROM ({values}) WHERE COLUMNS(*) NOT NULL GROUP BY ALL HAVING count(*) > 1"
            if self.fetch(f"SELECT * {twice} LIMIT 1"):
                raise UniqueViolation(table.label, tuple(c.field for c in index.columns))

    def last_key(self, table: str) -> int:
        last = f"SELECT coalesce(max(last), 0) FROM {KEYS} WHERE name = $1"
        return int(self.about(last, table)[0][0]) if self.has_table(KEYS) else 0

    def skip_keys(self, table: TableSpec, last: int) -> None:
        with self.ensure_transaction():
            raised = f"UPDATE {KEYS} SET last = $2 WHERE name = $1 AND last < $2"
            self.run(self.execute, Statement(raised), [table.name, last])

    def create_table(self, table: TableSpec) -> None:
        super().create_table(table)
        self.commands([_SET_LAST_KEY.format(table.name, 0)])

    def alter_table(self, change: TableChange) -> None:
        keep_mark = _SET_LAST_KEY.format(change.new.name, self.last_key(change.old.name))
        self.commands([*rebuild_table(self.dialect, change), keep_mark])

    def normal_form(self, table: TableSpec, condition: str) -> object:
        return self.about(
            "SELECT json_deserialize_sql(json_serialize_sql('SELECT ' || $1))", condition
        )


class DuckdbBackend(SqlBackend):
    shared = False

    def __init__(self, config: Config) -> None:
        url = config.url
        if url.host or url.user or url.port or url.path in ("", ":memory:"):
            raise ConfigError("A DuckDB URL names a file after three slashes: `duckdb:///my.db`.")
        url.allow_options(())
        file = config.resolve(url.path).resolve()
        super().__init__(config, lambda: DuckdbSession(DuckdbDialect(), DuckdbDriver(file, config)))
