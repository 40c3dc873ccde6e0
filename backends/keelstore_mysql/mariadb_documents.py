"""MariaDB's SQL for paths in documents.

A regular expression walks the text. MariaDB's own parser gives up at 32 levels, takes any value
for a list of one, and needs a second pass to tell a value's type.
"""

from collections.abc import Callable

from keelstore.spi import MAX_INT, Kind, plans
from keelstore_mysql import literals
from keelstore_mysql.documents import constant
from keelstore_mysql.text import FLAGS, derived
from keelstore_sql import Compiler, documents
from keelstore_sql.text import escaped

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_PLAIN = r'[^"\[\]{}]++'
_PARTS = (
    rf"{FLAGS}(?(DEFINE)(?<nested>[\[{{](?:{_PLAIN}|{_STRING}|(?&nested))*+[\]}}])"
    rf'(?<item>(?:[^"\[\]{{}},]++|{_STRING}|(?&nested))++,))'
)
#: A compiled pattern holds 64 KB, and grows with each byte of a key and each item passed over.
_LONGEST_WALK = 1_500
#: In bytes. A search may take ten million steps, and takes only a few for each byte.
_SURELY_SHORT = 500_000


def _up_to(limit: str) -> str:
    """The pattern of a whole number that is at most this one."""
    lower = [
        rf"{limit[:at]}[0-{int(digit) - 1}]\d{{{len(limit) - at - 1}}}"
        for at, digit in enumerate(limit)
        if digit != "0"
    ]
    return "|".join([rf"\d{{1,{len(limit) - 1}}}", *lower, limit])


_VALUES = {
    Kind.TEXT: r'"(?:[^"\\]++|\\(?!u0000).)*+"',
    Kind.INT: rf"-?(?:{_up_to(str(MAX_INT))})(?![\d.eE])",
    Kind.FLOAT: r"[-\d][-+.\deE]*+",
    Kind.BOOL: "(?:true|false)",
}


def _step(step: str | int) -> str:
    if isinstance(step, int):
        return rf"\[(?&item){{{step}}}\s*+"
    spellings = dict.fromkeys([documents.spell(step), documents.spell(step, in_ascii=True)])
    key = rf"(?:{'|'.join(map(escaped, spellings))})\s*+:"
    return rf"\{{(?:{_PLAIN}|(?!{key}){_STRING}|(?&nested))*+{key}\s*+"


def _found(compiler: Compiler, call: plans.Call, value: str) -> str:
    """The text at the path if it fits a pattern, or else an empty text."""
    pattern = rf"{_PARTS}\A\s*+{''.join(map(_step, documents.steps_of(call)))}\K{value}"
    document = compiler.argument(call.arguments[0])
    # A search that runs out of steps only warns. So a long document is first tried with a
    # pattern that otherwise always matches, and the statement overflows if it does not.
    gave_up = f"({document} NOT REGEXP {constant(compiler, pattern + '|')})"
    sure = (
        f"IF(octet_length({document}) < {_SURELY_SHORT} OR {MAX_INT} + {gave_up}, {document}, NULL)"
    )
    return f"regexp_substr({sure}, {constant(compiler, pattern)})"


def _value_at(compiler: Compiler, call: plans.Call) -> str:
    kind = call.column.kind
    found = _found(compiler, call, _VALUES[kind])
    if kind is Kind.BOOL:
        return f"CASE {found} WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    # Unlike NULLIF, this makes NULL of an empty text without searching twice.
    value = f"json_value(concat('[', {found}, ']'), '$[0]')"
    if kind is Kind.TEXT:
        return f"({compiler.dialect.typed(value, call.column)})"
    return f"CAST({value} AS SIGNED)" if kind is Kind.INT else f"(CAST({value} AS DOUBLE) + 0)"


def _has_path(compiler: Compiler, call: plans.Call) -> str:
    return f"({_found(compiler, call, '[^]]')} <> '')"


def _as_written(text: str) -> str:
    return literals.text(documents.spell(text))


def _in_ascii(text: str) -> str:
    return literals.text(documents.spell(text, in_ascii=True))


def _includes(compiler: Compiler, call: plans.Call) -> str:
    spellings = ["'null'"]
    for wanted in call.arguments[2:]:
        assert not isinstance(wanted, plans.Predicate)
        if wanted.column.kind is Kind.TEXT:
            spellings = [derived(compiler, wanted, f) for f in (_as_written, _in_ascii)]
        else:
            value = compiler.argument(wanted)
            spellings = [
                value if wanted.column.kind is Kind.INT else f"IF({value}, 'true', 'false')"
            ]
    # Each scalar gets a line of its own, since JSON's strings hold no line breaks.
    items = _found(compiler, call, rf"\[\K(?:{_PLAIN}|{_STRING}|(?&nested))*+")
    item = constant(compiler, rf"{_PARTS}(?&nested)|({_STRING}|[^\s,]++)")
    # As text, the rest of the list would be checked for UTF-8 again at each item.
    lines = rf"regexp_replace(CAST({items} AS BINARY), {item}, '\n\\3\n')"
    tests = [rf"locate(concat('\n', {each}, '\n'), {lines}) > 0" for each in spellings]
    return f"({' OR '.join(tests)})"


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    **dict.fromkeys(["str_at", "int_at", "float_at", "bool_at"], _value_at),
    "has_path": _has_path,
    "includes": _includes,
    "includes_null": _includes,
}


def is_exact(call: plans.Call) -> bool:
    if call.function not in FUNCTIONS:
        return True
    steps = documents.steps_of(call)
    size = sum(s if isinstance(s, int) else len(documents.spell(s, in_ascii=True)) for s in steps)
    return size <= _LONGEST_WALK
