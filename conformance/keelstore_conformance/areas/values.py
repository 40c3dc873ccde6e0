"""Values come back equal to what was written, or the write is refused."""

import random
import struct
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal, localcontext
from functools import partial, reduce
from math import inf, isfinite, nan
from typing import Annotated, Any, Literal, cast

import attrs
from annotated_types import MaxLen

from keelstore import AUTO, Digits, Doc, InvalidValue, Json, Repository, Table, col
from keelstore_conformance.lab import Lab, expect, ids, refused, table_of
from keelstore_conformance.tables import (
    BATCH_SIZES,
    MAX_INT,
    NOON,
    ORDERED,
    Counter,
    Item,
    Level,
    Point,
    Rank,
    Sample,
    at,
    field,
    samples,
)


def _round_trip(repo: Repository[Sample], name: str, *values: Any) -> None:
    """Through every way of writing a value, and of reading it."""
    written = samples(name, *values)
    changes = {sample.id: {name: getattr(sample, name)} for sample in written}
    blanks = [Sample(sample.id) for sample in written]
    ways: list[tuple[list[Sample], Callable[[], object]]] = [
        ([], lambda: [repo.add(sample) for sample in written]),
        ([], lambda: repo.add_many(written)),
        (blanks, lambda: repo.upsert(written)),
        (blanks, lambda: repo.update_many(changes)),
        (blanks, lambda: [repo.update(key, **change) for key, change in changes.items()]),
    ]
    for stored, write in ways:
        repo.add_many(stored)
        write()
        expect(repo.where().all(), written)
        expect(repo.where().values(field(name)), list(values))
        expect(repo.get(0), written[0])
        repo.where().delete()


def _refuses(repo: Repository[Sample], name: str, *values: Any) -> None:
    repo.add_missing([Sample(7)])
    for sample in samples(name, *values):
        for write in (
            partial(repo.add, sample),
            partial(repo.add_many, [Sample(99), sample]),
            partial(repo.upsert, [Sample(99), sample]),
            partial(repo.update, 7, **{name: getattr(sample, name)}),
        ):
            with refused(InvalidValue, field=name):
                write()
    expect(repo.where().all(), [Sample(7)])


def every_type_comes_back_equal_at_its_extremes(lab: Lab) -> None:
    repo = lab.repo(Sample)
    for name, values in ORDERED.items():
        _round_trip(repo, name, *values, None)


def a_large_batch_keeps_every_type_exact(lab: Lab) -> None:
    def sample(n: int) -> Sample:
        ordered = {name: values[n % len(values)] for name, values in ORDERED.items()}
        return Sample(n, data={"n": [n]}, point=Point(n), **ordered)

    written = [sample(n) for n in range(300)]
    expect(lab.holding(*written).where().all(), written)


def text_stays_text_whatever_it_spells(lab: Lab) -> None:
    quotes = ["'; DROP TABLE samples; --", "\\", "\\'", "''", '"', "`"]
    marks = ["%s %(a)s %", "?1 $1 :a {0} {}"]
    other_types = ["\\N", "NULL", "null", "0042", "1e5", "[1]", '{"a": 1}']
    unusual = ["a\r\nb\n", "\x1a\x01\x7f", "\u2028\ufeff", "ship \U0001f6a2", "  padded  "]
    _round_trip(lab.repo(Sample), "text", *quotes, *marks, *other_types, *unusual)


def choices_may_be_any_text(lab: Lab) -> None:
    texts = ("", "NULL", "a,b", "{c}", "it's", '"', "\\", "%s", " é ")
    table = table_of("choices", choice=Literal[texts])
    entities = [table.entity(n, text) for n, text in enumerate(texts)]
    expect(lab.repo(table, *entities).where().all(), entities)


def long_text_is_stored_whole(lab: Lab) -> None:
    _round_trip(lab.repo(Sample), "text", "x" * 70_000, "語" * 30_000, "🚢" * 20_000)


def a_nul_or_a_lone_surrogate_is_refused_in_text(lab: Lab) -> None:
    _refuses(lab.repo(Sample), "text", "left\0right", "é\0", "\ud800", "a\udfff")


def max_len_counts_code_points_and_trailing_spaces(lab: Lab) -> None:
    repo = lab.repo(Sample)
    _round_trip(repo, "short", "abcde", "😀😀😀😀😀", "     ")
    _refuses(repo, "short", "abcdef", "abcde ", "😀" * 6)


def text_in_a_key_holds_255_characters_by_default(lab: Lab) -> None:
    repo = lab.holding(Counter("😀" * 255))
    with refused(InvalidValue, field="id"):
        repo.add(Counter("x" * 256))
    expect(repo.get("x" * 256), None)
    expect(ids(repo.where()), ["😀" * 255])


def an_int_beyond_63_bits_is_refused(lab: Lab) -> None:
    _refuses(lab.repo(Sample), "number", 2**63, -(2**63), 10**30)


def doubles_keep_every_bit(lab: Lab) -> None:
    bits = random.Random(1).randbytes(8 * 500)
    written = samples("real", *filter(isfinite, struct.unpack("500d", bits)))
    repo = lab.holding(*written)
    expect(repo.where().all(), written)
    expect(repo.where(col(Sample.real).in_(s.real for s in written)).count(), len(written))


def floats_keep_every_digit_through_a_subquery_and_a_sort(lab: Lab) -> None:
    reals = [-1.2345678901234568e-05, 1.2345678901234567e-100, 1.2345678901234567e-15] * 300
    table = table_of("readings", real=float)
    repo = lab.repo(table, *map(table.entity, range(900), reals))
    key, real = field("id", table.entity), field("real", table.entity)
    query = repo.where(key.in_(repo.where().limit(500).select(key))).order_by(real)
    expect(query.values(real, real), [(value, value) for value in sorted(reals[:500])])


def a_float_that_is_not_finite_is_refused_and_matches_nothing(lab: Lab) -> None:
    repo = lab.repo(Sample)
    _refuses(repo, "real", nan, inf, -inf)
    repo.add_many(samples("real", 0.0, 0.25, 0.5))
    expect(ids(repo.where(col(Sample.real) < 0.5)), [0, 1])


def a_float_takes_an_int_only_if_it_is_exact_and_has_one_zero(lab: Lab) -> None:
    repo = lab.repo(Sample)
    _refuses(repo, "real", 2**53 + 1, 10**400)
    repo.add_many(samples("real", 3, -0.0))
    expect(repo.where().values(col(Sample.real)), [3.0, 0.0, None])


def nothing_is_coerced_to_another_type(lab: Lab) -> None:
    repo = lab.repo(Sample)
    wrong: dict[str, list[object]] = {
        "text": [1, b"a", Level.LOW],
        "number": ["1", 1.0, True, Decimal(1)],
        "real": ["1.5", True, Decimal(1)],
        "flag": [1, 0, "true"],
        "blob": ["a", bytearray(b"a")],
        "uuid": ["00000000-0000-0000-0000-000000000000", 0],
        "day": [NOON, "2031-03-04"],
        "time": [date(2031, 3, 4), NOON.isoformat(), 0],
        "price": [1, 1.5, "1.5"],
        "level": ["low", Rank.SECOND],
        "rank": [2, Level.LOW],
        "mode": ["A", "c", 1],
        "point": [{"x": 1}, 1],
    }
    for name, values in wrong.items():
        _refuses(repo, name, *values)


def none_is_refused_for_a_required_field(lab: Lab) -> None:
    repo, none = lab.holding(Item(1, "a")), cast(Any, None)
    for name, item in (("id", Item(none, "b")), ("code", Item(2, none))):
        with refused(InvalidValue, field=name):
            repo.add(item)
    with refused(InvalidValue, field="code"):
        repo.update(1, code=None)
    expect(repo.where().all(), [Item(1, "a")])


def a_decimal_is_never_rounded(lab: Lab) -> None:
    money = (table := table_of("money", amount=Annotated[Decimal, Digits(5, 2)])).entity
    repo = lab.repo(table, money(1, Decimal("1.5")), money(2, Decimal("-0.000")))
    for text in ("1.005", "1000", "NaN", "sNaN", "Infinity", "1e-30", "1e999999"):
        with refused(InvalidValue, field="amount"):
            repo.add(money(3, Decimal(text)))
    expect(repo.where().values(col(money.amount)), [Decimal("1.50"), Decimal("0.00")])


def decimals_ignore_the_programs_own_precision(lab: Lab) -> None:
    price = Decimal("1234567890123456.78")
    with localcontext(prec=3):
        repo = lab.holding(Sample(1, price=price))
        repo.update(1, price=col(Sample.price) + Decimal("0.01"))
        total = repo.where().aggregate(total=col(Sample.price).sum()).total
        expect(total, Decimal("1234567890123456.79"))


def an_aware_time_comes_back_as_the_same_instant_in_utc(lab: Lab) -> None:
    zones = [timezone(timedelta(hours=5, minutes=45)), timezone(timedelta(hours=-4))]
    repo = lab.holding(*samples("time", *(at(0.700001).astimezone(zone) for zone in zones)))
    expect(repo.where().values(col(Sample.time)), [at(0.700001)] * 2)
    expect(ids(repo.where(col(Sample.time) == at(0.700001).astimezone(zones[0]))), [0, 1])


def a_naive_time_or_one_outside_the_years_is_refused(lab: Lab) -> None:
    east = timezone(timedelta(hours=1))
    _refuses(lab.repo(Sample), "time", datetime(2031, 3, 4), datetime.min.replace(tzinfo=east))


def _nested(levels: int) -> Any:
    return reduce(lambda inner, n: [inner] if n % 2 else {"k": inner}, range(levels), cast(Any, 1))


def json_keeps_key_order_numbers_and_escapes(lab: Lab) -> None:
    unsorted = {"z": 1, "a": {"y": None, "b": []}, "": {}}
    numbers = [1, 1.0, 1e22, -0.0, 0.1, 5e-324, 10**30, -(2**63) - 1, True, "1"]
    escapes = {"left\0right": "left\0right", "quote'\"\\": "🚢\n"}
    _round_trip(lab.repo(Sample), "data", unsorted, numbers, escapes, "null", "", 0, False, [], {})


def json_holds_64_levels(lab: Lab) -> None:
    repo = lab.repo(Sample)
    only_look_deep: Any = [[]] * 100, ["[" * 200, '\\"[', "\\", "9" * 400]
    _round_trip(repo, "data", _nested(31), _nested(32), _nested(64), *only_look_deep)
    _refuses(repo, "data", _nested(65), _nested(5_000))


def json_that_would_not_come_back_equal_is_refused(lab: Lab) -> None:
    loop: list[Any] = []
    loop.append(loop)
    numbers = [nan], {"a": inf}, [10**400]
    other_types = (1, 2), {1: "a"}, {1, 2}, [NOON], [b"a"], [object()]
    _refuses(lab.repo(Sample), "data", *numbers, *other_types, ["\ud800"], loop)


def a_nested_entity_is_checked_and_rebuilt(lab: Lab) -> None:
    repo, naive = lab.repo(Sample), datetime(2031, 3, 4)
    _round_trip(repo, "point", Point(1), Point(-MAX_INT, at(0.000001), ["a", "🚢"]))
    _refuses(repo, "point", Point(cast(Any, "1")), Point(1, naive), Point(1, None, cast(Any, [1])))


def a_row_holds_7_mb_of_anything(lab: Lab) -> None:
    size = 6_999_000
    big = [*samples("text", "'\\" * (size // 2), "\1" * size), Sample(2, blob=b"\xff" * size)]
    repo = lab.holding(*big)
    expect(repo.where().order_by(col(Sample.number)).all() == big, True)
    expect(repo.where(col(Sample.text) == big[0].text).count(), 1)


def a_row_over_7_mb_is_refused(lab: Lab) -> None:
    repo = lab.repo(Sample)
    _refuses(repo, "text", "x" * 7_000_001, "🚢" * 1_750_001)
    _refuses(repo, "data", ["x" * 7_000_000])
    with refused(InvalidValue, field="blob"):
        repo.add(Sample(1, text="x" * 3_000_000, blob=b"x" * 4_000_001))


def auto_fields_get_a_rising_key_and_the_time_of_the_insert(lab: Lab) -> None:
    table = table_of("stamped", id=(int, AUTO), created=(datetime, AUTO))
    repo = lab.repo(table, clock=lambda: at(0.000007))
    first, second = repo.add(table.entity()), repo.add(table.entity(created=at(5)))
    expect((first.created, second.created, first.id < second.id), (at(0.000007), at(5), True))
    expect(repo.where().all(), [first, second])


def a_table_may_hold_nothing_but_a_generated_key(lab: Lab) -> None:
    repo = lab.repo(table := table_of("bare", id=(int, AUTO)))
    repo.add(bare := table.entity())
    expect([repo.add_many([bare] * size) for size in BATCH_SIZES], list(BATCH_SIZES))
    expect(len(set(ids(repo.where()))), 1 + sum(BATCH_SIZES))


@attrs.frozen
class _Reserved:
    key: Annotated[str, MaxLen(9), Doc("it's */ a \\ {comment} %s 🚢")]
    class_: str = "it's \\ {0} %s $1 🚢"
    order: float = -1.5e-7
    end: bytes = b"\0'"
    user: bool = True
    groups: Annotated[Decimal, Digits(4, 2)] = Decimal("-1.50")
    offset: datetime = datetime(1, 1, 1, tzinfo=UTC)
    rank: Level = Level.LOW
    system: Json = "{}"


def reserved_words_defaults_and_comments_need_no_care(lab: Lab) -> None:
    table = Table(_Reserved, "select", key="key", columns={"class_": "class"})
    repo = lab.repo(table, _Reserved("a"))
    repo.update("a", class_="b")
    query = repo.where(col(_Reserved.class_) == "b").order_by(col(_Reserved.order))
    expect(query.all(), [_Reserved("a", "b")])


def the_widest_tables_that_can_be_declared_hold_full_rows(lab: Lab) -> None:
    cases: list[tuple[int, Any, Any]] = [
        (190, str, "🚢" * 800),
        (190, Annotated[str, MaxLen(63)], "🚢" * 63),
        (63, Annotated[str, MaxLen(255)], "🚢" * 255),
        (190, Annotated[bytes, MaxLen(200)], b"\xff" * 200),
    ]
    rows = {}
    for name, (count, hint, value) in zip("abcd", cases, strict=True):
        table = table_of(name, **{f"f{n}": hint for n in range(count)})
        rows[table] = table.entity(1, *[value] * count)
    for repo, row in zip(lab.repos(*rows), rows.values(), strict=True):
        repo.add(row)
        expect(repo.get(1), row)
