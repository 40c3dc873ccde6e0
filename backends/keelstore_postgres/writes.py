"""Inserting and updating rows."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import attrs
import psycopg

from keelstore.spi import (
    VIOLATIONS,
    Column,
    IndexSpec,
    Params,
    TableSpec,
    UniqueViolation,
    atomic,
    plans,
)
from keelstore_postgres import bulk, sequences
from keelstore_sql import Dialect, SetSession, Statement, batches, statements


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

    def insert_many(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        self._keep_sequence_ahead(plan, rows)
        on, table = plan.on, plan.table
        if on is None or len(rows) == 1:
            return super().insert_many(plan, rows, extra)
        if plan.generate:
            plan, rows = self._with_keys(plan, rows)
        keeps_its_order = plan.generate or table.self_refs or batches.changes_unique(plan)
        if not (plan.changes and keeps_its_order) or batches.in_lock_order(plan, rows) == rows:
            return super().insert_many(plan, rows, extra)
        with nullcontext() if self.frames else atomic(self):
            return self._upsert_under_locks(plan, on, rows, extra)

    def _with_keys(
        self, plan: plans.Insert, rows: Sequence[Params]
    ) -> tuple[plans.Insert, Sequence[Params]]:
        """Keys follow the order of the rows, so rows can be sorted only once they have them."""
        if batches.in_lock_order(plan, rows) == rows:
            return plan, rows
        if not (keys := sequences.draw(self, plan.table, len(rows))):
            return plan, rows
        at = plan.table.key[0].position
        keyed = [(*row[:at], key, *row[at + 1 :]) for row, key in zip(rows, keys, strict=True)]
        return self.statement(_with_given_keys, plan), keyed

    def _upsert_under_locks(
        self, plan: plans.Insert, on: IndexSpec, rows: Sequence[Params], extra: Params
    ) -> int:
        """For rows that cannot be sorted. A statement locks those that it meets, in its order."""
        values = batches.values_of(on.columns)
        wanted = [each for each in map(values, rows) if not batches.has_none(each)]
        found = self.lock_in_order(plan.table, on, wanted) if wanted else []
        stored = {row if len(row) > 1 else row[0] for row in found}
        new = [row for row in rows if values(row) not in stored]
        if len(new) > 1 and not plan.generate and batches.is_one_set(plan, rows):
            # A new row gives up no value, so if these work first, they would in their places.
            ordered = batches.in_lock_order(plan, new) + [r for r in rows if values(r) in stored]
            with suppress(*VIOLATIONS), atomic(self):
                return self.insert_set(plan, ordered, extra)
        return super().insert_many(plan, rows, extra)

    def insert_set(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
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
        if not statements.inserted(self.dialect, plan):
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
        # The planner may visit the rows in any order.
        self.lock_for_update(plan, rows)
        arrays = bulk.arrays(rows)
        return self.run(self.execute, self.statement(bulk.update_from_arrays, plan), arrays)

    def _keep_sequence_ahead(self, plan: plans.Insert, rows: Sequence[Params]) -> None:
        """Other engines carry on after a key that was given. A sequence must be told."""
        if plan.table.key[0].generated and not plan.generate:
            position = plan.table.key[0].position
            self.advance_sequence(plan.table, max(row[position] for row in rows))

    def advance_sequence(self, table: TableSpec, last: int) -> None:
        sequences.advance(self, table, last)


def _with_given_keys(dialect: Dialect, plan: plans.Insert) -> plans.Insert:
    return attrs.evolve(plan, generate=False)
