"""Conditions match the rows that Python's operators would."""

import operator
from datetime import datetime
from decimal import Decimal
from functools import reduce
from typing import Any, cast
from uuid import UUID

from keelstore import Index, InvalidValue, Repository, UsageError, coalesce, col, when
from keelstore_conformance.lab import Lab, expect, ids, matches, refused
from keelstore_conformance.tables import ORDERED, Level, Sample, at, field, samples, varied


def _compares_every_type(repo: Repository[Sample]) -> None:
    for name, values in ORDERED.items():
        repo.add_many(samples(name, *values, None))
        places = range(len(values))
        for n in (0, len(values) // 2, len(values) - 1):
            for compare in (operator.eq, operator.lt, operator.le, operator.gt, operator.ge):
                matches(repo, compare(field(name), values[n]), [p for p in places if compare(p, n)])
        matches(repo, field(name).in_(values[::2]), list(places[::2]))
        repo.where().delete()


def every_comparison_agrees_with_python_for_every_type(lab: Lab) -> None:
    _compares_every_type(lab.repo(Sample))


def an_index_changes_no_answer(lab: Lab) -> None:
    indexes = [Index("-" * (n % 2) + name) for n, name in enumerate(ORDERED)]
    _compares_every_type(lab.repo(varied(Sample, indexes=indexes)))


def between_includes_both_ends_to_the_microsecond(lab: Lab) -> None:
    repo = lab.holding(*samples("time", at(-0.000001), at(0), at(0.5), at(1), at(1.000001), None))
    matches(repo, col(Sample.time).between(at(0), at(1)), [1, 2, 3])
    matches(repo, col(Sample.time).between(at(1), at(0)), [])


def equality_treats_none_as_python_does(lab: Lab) -> None:
    pairs = [(None, None), (1, None), (None, 1), (1, 1), (1, 2)]
    repo = lab.holding(*(Sample(n, number=a, other=b) for n, (a, b) in enumerate(pairs)))
    number, other = col(Sample.number), col(Sample.other)
    matches(repo, number == None, [0, 2])
    matches(repo, number != 1, [0, 2])
    matches(repo, number == other, [0, 3])
    matches(repo, number != other, [1, 2, 4])
    matches(repo, number + 1 == other, [0, 4])


def an_ordering_comparison_with_none_is_false(lab: Lab) -> None:
    repo = lab.holding(Sample(0), Sample(1, number=1), Sample(2, number=1, other=2))
    number, other = col(Sample.number), col(Sample.other)
    matches(repo, number < other, [2])
    matches(repo, field("number") >= None, [])
    matches(repo, ~(number > 0) | (other > 0) & (col(Sample.id) > 0), [0, 2])


def in_treats_none_as_a_value_and_may_be_empty(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 1, 2, None)), col(Sample.number)
    matches(repo, number.in_([1]), [0])
    matches(repo, number.in_([1, None]), [0, 2])
    matches(repo, number.in_([None]), [2])
    matches(repo, number.in_([]), [])


def in_takes_a_subquery_with_the_same_rules(lab: Lab) -> None:
    repo = lab.holding(Sample(0, number=1, other=2), Sample(1, number=2), Sample(2, other=9))
    number, other = col(Sample.number), col(Sample.other)
    matches(repo, number.in_(repo.where().select(other)), [1, 2])
    matches(repo, number.in_(repo.where(other > 0).select(other)), [1])
    matches(repo, number.in_(repo.where(other > 99).select(other)), [])
    matches(repo, number.in_(repo.where().order_by(other).limit(2).select(other)), [1, 2])
    matches(repo, number.in_(repo.where().order_by(other).limit(1).select(other)), [2])


def a_list_of_70000_keys_can_be_fetched_and_deleted(lab: Lab) -> None:
    repo = lab.holding(*(Sample(n * 100, number=n % 2) for n in range(800)))
    expect(list(repo.get_many(range(70_000))), list(range(0, 70_000, 100)))
    expect(repo.where(col(Sample.id).in_(range(70_000)), col(Sample.number) == 1).delete(), 350)


def a_list_may_be_larger_than_any_statement(lab: Lab) -> None:
    texts = [f"{n:03}" * 30_000 for n in range(200)]
    repo = lab.holding(*samples("text", texts[0], "other", texts[-1]))
    with lab.store.snapshot():
        expect(ids(repo.where(col(Sample.text).in_(texts))), [0, 2])
    expect(repo.where(~col(Sample.text).in_(texts)).delete(), 1)


def a_condition_may_join_thousands_of_terms(lab: Lab) -> None:
    repo = lab.holding(*samples("number", 5, 1_500, -1))
    matches(repo, reduce(operator.or_, (col(Sample.number) == n for n in range(2_000))), [0, 1])


def an_expression_may_nest_up_to_its_limit(lab: Lab) -> None:
    repo, number = lab.holding(*samples("number", 3, 99)), col(Sample.number)

    def nested(depth: int) -> Any:
        return reduce(lambda rest, n: when(number == n, -n, rest), range(depth), number + 0)

    expect(ids(repo.where(nested(17) == -3)), [0])
    with refused(UsageError):
        repo.where(nested(2_000) == -3).all()


def startswith_and_contains_have_no_wildcards_and_mind_case(lab: Lab) -> None:
    wildcards = ["a%", "a_", "a\\", "a!", "a*", "a[b]", "a?", "%"]
    edges = ["a\ud7ff", "a\ue000", "a\U0010ffffz"]
    texts = ["", "a", "A", "ab", *wildcards, "é", "b a", *edges]
    repo = lab.holding(*samples("text", *texts, None))
    text, numbered = col(Sample.text), list(enumerate(texts))
    for part in [*texts, "a ", "\U0010ffff", "a\U0010ffff", "x" * 60_000]:
        matches(repo, text.startswith(part), [n for n, t in numbered if t.startswith(part)])
        matches(repo, text.contains(part), [n for n, t in numbered if part in t])


def startswith_takes_only_text_and_contains_a_field_too(lab: Lab) -> None:
    repo = lab.holding(*(Sample(n, t, "b") for n, t in enumerate(["ab", "ba", "c", None])))
    text, short = cast(Any, field("text")), field("short")
    matches(repo, text.contains(short), [0, 1])
    for prefix in (short, coalesce(short, "b"), None):
        with refused(UsageError):
            repo.where(~text.startswith(prefix)).delete()
    with refused(UsageError):
        repo.where(~text.contains(None)).delete()
    for method, argument in ((text.startswith, ("a", "b")), (text.in_, [short])):
        with refused(InvalidValue, field="text"):
            repo.where(method(argument)).delete()


def coalesce_of_one_value_is_that_value(lab: Lab) -> None:
    matches(lab.holding(*samples("number", 1, None)), coalesce(field("number")) == 1, [0])


def two_constants_compare_as_two_fields_would(lab: Lab) -> None:
    repo = lab.holding(Sample(0))
    matches(repo, coalesce(col(Sample.text), "a") == "A", [])
    matches(repo, coalesce(col(Sample.text), "a") > "B", [0])
    matches(repo, coalesce(col(Sample.time), at(0)) < at(0.5), [0])
    matches(repo, coalesce(col(Sample.uuid), UUID(int=10)) == UUID(int=10), [0])


def a_filter_value_must_have_the_fields_type_but_need_not_fit_it(lab: Lab) -> None:
    repo = lab.holding(Sample(0, short="abcde", text="0"))
    wrong: dict[str, list[object]] = {
        "text": [0, "a\0"],
        "number": ["1", 1.5, 2**63],
        "real": [float("nan")],
        "time": [datetime(2031, 3, 4)],
        "level": ["low"],
        "price": [Decimal("0.001")],
        "flag": [1],
    }
    for name, values in wrong.items():
        for value in values:
            for condition in (field(name) == value, field(name).in_([value])):
                with refused(InvalidValue, field=name):
                    repo.where(condition).all()
    with refused(InvalidValue, field="id"):
        repo.get("0")
    matches(repo, col(Sample.short) == "abcdef", [])
    matches(repo, col(Sample.short) < "abcdef", [0])


def a_document_can_only_be_compared_with_none(lab: Lab) -> None:
    repo = lab.holding(*samples("data", {}, None, "null"))
    matches(repo, field("data") == None, [1])
    for query in (repo.where(field("data") == {}), repo.where().order_by(field("data"))):
        with refused(InvalidValue, field="data"):
            query.all()


def every_way_of_reading_sees_the_same_rows(lab: Lab) -> None:
    written = samples("level", Level.LOW, Level.HIGH, Level.LOW, Level.LOW)
    repo = lab.holding(*written)
    low = repo.where(col(Sample.level) == Level.LOW)
    some = [(low, [0, 2, 3]), (low.limit(2), [0, 2]), (low.offset(2), [3])]
    for query, rows in (*some, (low.offset(3), []), (low.limit(0), [])):
        entities = [written[n] for n in rows]
        expect((query.all(), list(query.stream())), (entities, entities))
        expect((query.count(), query.exists()), (len(rows), bool(rows)))
        expect(query.first(), next(iter(entities), None))
        expect(query.values(col(Sample.level), col(Sample.id)), [(Level.LOW, n) for n in rows])
    expect(repo.get_many([3, 404, 1, 3]), {3: written[3], 1: written[1]})
