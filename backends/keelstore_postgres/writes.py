"""Inserting and updating rows, and keeping the sequence of generated keys ahead of them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg

from keelstore.spi import Column, Params, TableSpec, UniqueViolation, atomic, plans
from keelstore_postgres import bulk
from keelstore_sql import SetSession, Statement, batches, statements

_ADVANCE_SEQUENCE = Statement(
    "SELECT setval(s, $3) FROM CAST(pg_get_serial_sequence($1, $2) AS regclass) AS s "
    "WHERE $3::bigint > coalesce(pg_sequence_last_value(s), 0)"
)


class PostgresWrites(SetSession):
    _cursor: psycopg.RawCursor[Any]
    #: Whether there can be a temporary table for COPY to fill.
    _may_copy = False

    def insert(self, plan: plans.Insert, params: Params) -> int | None:
        if plan.generate:
            return self.write(
                self.execute_for_key, self.statement(bulk.insert_returning_key, plan), params
            )
        self._keep_sequence_ahead(plan, [params])
        return super().insert(plan, params)

    def insert_set(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        count = self._insert_set(plan, rows, extra)
        self._keep_sequence_ahead(plan, rows)
        return count

    def _insert_set(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        if len(rows) == 1 or not (columns := statements.inserted(self.dialect, plan)):
            return sum(self._insert_row(plan, row + extra) for row in rows)
        if len(rows) < batches.FEW_ROWS or not self._may_copy:
            return self.run(self.execute, *self._bound(plan, rows, extra))
        staging = bulk.staging_name(columns)
        self.commands([bulk.stage(staging, columns)])
        self._copy(staging, columns, rows)
        return self.run(
            self.execute, self.statement(bulk.insert_from_staging, plan), rows[0] + extra
        )

    def as_one_statement(
        self, plan: plans.Insert, rows: Sequence[Params], extra: Params
    ) -> tuple[Statement, Params] | None:
        if _gives_generated_keys(plan) or not statements.inserted(self.dialect, plan):
            return None
        return self._bound(plan, rows, extra)

    def _bound(
        self, plan: plans.Insert, rows: Sequence[Params], extra: Params
    ) -> tuple[Statement, Params]:
        if len(rows) == 1:
            return self.statement(statements.insert, plan), rows[0] + extra
        return self.statement(bulk.insert_from_arrays, plan), bulk.arrays(rows) + extra

    def _insert_row(self, plan: plans.Insert, params: Params) -> int:
        statement = self.statement(statements.insert, plan)
        if plan.on and len(plan.table.uniques) > 1 + plan.generate:
            # A rival's identical row can reach another unique index before it reaches `on`.
            with suppress(UniqueViolation), atomic(self):
                return self.run(self.execute, statement, params)
        return self.run(self.execute, statement, params)

    def _copy(self, staging: str, columns: Sequence[Column], rows: Sequence[Params]) -> None:
        def send(sql: Any, _: object) -> None:
            with self._cursor.copy(sql) as copy:
                copy.set_types([bulk.wire_type(column) for column in columns])
                for row in rows if len(columns) == len(rows[0]) else bulk.narrowed(rows, columns):
                    copy.write_row(row)

        self.run(send, Statement(f"COPY {staging} FROM STDIN (FORMAT BINARY)"))

    def update_set(self, plan: plans.Update, rows: Sequence[Params]) -> int:
        arrays = bulk.arrays(rows)
        return self.run(self.execute, self.statement(bulk.update_from_arrays, plan), arrays)

    def _keep_sequence_ahead(self, plan: plans.Insert, rows: Sequence[Params]) -> None:
        """Other engines carry on after a key that was given. A sequence must be told."""
        if _gives_generated_keys(plan):
            position = plan.table.key[0].position
            self.advance_sequence(plan.table, max(row[position] for row in rows))

    def advance_sequence(self, table: TableSpec, last: int) -> None:
        names = [self.dialect.quote(table.name), table.key[0].name]
        self.run(self.query, _ADVANCE_SEQUENCE, [*names, last])


def _gives_generated_keys(plan: plans.Insert) -> bool:
    return plan.table.primary.terms[0].column.generated and not plan.generate
