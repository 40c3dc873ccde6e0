"""Division and percentiles give the same double everywhere."""

from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from itertools import product
from math import ceil, floor, isfinite
from typing import Annotated, Any

import attrs

from keelstore import (
    CheckViolation,
    Digits,
    InvalidValue,
    Ref,
    Table,
    Unsupported,
    UsageError,
    children,
    col,
    count,
    parent,
)
from keelstore_conformance.lab import Lab, expect, ids, matches, refused, table_of
from keelstore_conformance.tables import HINTS, ORDERED, Sample, field, samples, varied

_AMOUNTS = {name: ORDERED[name] for name in ("number", "real", "price")}
_AMOUNTS["real"] = [*_AMOUNTS["real"], 2.0, 2.0**-51, 2.0**-52, 1e-300]
# Rounding its digits, and then dividing by 100, would give another double.
_AMOUNTS["price"] = [
    *_AMOUNTS["price"],
    Decimal("5000000000000000.60"),
    Decimal("90071992547409.93"),
]
_SHARES = (0, 5e-324, 0.1, 1 / 3, 0.5, 0.95, 1)


@attrs.frozen
class Route:
    id: int


@attrs.frozen
class Trip:
    id: int
    route: int
    stops: int | None = None
    fare: Annotated[Decimal, Digits(6, 2)] | None = None
    took: timedelta | None = None


_TABLES = (
    Table(Route, "routes", key="id"),
    Table(Trip, "trips", key="id", refs=[Ref("route", Route)]),
)
_STOPS: dict[int, list[int | None]] = {1: [40, None, 10, 20, 20, 7], 2: [5], 3: [None], 4: []}


def _routes(lab: Lab) -> list[Any]:
    routes, trips = lab.repos(*_TABLES)
    routes.add_many(map(Route, _STOPS))
    pairs = [(route, stops) for route, each in _STOPS.items() for stops in each]
    trips.add_many(Trip(n, *pair) for n, pair in enumerate(pairs))
    return [routes, trips]


def _percentile(values: list[Any], share: float) -> float | None:
    if not (ordered := sorted(float(value) for value in values if value is not None)):
        return None
    place = share * (len(ordered) - 1)
    low, high = ordered[floor(place)], ordered[ceil(place)]
    return low + (high - low) * (place % 1)


def any_two_numbers_divide_as_their_nearest_doubles(lab: Lab) -> None:
    sides = {f"{side}_{name}": (HINTS[name] | None, None) for side in "ab" for name in _AMOUNTS}
    table = table_of("pairs", **sides)
    repo = lab.repo(table)
    for top, bottom in product(_AMOUNTS, repeat=2):
        pairs = [*product([*_AMOUNTS[top], None], [*_AMOUNTS[bottom], None])]
        results = {
            (a, b): None if a is None or not b else float(a) / float(b) + 0 for a, b in pairs
        }
        finite = {pair: result for pair, result in results.items() if isfinite(result or 0)}
        names = f"a_{top}", f"b_{bottom}"
        repo.where().delete()
        repo.add_many(
            table.entity(n, **dict(zip(names, pair, strict=True))) for n, pair in enumerate(finite)
        )
        quotient = field(names[0], table.entity) / field(names[1], table.entity)
        expect(repo.where().values(quotient), [*finite.values()])


def a_zero_divisor_gives_none_in_filters_and_updates(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 2, 0, -7, None)), col(Sample.number)
    matches(repo, 7 / number == 3.5, [0])
    matches(repo, 7 / number == None, [1, 3])
    matches(repo, number / 0 == None, [0, 1, 2, 3])
    matches(repo, number / Decimal("0.5") < 0, [2])
    repo.where().update(real=7 / number)
    expect(repo.where().values(col(Sample.real)), [3.5, None, -1.0, None])


def a_quotient_that_overflows_is_invalid_and_one_that_underflows_is_zero(lab: Lab) -> None:
    repo, real = lab.holding(*samples("real", 1e300)), col(Sample.real)
    expect(repo.where().values(-1e-300 / real), [0.0])
    with refused(InvalidValue, field="real"):
        repo.where().values(real / 1e-300)
    with refused(InvalidValue, field="real"):
        repo.where(real / -1e-300 < 0).count()
    with refused(InvalidValue, field="real"):
        repo.where().update(real=real / Decimal("1e-18"))


def aggregates_divide(lab: Lab) -> None:
    _, trips = _routes(lab)
    stops = col(Trip.stops)
    rates = trips.where().group_by(col(Trip.route))
    rows = rates.aggregate(long=count(where=stops > 10) / count(), mean=stops.sum() / stops.count())
    expect([*map(tuple, rows)], [(1, 0.5, 19.4), (2, 0.0, 5.0), (3, 0.0, None)])


def division_holds_in_a_check_or_is_unsupported(lab: Lab) -> None:
    for name, cls in (("number", int), ("real", float), ("price", Decimal)):
        table = varied(Sample, checks={"small": field(name) / 2 < 2})
        with Lab(lab.target) as own, suppress(Unsupported):
            repo = own.repo(table, *samples(name, cls(3), None))
            with refused(CheckViolation, constraint="small"):
                repo.update(0, **{name: cls(5)})


def a_percentile_lies_between_the_two_nearest_values(lab: Lab) -> None:
    numbers, reals = ORDERED["number"], [0.1, 1 / 3, -1.5, 1e22, 5e-324, 0.1, 0.7]
    repo = lab.repo(Sample)
    for name, values in (("number", numbers), ("real", reals), ("price", _AMOUNTS["price"])):
        repo.where().delete()
        repo.add_many(samples(name, None, *values[::2], *values[1::2]))
        measures = {f"p{n}": field(name).percentile(share) for n, share in enumerate(_SHARES)}
        expect([*repo.where().aggregate(**measures)], [_percentile(values, s) for s in _SHARES])
    expect(repo.where(col(Sample.id) < 0).aggregate(middle=field("price").median()).middle, None)


def percentiles_mix_with_each_other_and_with_other_aggregates(lab: Lab) -> None:
    _, trips = _routes(lab)
    stops = col(Trip.stops)
    rows = (
        trips.where(col(Trip.id) >= 0)
        .group_by(twice=col(Trip.route) * 2)
        .aggregate(
            middle=stops.median(),
            short=stops.percentile(0.25, where=stops < 20),
            spread=stops.percentile(1) - stops.min(),
            ids=col(Trip.id).median(),
            total=stops.sum(where=col(Trip.id) > 0),
            rows=count(),
        )
    )
    expected = [
        (2, 20.0, 7.75, 33.0, 2.5, 57, 6),
        (4, 5.0, 5.0, 0.0, 6.0, 5, 1),
        (6, None, None, None, 7.0, 0, 1),
    ]
    expect([*map(tuple, rows)], expected)


def a_percentile_chooses_and_orders_groups(lab: Lab) -> None:
    _, trips = _routes(lab)
    median, routes = col(Trip.stops).median(), trips.where().group_by(col(Trip.route))
    expect([row.route for row in routes.having(median > 5).aggregate(n=count())], [1])
    expect([row.route for row in routes.having(~(median > 5)).aggregate(n=count())], [2, 3])
    ordered = routes.aggregate(median=median).order_by("median")
    expect([*map(tuple, ordered)], [(3, None), (2, 5.0), (1, 20.0)])
    expect([*map(tuple, ordered.page(5, ordered.page(2).next).items)], [(1, 20.0)])


def percentiles_are_grouped_by_long_text_and_by_a_parents_value(lab: Lab) -> None:
    stem = "x" * 70_000
    with Lab(lab.target) as own:
        repo = own.holding(*samples("text", stem + "a", stem + "a", stem + "b", None))
        rows = repo.where().group_by(col(Sample.text)).aggregate(middle=col(Sample.id).median())
        expect(sorted(row.middle for row in rows), [0.5, 2.0, 3.0])
    _, trips = _routes(lab)
    rows = trips.where().group_by(route=parent(Route.id)).aggregate(middle=col(Trip.stops).median())
    expect([*map(tuple, rows)], [(1, 20.0), (2, 5.0), (3, None)])


def each_row_has_the_percentile_of_its_own_children(lab: Lab) -> None:
    routes, _ = _routes(lab)
    median = children(Trip).aggregate(col(Trip.stops).median())
    expect(routes.where().values(median), [20.0, 5.0, None, None])
    matches(routes, median > 5, [1])
    expect(ids(routes.where().order_by(median.desc()).limit(2)), [1, 2])


def durations_divide_and_have_percentiles(lab: Lab) -> None:
    _, trips = _routes(lab)
    trips.where().update(took=col(Trip.stops) * timedelta(minutes=1))
    took, first = col(Trip.took), trips.where(col(Trip.route) == 1)
    expect(first.limit(3).values(took / timedelta(minutes=80)), [0.5, None, 0.125])
    expect(first.limit(1).values(took / timedelta(0)), [None])
    totals = first.aggregate(low=took.percentile(0.125), mean=took.avg(), total=took.sum())
    expect([*totals], [timedelta(minutes=minutes) for minutes in (8.5, 19.4, 97)])


def only_amounts_divide_or_have_percentiles(lab: Lab) -> None:
    query = lab.repo(Sample).where()
    for name in ("text", "flag", "time", "rank"):
        with refused(InvalidValue, field=name):
            query.values(field(name) / 2)
        with refused(InvalidValue, field=name):
            query.aggregate(middle=field(name).median())
    shares: list[Any] = [95, -0.1, float("nan"), True, "0.5", None]
    for share in shares:
        with refused(UsageError, "from 0 to 1"):
            col(Sample.number).percentile(share)
