"""A path finds one value in a document, and gives it only as its own type."""

from contextlib import suppress
from random import Random
from typing import Any

from keelstore import CheckViolation, InvalidValue, Unsupported, UsageError, col, count
from keelstore_conformance.lab import Lab, expect, ids, matches, refused
from keelstore_conformance.tables import Point, Sample, samples, varied

_DATA: Any = col(Sample.data)
_TYPES = (str, int, float, bool)
_TOP = 2**63 - 1
#: Each value, and what it is as a str, an int, a float and a bool.
_VALUES: list[tuple[Any, ...]] = [
    *[(n, None, n, float(n), None) for n in (0, 1, -1, 2**53 + 1, _TOP, -_TOP, _TOP - 8)],
    *[
        (n, None, None, float(n), None)
        for n in (_TOP + 1, -_TOP - 1, 2**64 - 2, 10**30, -(10**300))
    ],
    *[(x, None, None, x + 0.0, None) for x in (1.0, -0.0, 0.1 + 0.2, 1e16, 1e22, 1e-7, 5e-324)],
    *[(t, t, None, None, None) for t in ("1", "1.0", "true", "null", "", "[1]", "a", "A", "a ")],
    *[(t, t, None, None, None) for t in ('"\\/\n\x1f', "é😀", "\uffff", "\\u0000", '":1,"a":2')],
    *[(flag, None, None, None, flag) for flag in (True, False)],
    *[(other, None, None, None, None) for other in (None, [], {}, [1], ["a"], {"a": 1}, "a\0")],
]
_KEYS = [
    *("a", "A", "a ", " ", "", "0", "-1", "a.b", "$", "*", "**", "[0]", "{0}", "%s", "?1", ","),
    *('"', 'a".b', "'", "\\", "\\\\", '\\"', "\\u0061", "\n", "\x1f", "é", "😀", "a\0", "a\uffff"),
]


def _nested(levels: int, value: Any) -> Any:
    for level in range(levels):
        value = [value] if level % 2 else {"in": value}
    return value


def _check_values(lab: Lab, beside: Any) -> None:
    repo = lab.holding(*samples("data", *[{"z": beside, "a": row[0]} for row in _VALUES]))
    got = repo.where().values(*[_DATA.at("a").as_(cls) for cls in _TYPES])
    expect([*map(tuple, got)], [row[1:] for row in _VALUES])
    matches(repo, _DATA.at("a").exists(), [*range(len(_VALUES))])
    matches(repo, _DATA.at("b").exists(), [])


def a_value_is_given_only_as_its_own_type(lab: Lab) -> None:
    _check_values(lab, {"a": 7, "text": '"a":8'})


def a_nul_elsewhere_in_the_document_changes_nothing(lab: Lab) -> None:
    _check_values(lab, {"\0": "\\\0"})


def deep_nesting_elsewhere_in_the_document_changes_nothing(lab: Lab) -> None:
    _check_values(lab, _nested(63, "]"))


def a_path_reaches_the_deepest_level(lab: Lab) -> None:
    repo = lab.holding(*samples("data", _nested(64, 5), _nested(62, 6), _nested(64, "5")))
    expect(repo.where().values(_DATA.at(*[0, "in"] * 32).as_(int)), [5, None, None])


def a_float_keeps_every_digit(lab: Lab) -> None:
    random = Random(0)
    floats = [random.uniform(-1, 1) * 10.0 ** random.randint(-300, 300) for _ in range(100)]
    floats += [round(random.uniform(0, 100), digits % 18) for digits in range(100)]
    repo = lab.holding(*samples("data", *[[each] for each in floats]))
    expect(repo.where().values(_DATA.at(0).as_(float)), floats)


def a_long_integer_is_the_nearest_float_or_an_error(lab: Lab) -> None:
    just_past_halfway = 2**70 + 2**17 + 1
    repo = lab.holding(*samples("data", [just_past_halfway]))
    with suppress(InvalidValue):
        expect(repo.where().values(_DATA.at(0).as_(float)), [float(just_past_halfway)])


def a_key_is_taken_as_it_is(lab: Lab) -> None:
    plain = {key: n for n, key in enumerate(_KEYS) if "\0" not in key}
    documents = [plain, {key: n for n, key in reversed([*enumerate(_KEYS)])}, {"a\0": -1}]
    repo = lab.holding(*samples("data", *documents))
    for key in _KEYS:
        expect(repo.where().values(_DATA.at(key).as_(int)), [each.get(key) for each in documents])


def a_long_key_and_a_late_position_are_found(lab: Lab) -> None:
    repo = lab.holding(*samples("data", {"k" * 1_400: 1, "é" * 40_000: 2}, [*range(3_000)]))
    for step, found in (("k" * 1_400, [1, None]), ("é" * 40_000, [2, None])):
        expect(repo.where().values(_DATA.at(step).as_(int)), found)
    for position, last in ((1_500, 1_500), (2_999, 2_999), (3_000, None), (2**31 - 1, None)):
        expect(repo.where().values(_DATA.at(position).as_(int)), [None, last])


def a_position_is_only_in_a_list_and_a_key_only_in_a_dict(lab: Lab) -> None:
    documents = [[5, [6], {"a": 7}], {"0": 5, "a": 5}, 5, "5", [], [{"a": [8]}], None]
    repo = lab.holding(*samples("data", *documents))
    paths: dict[tuple[str | int, ...], list[int]] = {
        (): [0, 1, 2, 3, 4, 5],
        (0,): [0, 5],
        ("0",): [1],
        (0, 0): [],
        (1, 0): [0],
        (3,): [],
        ("a",): [1],
        ("a", 0): [],
        (0, "a"): [5],
        (2, "a"): [0],
        (0, "a", 0): [5],
    }
    for path, found in paths.items():
        matches(repo, _DATA.at(*path).exists(), found)
    matches(repo, _DATA.at(0).as_(int) == 5, [0])
    matches(repo, _DATA.at().as_(int) == 5, [2])
    matches(repo, _DATA.at().as_(str) == "5", [3])


def a_list_includes_only_its_own_items_of_that_type(lab: Lab) -> None:
    lists: list[Any] = [[1], [1.0], ["1"], [True], [None], [[1, None, "a"], {"a": True}], [], 1]
    lists += [
        ["A", "a ", "a\0", 11, -1],
        ["\0", "a", False, 0.1 + 0.2],
        [_nested(62, 1), 2**53 + 1],
    ]
    lists += [['é"\\\n', "", "\uffff"], ["\0", "x,1,null"], "a", {"a": "a"}, None]
    repo = lab.holding(*samples("data", *[{"a": each} for each in lists], {}, None))
    cases: list[tuple[Any, list[int]]] = [
        *[(1, [0]), (1.0, [0, 1]), ("1", [2]), (True, [3]), (None, [4]), (False, [9]), (0, [])],
        *[("a", [9]), ("", [11]), ('é"\\\n', [11]), ("\uffff", [11]), ("null", []), (-1, [8])],
        *[(0.3, []), (0.1 + 0.2, [9]), (2**53, []), (2**53 + 1, [10]), (2.0**53, [10])],
    ]
    for value, found in cases:
        matches(repo, _DATA.at("a").includes(value), found)


def text_from_a_document_compares_and_sorts_by_code_point(lab: Lab) -> None:
    texts = ["b", "a ", "B", "é", "a", "😀", "\uffff", "a", "a\t"]
    repo = lab.holding(*samples("data", *[{"a": each} for each in texts], {"a": 1}))
    value = _DATA.at("a").as_(str)
    matches(repo, value == "a", [4, 7])
    matches(repo, value.in_(["B", "e"]), [2])
    matches(repo, value.equals("b", ignore_case=True), [0, 2])
    expect(ids(repo.where().order_by(value)), [9, 2, 4, 7, 8, 1, 0, 3, 6, 5])
    groups = repo.where().group_by(value=value).aggregate(n=count())
    expect([*map(tuple, groups)], [(None, 1), *[(t, texts.count(t)) for t in sorted(set(texts))]])


def a_path_serves_in_totals_and_writes(lab: Lab) -> None:
    documents = [{"n": 2, "deep": _nested(40, 0)}, {"n": 0.5}, {"n": "3"}, {"n": 10**30}, None]
    repo, whole = lab.holding(*samples("data", *documents)), _DATA.at("n").as_(int)
    real, text = _DATA.at("n").as_(float), _DATA.at("n").as_(str)
    expect(tuple(repo.where().aggregate(whole=whole.sum(), real=real.min())), (2, 0.5))
    expect(repo.where(_DATA.at("n").exists()).update(number=whole * 2, real=real, text=text), 4)
    got = [(sample.number, sample.real, sample.text) for sample in repo.where().limit(4).all()]
    expect(got, [(4, 2.0, None), (None, 0.5, None), (None, None, "3"), (None, 1e30, None)])
    expect(repo.where(real < 3).delete(), 2)


def a_path_reads_a_nested_class(lab: Lab) -> None:
    repo = lab.holding(*samples("point", Point(1), Point(2), None))
    matches(repo, col(Sample.point).at("x").as_(float) > 1, [1])


def a_path_holds_in_a_check_or_is_unsupported(lab: Lab) -> None:
    path = _DATA.at("{a'}")
    cases: list[tuple[Any, Any, Any]] = [
        *[(path.as_(type(a)) == a, a, b) for a, b in (("é", "É"), (1, 2), (0.5, 1), (True, False))],
        (path.at(0).exists(), [1], 1),
        (path.includes("a"), ["a"], ["b"]),
    ]
    for condition, good, bad in cases:
        with Lab(lab.target) as own, suppress(Unsupported):
            table = varied(Sample, checks={"only": condition})
            repo = own.repo(table, *samples("data", {"{a'}": good}))
            with refused(CheckViolation, constraint="only"):
                repo.update(0, data={"{a'}": bad})


def a_wrong_path_or_type_is_refused(lab: Lab) -> None:
    repo = lab.repo(Sample)
    for step in (-1, True, 1.0, None, 2**31):
        with refused(UsageError, "list positions from 0"):
            _DATA.at(step)
    with refused(UsageError, "str, int, float or bool"):
        _DATA.at("a").as_(list)
    with refused(UsageError, "got list"):
        _DATA.at("a").includes([1])
    with refused(UsageError, "as_"):
        repo.where(_DATA.at("a") == 1)
    with refused(InvalidValue, "document"):
        repo.where(col(Sample.text).at("a").exists()).all()
    with refused(InvalidValue):
        repo.where(_DATA.at("a").as_(int) == "1").all()
    for value in ("\0", 2**63, float("nan")):
        with refused(InvalidValue):
            repo.where(_DATA.at("a").includes(value)).all()
