"""A function means one thing, whether the backend works it out or the core does."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from keelstore import CheckViolation, Expr, Repository, Unsupported, col, count, when
from keelstore_conformance.lab import Lab, expect, ids, matches, refused, schema_of, undone
from keelstore_conformance.tables import FUNCTIONS, ORDERED, SAMPLES, Sample, field, samples, varied

_TYPES = {name: SAMPLES.fields[name].hint for name in ORDERED}
#: Each function, with the name of each field that it takes.
_USES = [(each, name) for each in FUNCTIONS for name, hint in _TYPES.items() if hint in each.takes]


def _cases(lab: Lab) -> Iterator[tuple[Repository[Sample], Expr[Any], list[Any]]]:
    """Each function on each type that it takes, with its result for each row. The last is None."""
    repo = lab.repo(Sample)
    for (method, meaning, *_), name in _USES:
        with undone(lab.store):
            repo.add_many(samples(name, *ORDERED[name], None))
            yield repo, getattr(field(name), method)(), [*map(meaning, ORDERED[name]), None]


def each_function_filters_groups_and_aggregates(lab: Lab) -> None:
    for repo, value, results in _cases(lab):
        for result in results:
            matches(repo, value == result, [n for n, each in enumerate(results) if each == result])
        groups = repo.where().group_by(value=value).aggregate(n=count())
        expect([*map(tuple, groups)], [(None, 1), *sorted(Counter(results[:-1]).items())])
        expect(repo.where().aggregate(top=value.max()).top, max(results[:-1]))


def each_function_changes_rows_and_chooses_those_to_delete(lab: Lab) -> None:
    for repo, value, results in _cases(lab):
        target = next(name for name, hint in _TYPES.items() if hint is type(results[0]))
        expect(repo.where(value == results[0]).delete(), results.count(results[0]))
        left = [result for result in results if result != results[0]]
        expect(repo.where().update(**{target: value}), len(left))
        expect(repo.where().values(field(target)), left)


def each_function_holds_in_a_claim_or_is_unsupported(lab: Lab) -> None:
    for repo, value, results in _cases(lab):
        with suppress(Unsupported), lab.store.transaction():
            claimed = repo.where(value == results[-2]).limit(1).claim(flag=True)
            expect([sample.id for sample in claimed], [results.index(results[-2])])


def each_function_holds_in_a_check_or_is_unsupported(lab: Lab) -> None:
    for (method, meaning, *_), name in _USES:
        allowed, *others = ORDERED[name]
        checks = {"only": getattr(field(name), method)() == meaning(allowed)}
        with Lab(lab.target) as own, suppress(Unsupported):
            repo = own.repo(varied(Sample, checks=checks), *samples(name, allowed))
            other = next(value for value in others if meaning(value) != meaning(allowed))
            with refused(CheckViolation, constraint="only"):
                repo.update(0, **{name: other})


def constants_give_an_expression_its_type(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 1, 2, 3, None)), col(Sample.number)
    totals = repo.where().aggregate(
        rows=when(number > 1, 1, 0).sum(),
        scaled=(number * 1.5).sum(),
        fees=when(number > 1, Decimal("0.25"), Decimal(1)).sum(),
    )
    expect(tuple(totals), (2, 9.0, Decimal("2.50")))
    expect(ids(repo.where(number * 1.5 == 4.5)), [2])
    sizes = repo.where().group_by(size=when(number > 2, "big", "small")).aggregate(n=count())
    expect([*map(tuple, sizes)], [("big", 1), ("small", 3)])


def a_check_whose_terms_change_places_is_the_same_check(lab: Lab) -> None:
    low, high, flagged = col(Sample.number) < 0, col(Sample.number) > 9, col(Sample.flag) == True
    lab.open(varied(Sample, checks={"outside": (low | high) & flagged}))
    store = lab.reopen(schema_of(varied(Sample, checks={"outside": flagged & (high | low)})))
    expect([status.drift for status in store.status()], [[]])
    with refused(CheckViolation, constraint="outside"):
        store.repo(Sample).add(Sample(1, number=5, flag=True))
