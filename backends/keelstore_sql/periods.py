"""Grouping by a zone's days, weeks or months with a few comparisons for each row.

Working a period out from the zone's rules takes several times as long. An index tells cheaply
which periods the rows are in, and any row outside them is still worked out.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import attrs

from keelstore.spi import access, conjuncts, plans, times
from keelstore_sql.dialect import Dialect

_MOST_PERIODS = 400


class Periods(NamedTuple):
    group: plans.Call
    #: These give the earliest and the latest time.
    ends: list[plans.Aggregate]

    def around(self, time: datetime | None) -> datetime | None:
        """A time's period, unless it is too near an end of the calendar to step from."""
        is_safe = time and datetime.min.year < time.year < datetime.max.year
        return times.start_of(time, *self.group.constants) if time and is_safe else None


def periods(dialect: Dialect, plan: plans.Aggregate) -> Periods | None:
    """None unless a group is the period of a column that leads an index."""
    leading = access.leading_columns(plan.table)
    for group in plan.groups:
        match group:
            case plans.Call("start_of", [plans.Stored(column) as time, *_]) if column in leading:
                parts = conjuncts(plan.where)
                where = plans.And(tuple(p for p in parts if access.bounded_column(p) == column))
                ends = [plans.call(each, [time], time.type) for each in ("min", "max")]
                return Periods(group, [plans.Aggregate(plan.table, where, (), (e,)) for e in ends])
    return None


def compared(
    dialect: Dialect, plan: plans.Aggregate, group: plans.Call, first: datetime, last: datetime
) -> plans.Aggregate:
    """The plan, with the periods from `first` to `last` told apart by comparisons."""
    (time, *_), (unit, zone) = group.operands, group.constants
    starts = [*islice(times.starts(first, last, unit, zone), _MOST_PERIODS)]
    if not starts or starts[-1] <= last:
        return plan
    constants = [plans.Const(time.column, start) for start in starts]

    def when(test: plans.Predicate, then: plans.Value, otherwise: plans.Value) -> plans.Value:
        return plans.call("when", [test, then, otherwise], group.type)

    def search(among: Sequence[plans.Const]) -> plans.Value:
        if not (middle := len(among) // 2):
            return among[0]
        is_before = plans.Compare("<", time, among[middle])
        return when(is_before, search(among[:middle]), search(among[middle:]))

    known = (plans.Compare(">=", time, constants[0]), plans.Compare("<", time, constants[-1]))
    value = when(plans.And(known), search(constants[:-1]), group)
    return attrs.evolve(plan, groups=tuple(value if g == group else g for g in plan.groups))
