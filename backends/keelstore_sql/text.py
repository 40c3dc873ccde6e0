"""What the dialects' SQL for searches in text has in common.

No two engines fold case alike, so none is asked to. A needle becomes a pattern that lists each
letter's forms. For one that no pattern can hold, the text's letters are replaced instead.
"""

import re
from collections.abc import Callable

from keelstore.spi import plans
from keelstore.spi.text import forms_of
from keelstore_sql.compiler import Compiler

#: Each search that ignores case, and whether it is tied to the text's start and to its end.
ANCHORS = {
    "icontains": (False, False),
    "istartswith": (True, False),
    "iendswith": (False, True),
    "iequals": (True, True),
}
#: In letters of the needle. Every engine can compile a pattern for this many.
LONGEST_PATTERN = 500


def operands(compiler: Compiler, call: plans.Call) -> tuple[str, plans.Param | plans.Const]:
    """The SQL of the text, and the needle."""
    subject, needle = call.arguments
    assert isinstance(needle, plans.Param | plans.Const)
    return f"({compiler.argument(subject)})", needle


def derived(
    compiler: Compiler, needle: plans.Param | plans.Const, derive: Callable[[str], str | None]
) -> str:
    """The SQL of a text that is made from the needle."""
    if isinstance(needle, plans.Const):
        return compiler.value(plans.Const(needle.column, derive(needle.value)))
    return compiler.dialect.placeholder(compiler.number(needle.index, derive), needle.column)


def escaped(text: str) -> str:
    """A text as a regular expression."""
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


def expanded(needle: str, escape: Callable[[str], str] = escaped) -> str:
    """A needle as a pattern, with a class for each letter that has several forms."""
    return "".join(f"[{forms}]" if forms[1:] else escape(forms) for forms in map(forms_of, needle))


def replacements(needle: str) -> dict[str, str]:
    """What folds a text as far as the needle can tell."""
    return {form: forms[0] for forms in map(forms_of, needle) for form in forms[1:]}


def search(compiler: Compiler, call: plans.Call, text: str, needle: str) -> str:
    """The search with case, from the SQL of its two sides."""
    dialect, column = compiler.dialect, operands(compiler, call)[1].column
    whole, part = dialect.length(text, column), dialect.length(needle, column)
    match call.function:
        case "icontains":
            return f"({dialect.position(text, needle)} > 0)"
        case "istartswith":
            text = f"substr({text}, 1, {part})"
        case "endswith" | "iendswith":
            text = f"substr({text}, {whole} - {part} + 1)"
    return f"({text} = {needle})"


def endswith(compiler: Compiler, call: plans.Call) -> str:
    text, needle = operands(compiler, call)
    return search(compiler, call, text, f"({compiler.argument(needle)})")
