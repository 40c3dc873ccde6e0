"""PostgreSQL's SQL for searches in text."""

from collections.abc import Callable
from functools import partial

from keelstore.spi import plans
from keelstore.spi.text import fold
from keelstore_sql import Compiler, text


def _pattern(function: str, needle: str) -> str | None:
    if len(needle) > text.LONGEST_PATTERN:
        return None
    at_start, at_end = text.ANCHORS[function]
    return "^" * at_start + text.expanded(needle) + "$" * at_end


#: Made once, so that a search that is written twice has the same placeholders both times.
_PATTERNS = {function: partial(_pattern, function) for function in text.ANCHORS}


def _old_letters(needle: str) -> str:
    return "".join(text.replacements(needle))


def _new_letters(needle: str) -> str:
    return "".join(text.replacements(needle).values())


def _ignoring_case(compiler: Compiler, call: plans.Call) -> str:
    subject, needle = text.operands(compiler, call)
    derived = partial(text.derived, compiler, needle)
    old, new = derived(_old_letters), derived(_new_letters)
    slow = text.search(compiler, call, f"translate({subject}, {old}, {new})", f"({derived(fold)})")
    return f"coalesce({subject} ~ {derived(_PATTERNS[call.function])}, {slow})"


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    "endswith": text.endswith,
    **dict.fromkeys(text.ANCHORS, _ignoring_case),
}
