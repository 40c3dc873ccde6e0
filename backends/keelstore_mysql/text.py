"""MySQL's and MariaDB's SQL for searches in text."""

from collections.abc import Callable
from functools import partial

from keelstore.spi import plans
from keelstore.spi.text import fold
from keelstore_mysql import literals
from keelstore_sql import Compiler, text

#: Undoes whatever MariaDB's `default_regex_flags` has set.
FLAGS = "(?-imxU)"


def derived(compiler: Compiler, needle: plans.Value, write: Callable[[str], str]) -> str:
    """SQL that is written from a needle. A parameter is SQL too, so any part can stand for one."""
    if isinstance(needle, plans.Param):
        number = compiler.number(needle.index, lambda sql: write(literals.text_of(sql)))
        return compiler.dialect.placeholder(number, needle.column)
    assert isinstance(needle, plans.Const)
    sql = write(needle.value)
    return sql if compiler.defining else compiler.dialect.in_a_query(sql)


def is_written_from_a_value(where: plans.Predicate) -> bool:
    """Whether a condition may need `derived`, which cannot take a parameter from a table."""
    calls = [node for node in plans.walk((where,)) if isinstance(node, plans.Call)]
    return any(call.function in (*text.ANCHORS, "includes") for call in calls)


def _bytes(value: str) -> str:
    return f"X'{value.encode().hex()}'" if value else "_binary''"


def _by_replacing(compiler: Compiler, call: plans.Call, shortest: int = 0) -> str:
    """In bytes, which is quickest. MySQL's regular expressions would time out on a long text."""
    subject, needle = text.operands(compiler, call)

    def steps(given: str) -> list[str]:
        pairs = text.replacements(given) if len(given) >= shortest else {}
        return [f", {_bytes(old)}, {_bytes(new)})" for old, new in pairs.items()]

    opening = derived(compiler, needle, lambda given: "replace(" * len(steps(given)))
    closing = derived(compiler, needle, lambda given: "".join(steps(given)))
    folded = f"{opening}CAST(CONVERT({subject} USING utf8mb4) AS BINARY){closing}"
    part = derived(compiler, needle, lambda given: _bytes(fold(given)))
    return text.search(compiler, call, folded, part)


def _pattern(function: str, needle: str) -> str:
    if len(needle) > text.LONGEST_PATTERN:
        return "NULL"
    at_start, at_end = text.ANCHORS[function]
    pattern = FLAGS + r"\A" * at_start + text.expanded(needle) + r"\z" * at_end
    return literals.text(pattern)


def _by_pattern(compiler: Compiler, call: plans.Call) -> str:
    subject, needle = text.operands(compiler, call)
    pattern = derived(compiler, needle, partial(_pattern, call.function))
    slow = _by_replacing(compiler, call, shortest=text.LONGEST_PATTERN + 1)
    return f"coalesce({subject} REGEXP {pattern}, {slow})"


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    "endswith": text.endswith,
    **dict.fromkeys(text.ANCHORS, _by_replacing),
}
MARIADB_FUNCTIONS = dict.fromkeys(text.ANCHORS, _by_pattern)
