"""Writes that test the ledger of versions themselves, which spares a server two round trips."""

from collections.abc import Callable
from typing import Any

import attrs

from keelstore.spi import MAX_INT, InvalidValue, Mode, Params, SchemaError, TableSpec, plans
from keelstore_sql import statements
from keelstore_sql.dialect import Dialect
from keelstore_sql.session import SqlSession
from keelstore_sql.statements import Statement


class GuardedSession(SqlSession):
    """Most of `spi.Fences`. A subclass adds `rewrite`, and puts `guard_to_test` in its inserts."""

    _guard = ""

    def guard(self, ledger: TableSpec, records: int, versions: int) -> None:
        self._guard = self.statement(_condition, ledger, records, versions)

    @property
    def guard_to_test(self) -> str:
        """A condition that holds or fails, if a statement sent now must test one."""
        return "" if self.frames else self._guard

    def begin(self, mode: Mode) -> None:
        guard = self.guard_to_test
        super().begin(mode)
        if guard:
            try:
                self.run(self.query, Statement(f"SELECT {guard}"))
            except (InvalidValue, SchemaError):
                self.rollback()
                raise

    def release(self) -> None:
        self._guard = ""
        super().release()

    def update(self, plan: plans.Update, params: Params) -> int:
        statement = self.statement(_guarded, statements.update, plan, self.guard_to_test)
        return self.write(self.execute, statement, params)

    def delete(self, plan: plans.Delete, params: Params) -> int:
        statement = self.statement(_guarded, statements.delete, plan, self.guard_to_test)
        return self.write(self.execute, statement, params)


def _condition(dialect: Dialect, ledger: TableSpec, records: int, versions: int) -> str:
    # An overflow is the one error that standard SQL can raise at will.
    name = dialect.quote(ledger.name)
    same = f"count(*) = {records} AND sum({name}.{dialect.quote('version')}) = {versions}"
    return f"{MAX_INT} + (SELECT CASE WHEN {same} THEN 0 ELSE 1 END FROM {name}) > 0"


def _guarded(
    dialect: Dialect,
    compile: Callable[[Dialect, Any], Statement],
    plan: plans.Update | plans.Delete,
    guard: str,
) -> Statement:
    statement, joint = compile(dialect, plan), "WHERE" if plan.where == plans.TRUE else "AND"
    return attrs.evolve(statement, sql=f"{statement.sql} {joint} {guard}") if guard else statement
