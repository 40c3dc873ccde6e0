"""Batches for servers, where a statement per row would cost a round trip per row.

A server handles a statement's rows as a set. This module cuts a batch into sets in which the
order cannot matter, so that it still acts as its rows applied in order. It also sorts each
set where it can: batches that lock their rows in one order wait for each other, and never deadlock.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, TypeVar
from uuid import UUID

from keelstore.spi import VIOLATIONS, IndexSpec, Params, TableSpec, derived, in_order, plans
from keelstore.spi.access import among, has_none, values_of
from keelstore_sql.dialect import Dialect
from keelstore_sql.session import SqlSession
from keelstore_sql.statements import Statement

T = TypeVar("T")

#: Below this many rows, round trips are most of the cost, so a batch is best sent in one.
FEW_ROWS = 100


class SetSession(SqlSession):
    @abstractmethod
    def insert_set(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        """`insert_many`, for rows that do not refer to each other or repeat a value of `on`."""

    @abstractmethod
    def update_set(self, plan: plans.Update, rows: Sequence[Params]) -> int:
        """`update_many`, for rows that cannot affect each other."""

    def as_one_statement(
        self, plan: plans.Insert, rows: Sequence[Params], extra: Params
    ) -> tuple[Statement, Params] | None:
        """A statement that, unless it fails, does all of `insert_set` and gives its count."""
        return None

    def lock_in_order(self, table: TableSpec, index: IndexSpec, values: list[Any]) -> None:
        """Lock the rows that have these values in a unique index."""
        self.select(self.statement(_find_in_order, table, index), (values,))

    def lock_for_update(self, plan: plans.Update, rows: Sequence[Params]) -> None:
        if key := self.statement(_key_in_params, plan):
            self.lock_in_order(plan.table, plan.table.primary, list(map(key, rows)))

    def insert_many(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        # For a few rows, beginning and committing would be most of the round trips.
        if not self.frames and len(rows) < FEW_ROWS and is_one_set(plan, rows):
            with suppress(*VIOLATIONS):
                if single := self.as_one_statement(plan, _sorted_if_safe(plan, rows), extra):
                    return self.write(self.execute, *single)
        with self.ensure_transaction():
            return self._insert_in_sets(plan, rows, extra)

    def _insert_in_sets(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        def can_go_in_rounds(rows: Sequence[Params]) -> bool:
            may_pass_values_on = changes_unique(plan) and _rounds(plan, rows)[1:]
            return not (may_pass_values_on or _refer_forwards(plan, rows))

        def apply(rows: Sequence[Params]) -> int:
            sets = (each for part in halved(rows, can_go_in_rounds) for each in _rounds(plan, part))
            return sum(self.insert_set(plan, _sorted_if_safe(plan, each), extra) for each in sets)

        table = plan.table
        only_its_key_can_fail = not (table.all_uniques[1:] or table.refs or plan.changes)
        return apply(rows) if only_its_key_can_fail else in_order(self, rows, apply)

    def update_many(self, plan: plans.Update, rows: Sequence[Params]) -> int:
        has_lists = any(isinstance(node, plans.In) for node in plans.walk(plan.changes))
        if has_lists or changes_unique(plan):
            if len(rows) > 1:
                self.lock_for_update(plan, rows)
            return sum(self.update(plan, params) for params in rows)

        def apply(rows: Sequence[Params]) -> int:
            if len(rows) == 1:
                return self.update(plan, rows[0])
            key = self.statement(_key_in_params, plan)
            return self.update_set(plan, sorted(rows, key=key) if key else rows)

        return in_order(self, rows, apply)


def halved(items: Sequence[T], will_do: Callable[[Sequence[T]], bool]) -> Iterator[Sequence[T]]:
    """The items in order, cut in halves until each part will do or is a single item."""
    if len(items) > 1 and not will_do(items):
        yield from halved(items[: len(items) // 2], will_do)
        yield from halved(items[len(items) // 2 :], will_do)
    elif items:
        yield items


def changes_unique(plan: plans.Insert | plans.Update) -> bool:
    changed = {change.column for change in plan.changes}
    return bool(changed and changed & derived.unique_columns(plan.table))


def in_lock_order(plan: plans.Insert, rows: Sequence[Params]) -> list[Params]:
    """Rows by the values that they are matched on. Those with a None match nothing."""
    columns = (plan.on or plan.table.primary).columns
    values = values_of(columns)
    if any(column.nullable for column in columns):
        loose = [row for row in rows if has_none(values(row))]
        return loose + sorted((row for row in rows if not has_none(values(row))), key=values)
    if rows and type(values(rows[0])) is UUID:
        # They compare in Python, and their numbers in C.
        return sorted(rows, key=lambda row: values(row).int)
    return sorted(rows, key=values)


def _sorted_if_safe(plan: plans.Insert, rows: Sequence[Params]) -> Sequence[Params]:
    """A set in lock order, unless generated keys, unique values or references follow its own."""
    if len(rows) == 1 or plan.generate or changes_unique(plan):
        return rows
    ordered = in_lock_order(plan, rows)
    return rows if _refer_forwards(plan, ordered) else ordered


def _find_in_order(dialect: Dialect, table: TableSpec, index: IndexSpec) -> plans.Select:
    order = tuple(plans.Order(plans.Stored(column)) for column in index.columns)
    return plans.Select(table, index.columns, among(index.columns), order)


def _key_in_params(dialect: Dialect, plan: plans.Update) -> Callable[[Params], Any] | None:
    """Picks the key from an update's parameters, if it finds its row by key."""
    given = {
        part.left: part.right.index
        for part in plans.walk(plan.where)
        if isinstance(part, plans.Compare) and isinstance(part.right, plans.Param)
    }
    key = [plans.Stored(column) for column in plan.table.key]
    return itemgetter(*(given[part] for part in key)) if given.keys() >= {*key} else None


def is_one_set(plan: plans.Insert, rows: Sequence[Params]) -> bool:
    return len(_rounds(plan, rows)[0]) == len(rows) and not _refer_forwards(plan, rows)


def _rounds(plan: plans.Insert, rows: Sequence[Params]) -> list[Sequence[Params]]:
    """The first row with each value of `on`, then the second with each, and so on."""
    if plan.on is None:
        return [rows]
    matched = list(map(values_of(plan.on.columns), rows))
    if len(set(matched)) == len(rows):
        return [rows]
    seen: Counter[Any] = Counter()
    rounds: dict[int, list[Params]] = {}
    for values, row in zip(matched, rows, strict=True):
        rounds.setdefault(seen[values], []).append(row)
        seen[values] += not has_none(values)
    # Without changes, a row that repeats an earlier one is skipped.
    return [*rounds.values()] if plan.changes else [rounds[0]]


def _refer_forwards(plan: plans.Insert, rows: Sequence[Params]) -> bool:
    """Whether a row may refer to one that, taken in order, would not be there yet."""
    for ref in plan.table.self_refs:
        source, target = values_of(ref.columns), values_of(ref.target_columns)
        referred = set()
        for row in rows:
            if target(row) in referred:
                return True
            if not has_none(source(row)):
                referred.add(source(row))
        if referred and plan.changes:
            return True
    return False
