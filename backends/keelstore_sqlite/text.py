"""SQLite's SQL for searches in text."""

import re
from collections.abc import Callable
from functools import partial

from keelstore.spi import plans
from keelstore.spi.text import fold, forms_of
from keelstore_sql import Compiler, text


def _fits_a_pattern(needle: str) -> bool:
    # GLOB takes these three for one another.
    return len(needle) <= text.LONGEST_PATTERN and not re.search("[\ufffd-\uffff]", needle)


def _anchored(function: str, pattern: str, anything: str) -> str:
    at_start, at_end = text.ANCHORS[function]
    return anything * (not at_start) + pattern + anything * (not at_end)


def _glob(function: str, needle: str) -> str | None:
    if not _fits_a_pattern(needle):
        return None
    pattern = text.expanded(needle, lambda letter: f"[{letter}]" if letter in "*?[" else letter)
    return _anchored(function, pattern, "*")


def _like(function: str, needle: str) -> str:
    """A pattern that lets through all that match, and some that do not."""
    if not _fits_a_pattern(needle):
        return "%"
    letters = [
        forms[0] if forms != "%" and (forms.isascii() or not forms[1:]) else "_"
        for forms in map(forms_of, needle)
    ]
    return _anchored(function, "".join(letters), "%")


def _ignoring_case(compiler: Compiler, call: plans.Call) -> str:
    subject, needle = text.operands(compiler, call)
    derived = partial(text.derived, compiler, needle)
    test = f"{subject} GLOB {derived(partial(_glob, call.function))}"
    if isinstance(needle, plans.Const):
        return f"({test})"
    slow = text.search(compiler, call, f"keelstore_fold({subject})", derived(fold))
    # LIKE is three times as quick, but a host's connection may have made it heed case.
    is_ruled_out = f"{subject} NOT LIKE {derived(partial(_like, call.function))} AND 'a' LIKE 'A'"
    return f"CASE WHEN {is_ruled_out} THEN 0 ELSE coalesce({test}, {slow}) END"


def fold_unless_null(value: str | None) -> str | None:
    return value and fold(value)


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    "endswith": text.endswith,
    **dict.fromkeys(text.ANCHORS, _ignoring_case),
}


def is_exact(call: plans.Call) -> bool:
    """A constant may be in a check, which other programs must run without keelstore's functions."""
    needle = call.arguments[1] if call.function in text.ANCHORS else None
    return not isinstance(needle, plans.Const) or _fits_a_pattern(needle.value)
