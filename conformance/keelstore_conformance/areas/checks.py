"""Bounds and named checks hold, whether Python or the engine notices."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

import attrs
from annotated_types import Ge, Gt, Interval, Le, Lt

from keelstore import CheckViolation, Condition, Digits, Table, coalesce, col, when
from keelstore_conformance.lab import Lab, expect, refused
from keelstore_conformance.tables import NOON, Counter, Level, Sample, at, field, samples, varied

_Rows = list[dict[str, Any]]


@attrs.frozen
class _Bounded:
    id: int
    count: Annotated[int, Ge(0), Le(10)] = 0
    share: Annotated[float, Interval(gt=0, lt=1)] = 0.5
    price: Annotated[Decimal, Digits(6, 2), Gt(0)] | None = None
    time: Annotated[datetime, Lt(NOON)] | None = None


def each_bound_holds_on_insert_and_on_update(lab: Lab) -> None:
    repo = lab.repo(Table(_Bounded, "bounded", key="id"), _Bounded(0))
    cases: list[tuple[str, Any, Any]] = [
        ("count_ge", 0, -1),
        ("count_le", 10, 11),
        ("share_gt", 5e-324, 0.0),
        ("share_lt", 0.9999999999999999, 1.0),
        ("price_gt", Decimal("0.01"), Decimal("0.00")),
        ("time_lt", at(-0.000001), NOON),
    ]
    for constraint, inside, outside in cases:
        name = constraint.partition("_")[0]
        repo.update(0, **{name: inside})
        with refused(CheckViolation, table="bounded", constraint=constraint):
            repo.add(_Bounded(1, **{name: outside}))
        with refused(CheckViolation, table="bounded", constraint=constraint):
            repo.update(0, **{name: outside})
        expect(repo.where().values(field(name, _Bounded)), [inside])


def an_expression_is_checked_by_the_engine(lab: Lab) -> None:
    repo = lab.holding(Counter("a", 5), Counter("b", 1))
    with refused(CheckViolation, constraint="n_ge"):
        repo.where().update(n=col(Counter.n) - 2)
    with refused(CheckViolation, constraint="n_ge"):
        repo.update_many({key: {"n": col(Counter.n) - 2} for key in "ab"})
    expect(repo.where().values(col(Counter.n)), [5, 1])


def _judges(lab: Lab, condition: Condition, passes: _Rows, fails: _Rows) -> None:
    """A row gets the same verdict when it is added as when an update produces it."""
    repo = lab.repo(varied(Sample, checks={"rule": condition}))
    for n, values in enumerate(passes):
        repo.add(Sample(n, **values))
    names = {name for values in passes + fails for name in values}
    for values in passes:
        repo.update(0, **{**dict.fromkeys(names), **values})
    for values in fails:
        with refused(CheckViolation, constraint="rule"):
            repo.add(Sample(99, **values))
        with refused(CheckViolation, constraint="rule"):
            repo.update(0, **{**dict.fromkeys(names), **values})


def an_ordering_comparison_with_none_passes(lab: Lab) -> None:
    passes: _Rows = [{}, {"number": 1}, {"other": 1}, {"number": 1, "other": 1}]
    _judges(lab, col(Sample.number) <= col(Sample.other), passes, [{"number": 2, "other": 1}])


def so_does_its_negation(lab: Lab) -> None:
    _judges(lab, ~(col(Sample.number) > 0), [{}, {"number": 0}], [{"number": 1}])


def equality_with_none_is_true_or_false_as_in_python(lab: Lab) -> None:
    rule = (col(Sample.level) == Level.LOW) | (col(Sample.number) != None)
    _judges(lab, rule, [{"level": Level.LOW}, {"number": 0}], [{}, {"level": Level.HIGH}])


def a_check_compares_text_by_code_point(lab: Lab) -> None:
    text = col(Sample.text)
    rule = text.in_(["it's", "a\\b"]) | (text.startswith("é") & text.contains("%"))
    passes = [{"text": value} for value in ("it's", "a\\b", "é%")]
    _judges(lab, rule, passes, [{"text": value} for value in ("IT'S", "it's ", "É%", "e%", "éa")])


def a_check_can_calculate(lab: Lab) -> None:
    limit = when(col(Sample.flag) == True, 10, coalesce(col(Sample.other), 0))
    passes: _Rows = [{"number": 5, "flag": True}, {"number": 1, "other": 2}, {}]
    fails: _Rows = [{"number": 6, "flag": True}, {"number": 1}]
    _judges(lab, col(Sample.number) * 2 <= limit, passes, fails)


def of_several_failed_checks_the_first_by_name_is_reported(lab: Lab) -> None:
    rules = {name: col(Sample.number) > 0 for name in ("b", "a_z", "aa", "a1", "z")}
    repo = lab.repo(varied(Sample, checks=rules), Sample(1))
    with refused(CheckViolation, constraint="a1"):
        repo.add(Sample(2, number=0))
    with refused(CheckViolation, constraint="a1"):
        repo.update(1, number=0)


def of_several_failing_rows_the_first_in_order_is_reported(lab: Lab) -> None:
    rules = {"low": col(Sample.number) >= 0, "high": col(Sample.number) <= 9}
    repo = lab.repo(varied(Sample, checks=rules), *samples("other", 5, 99, 5, -1))
    with refused(CheckViolation, constraint="high"):
        repo.where().update(number=col(Sample.other))
    with refused(CheckViolation, constraint="low"):
        repo.where().order_by(col(Sample.id).desc()).update(number=col(Sample.other))
    with refused(CheckViolation, constraint="low"):
        repo.update_many({3: {"number": -1}, 2: {"number": 1}, 1: {"number": 10}})


def a_check_with_a_long_name_is_reported_by_that_name(lab: Lab) -> None:
    rules = {"x" * 62 + last: col(Sample.number) != n for n, last in enumerate("ab")}
    repo = lab.repo(varied(Sample, checks=rules), Sample(1))
    for n, name in enumerate(rules):
        with refused(CheckViolation, constraint=name):
            repo.update(1, number=n)
