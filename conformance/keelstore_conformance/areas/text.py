"""A needle is plain text, and case is ignored by Unicode's simple folding."""

from contextlib import suppress
from typing import Any

from keelstore import CheckViolation, InvalidValue, Unsupported, UsageError, col, count, when
from keelstore_conformance.lab import Lab, expect, ids, matches, refused
from keelstore_conformance.tables import Item, Sample, samples, varied

_TEXT = col(Sample.text)
_SEARCHES = (_TEXT.contains, _TEXT.startswith, _TEXT.endswith, _TEXT.equals)
#: The letters of each are the same but for case, and unlike those of any other.
_ALIKE = [
    *(
        "kK\u212a",
        "sS\u017f",
        "iI",
        "\u0131",
        "\u0130",
        "\u03c3\u03c2\u03a3",
        "ß\u1e9e",
        "üÜ",
        "uU",
    ),
    *("\u01c4\u01c5\u01c6", "\U00010400\U00010428", "\u13a0\uab70", "\u1f80\u1f88", "\u10d0\u1c90"),
    *("\xb5\u03bc\u039c", "😀", "😁", "\ufffd", "\uffff"),
]


def case_is_ignored_by_simple_folding(lab: Lab) -> None:
    texts = [*"".join(_ALIKE), "ss", "i\u0307", "u\u0308"]
    repo = lab.holding(*samples("text", *texts, None))
    for letters in _ALIKE:
        for letter in letters:
            found = ids(repo.where(_TEXT.equals(letter, ignore_case=True)))
            expect(found, [*map(texts.index, letters)])
    matches(repo, _TEXT.contains("SS", ignore_case=True), [texts.index("ss")])


def each_search_looks_in_its_own_place(lab: Lab) -> None:
    texts = ["übers", "ÜBERSicht", "darÜber\u017f", "xÜbersx", "übers\n", "\nübers", "übers "]
    repo = lab.holding(*samples("text", *texts, "ubers", "über", "", None))
    places = [[0, 1, 2, 3, 4, 5, 6], [0, 1, 4, 6], [0, 2, 5], [0]]
    for search, found in zip(_SEARCHES, places, strict=True):
        matches(repo, search("üBers", ignore_case=True), found)
        matches(repo, search("Übers ", ignore_case=True), [6])
    matches(repo, _TEXT.endswith("übers"), [0, 5])
    matches(repo, _TEXT.endswith(" "), [6])
    matches(repo, _TEXT.endswith("xxübers"), [])


def the_empty_needle_is_in_every_text(lab: Lab) -> None:
    repo = lab.holding(*samples("text", "", " ", "a", "\n", None))
    for ignore_case in (False, True):
        for search in _SEARCHES[:3]:
            matches(repo, search("", ignore_case=ignore_case), [0, 1, 2, 3])
        matches(repo, _TEXT.equals("", ignore_case=ignore_case), [0])


def no_character_of_a_needle_is_special(lab: Lab) -> None:
    needles = [*"%_*?[]^$.|+(){}\\'\"#- \n", "[a]", "{0}", "\\E", "\\d", "(?i)", "***=", "%s", "$1"]
    texts = [f"A{needle}" for needle in needles] + ["Aa", "A1", "A"]
    repo = lab.holding(*samples("text", *texts))
    for position, needle in enumerate(needles):
        expect(ids(repo.where(_TEXT.equals(f"a{needle}", ignore_case=True))), [position])
        within = [n for n, text in enumerate(texts) if needle in text]
        expect(ids(repo.where(_TEXT.contains(needle, ignore_case=True))), within)
        expect(ids(repo.where(_TEXT.endswith(f"A{needle}"))), [position])


def a_needle_may_be_of_any_length(lab: Lab) -> None:
    repo = lab.repo(Sample)
    for repeats in (100, 101, 12_000):
        needle, same = "\u212aü\U00010400'\u03c2" * repeats, "kÜ\U00010428'\u03a3" * repeats
        repo.where().delete()
        repo.add_many(samples("text", same, f"{same}.", f".{same}", f"{same[:-1]}.", None))
        for search, found in zip(_SEARCHES, [[0, 1, 2], [0, 1], [0, 2], [0]], strict=True):
            matches(repo, search(needle, ignore_case=True), found)
        matches(repo, _TEXT.endswith(same), [0, 2])


def a_needle_may_hold_many_alphabets(lab: Lab) -> None:
    capitals = "".join(c for c in map(chr, range(0x600)) if c.isupper() and c != "\u0130")
    needles = [capitals[:500], capitals[::2] * 3]
    repo = lab.holding(*samples("text", *["".join(map(str.lower, each)) for each in needles]))
    for position, needle in enumerate(needles):
        matches(repo, _TEXT.contains(needle, ignore_case=True), [position])


def a_search_reaches_the_end_of_a_long_text(lab: Lab) -> None:
    repo = lab.holding(*samples("text", "a" * 500_000 + "Ü", "a" * 500_000))
    matches(repo, _TEXT.contains("AAü", ignore_case=True), [0])


def a_search_serves_in_orders_groups_and_writes(lab: Lab) -> None:
    repo = lab.holding(*samples("text", "b", "{Ü'\\", "x{ü'\\", None))
    found = _TEXT.contains("{ü'\\", ignore_case=True)
    rank = when(found, 0, 1)
    expect(ids(repo.where().order_by(rank)), [1, 2, 0, 3])
    expect([*map(tuple, repo.where().group_by(rank=rank).aggregate(n=count()))], [(0, 2), (1, 2)])
    expect(repo.where(found).update(flag=True), 2)
    expect(repo.where(~found).delete(), 2)


def a_search_guards_an_upsert_or_is_unsupported(lab: Lab) -> None:
    repo, stock = lab.holding(Item(1, "Ü1"), Item(2, "u2")), col(Item.stock)
    guard = col(Item.code).startswith("ü", ignore_case=True) & (col(Item.id) > 0)
    for on, number in (("id", 5), ("code", 6)):
        offered = [Item(1, "Ü1", stock=number), Item(2, "u2", stock=number)]
        with suppress(Unsupported):
            repo.upsert(offered, on=on, only="stock", where=guard)
            expect(repo.where().values(stock), [number, 0])


def a_search_holds_in_a_check_or_is_unsupported(lab: Lab) -> None:
    for needle in ("{ü'\\", "ü" * 600):
        condition = _TEXT.startswith(needle, ignore_case=True) & _TEXT.endswith("}")
        with Lab(lab.target) as own, suppress(Unsupported):
            table = varied(Sample, checks={"only": condition})
            repo = own.repo(table, *samples("text", needle.upper() + "}", None))
            for bad in (needle, f" {needle}}}"):
                with refused(CheckViolation, constraint="only"):
                    repo.update(0, text=bad)


def a_search_takes_only_text(lab: Lab) -> None:
    repo = lab.repo(Sample)
    wrong: Any
    for search in _SEARCHES:
        for wrong in (None, col(Sample.short)):
            with refused(UsageError, "takes text"):
                search(wrong, ignore_case=True)
        for wrong in (1, b"a", "\0", "\ud800"):
            with refused(InvalidValue):
                repo.where(search(wrong, ignore_case=True)).all()
    for wrong in (col(Sample.number), col(Sample.blob), col(Sample.data)):
        with refused(InvalidValue, "takes str"):
            repo.where(wrong.endswith("a")).all()
