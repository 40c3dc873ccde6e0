"""What the dialects' SQL for paths in documents has in common."""

import json
from collections.abc import Callable, Sequence

from keelstore.spi import Unsupported, plans
from keelstore_sql.compiler import Compiler

Steps = Sequence[str | int]

NUL = r"\u0000"
#: Stands in for a NUL, which parsers mishandle. It is U+FFFF, in a spelling that no writer uses.
MARK = r"\uFfFf"
#: In order. Backslashes go first, so that each one left starts an escape.
RESPELLINGS = {r"\\": r"\u005c", r"\"": r"\u0022", NUL: MARK}


def steps_of(call: plans.Call) -> Steps:
    path = call.arguments[1]
    assert isinstance(path, plans.Const)
    return list(json.loads(path.value))


def could_meet_a_mark(call: plans.Call) -> bool:
    """Whether a key in the path could be confused with one that has been respelled."""
    return any("\0" in step or "\uffff" in step for step in map(str, steps_of(call)))


def spell(key: str, *, in_ascii: bool = False) -> str:
    """A key as keelstore writes it, or as the many writers do that escape all but ASCII."""
    return json.dumps(key, ensure_ascii=in_ascii)


def respelled(document: str, quote: Callable[[str], str]) -> str:
    """The SQL of a document's text with the `RESPELLINGS` made."""
    for old, new in RESPELLINGS.items():
        document = f"replace({document}, {quote(old)}, {quote(new)})"
    return document


def refuse_in_a_definition(compiler: Compiler) -> None:
    """For `includes`, which takes a subquery."""
    if compiler.defining:
        raise Unsupported(
            "This backend cannot hold `includes` in a check or an index. "
            "Store the answer in a field, or write the condition without it."
        )
