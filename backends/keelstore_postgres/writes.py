"""Inserting and updating rows."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs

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
from keelstore_postgres.driver import PostgresDriver
from keelstore_sql import Dialect, DriverSession, SetSession, Statement, batches, statements


class PostgresWrites(SetSession, DriverSession):
    driver: PostgresDriver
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
        matched = map(batches.values_of(on.columns), rows)
        wanted = [values for values in matched if not batches.has_none(values)]
        if self._is_free_of_order(plan, on, rows, wanted):
            ordered = batches.in_lock_order(plan, rows)
            # Only the rows' own order tells which violation comes first.
            with suppress(*VIOLATIONS):
                if not self.frames and len(rows) < batches.FEW_ROWS:
                    return self.write(self.execute, *self._one_statement(plan, ordered, extra))
                with atomic(self):
                    return self.insert_set(plan, ordered, extra)
        with self.ensure_transaction():
            self.lock_in_order(table, on, wanted)
            return super().insert_many(plan, rows, extra)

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

    def _is_free_of_order(
        self, plan: plans.Insert, on: IndexSpec, rows: Sequence[Params], wanted: list[Any]
    ) -> bool:
        """Whether no row of an upsert brings a unique value that another gives up."""
        if plan.generate or not batches.is_one_set(plan, rows):
            return False
        if not (lookup := self.statement(_unique_values, plan, on)):
            return False
        # Locking them here would put the stored rows before the new ones in the order of locks.
        found = self.run(self.query, self.statement(statements.select, lookup, False), (wanted,))
        width, values = len(on.columns), batches.values_of(on.columns)
        stored = {row[:width] if width > 1 else row[0]: row for row in found}
        pairs = [(row, old) for row in rows if (old := stored.get(values(row)))]
        for at, column in enumerate(lookup.columns[width:], width):
            given_up = {old[at] for row, old in pairs if old[at] != row[column.position]} - {None}
            if not given_up.isdisjoint(row[column.position] for row in rows):
                return False
        return True

    def insert_set(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        if len(rows) == 1 or not (columns := statements.inserted(self.dialect, plan)):
            return sum(self._insert_row(plan, row + extra) for row in rows)
        if len(rows) < batches.FEW_ROWS or not self._may_copy:
            return self.run(self.execute, *self._one_statement(plan, rows, extra))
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
        return self._one_statement(plan, rows, extra)

    def _one_statement(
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
        send = partial(self.driver.copy, [bulk.wire_type(column) for column in columns])
        copy = Statement(f"COPY {staging} FROM STDIN (FORMAT BINARY)", arrange=iter)
        self.run(send, copy, rows if len(columns) == len(rows[0]) else bulk.narrowed(rows, columns))

    def update_set(self, plan: plans.Update, rows: Sequence[Params]) -> int:
        # The planner may visit the rows in any order.
        self.lock_for_update(plan, rows)
        arrays = bulk.arrays(rows)
        return self.run(self.execute, self.statement(bulk.update_from_arrays, plan), arrays)

    def _keep_sequence_ahead(self, plan: plans.Insert, rows: Sequence[Params]) -> None:
        """Other engines carry on after a key that was given. A sequence must be told."""
        if plan.table.key[0].generated and not plan.generate:
            position = plan.table.key[0].position
            self.skip_keys(plan.table, max(row[position] for row in rows))

    def skip_keys(self, table: TableSpec, last: int) -> None:
        sequences.advance(self, table, last)


def _unique_values(dialect: Dialect, plan: plans.Insert, on: IndexSpec) -> plans.Select | None:
    """Reads `on`, and the unique columns that an upsert overwrites, unless it works one out."""
    unique = {column for index in plan.table.uniques for column in index.columns}
    changes = [change for change in plan.changes if change.column in unique]
    if not all(isinstance(change.value, plans.Incoming) for change in changes):
        return None
    columns = (*on.columns, *(change.column for change in changes))
    return plans.Select(plan.table, columns, batches.among(on))


def _with_given_keys(dialect: Dialect, plan: plans.Insert) -> plans.Insert:
    return attrs.evolve(plan, generate=False)
