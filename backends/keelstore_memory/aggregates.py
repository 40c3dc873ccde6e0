"""Groups and their measures."""

from collections.abc import Iterable
from decimal import Decimal
from functools import reduce
from operator import itemgetter
from typing import Any

from keelstore.spi import EXACT, Evaluator, Kind, Row, plans, sort_rows


def aggregate(plan: plans.Aggregate, rows: Iterable[Row], evaluator: Evaluator) -> list[Row]:
    getters = [evaluator.value(value) for value in plan.groups]
    groups: dict[tuple[Any, ...], list[Row]] = {} if getters else {(): []}
    for row in rows:
        groups.setdefault(tuple([get(row) for get in getters]), []).append(row)
    measures = [
        (
            measure,
            evaluator.value(measure.value) if measure.value else bool,
            evaluator.predicate(measure.where),
        )
        for measure in plan.measures
    ]
    results: list[Row] = [
        (
            *group,
            *(
                _measure(measure, map(get, filter(test, members)))
                for measure, get, test in measures
            ),
        )
        for group, members in groups.items()
    ]
    sort_rows(results, [(itemgetter(position), descending) for position, descending in plan.order])
    return results[: plan.limit]


def _measure(measure: plans.Measure, values: Iterable[Any]) -> Any:
    present = [value for value in values if value is not None]
    match measure.function, measure.value and measure.value.column.kind:
        case "count", _:
            return len(present)
        case "distinct", _:
            return len(set(present))
        case "sum", Kind.DECIMAL:
            return reduce(EXACT.add, present, Decimal(0))
        case "sum", kind:
            return sum(present, 0.0 if kind is Kind.FLOAT else 0)
        case function, _:
            return (min if function == "min" else max)(present, default=None)
