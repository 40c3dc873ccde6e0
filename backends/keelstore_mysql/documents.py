"""MySQL's SQL for paths in documents."""

from collections.abc import Callable

from keelstore.spi import MAX_INT, Kind, Type, plans
from keelstore_sql import Compiler, documents

#: A string's content, or a number.
_TOKEN = r'"((?:[^"\\]++|\\.)*+)"|(-?[0-9][-+.0-9eE]*+)'
#: The parser rounds a number properly unless it has many digits, or an exponent.
_HARD_NUMBER = r"[0-9.]{17}|[0-9][eE][-+]?[0-9]++(?![^\]},\s])"
_NUMBERS = "('INTEGER', 'UNSIGNED INTEGER', 'DOUBLE')"


def constant(compiler: Compiler, text: str) -> str:
    return compiler.literal(text, Type(Kind.TEXT).column)


def _path(compiler: Compiler, steps: documents.Steps) -> str:
    written = [f".{documents.spell(s)}" if isinstance(s, str) else f"[{s}]" for s in steps]
    return constant(compiler, "$" + "".join(written))


def _type(item: str) -> str:
    # Its own collation would clash with the connection's.
    return f"json_type({item}) COLLATE utf8mb4_bin"


def _found(compiler: Compiler, call: plans.Call, document: str = "") -> str:
    document, steps = document or compiler.argument(call.arguments[0]), documents.steps_of(call)
    found = f"json_extract({document}, {_path(compiler, steps)})"
    # MySQL takes any other value for the first item of a list.
    lists = [
        _type(f"json_extract({document}, {_path(compiler, steps[:at])})") + " = 'ARRAY'"
        for at, step in enumerate(steps)
        if step == 0
    ]
    return f"CASE WHEN {' AND '.join(lists)} THEN {found} END" if lists else found


def _text(item: str) -> str:
    text = f"json_unquote({item})"
    is_text = f"{_type(item)} = 'STRING' AND locate(X'00', CAST({text} AS BINARY)) = 0"
    return f"CASE WHEN {is_text} THEN {text} END"


def _int(item: str) -> str:
    fits = f"{_type(item)} IN ('INTEGER', 'UNSIGNED INTEGER')"
    # Cast directly, a large unsigned one would wrap round.
    within = f"CAST(json_unquote({item}) AS DECIMAL(20)) BETWEEN -{MAX_INT} AND {MAX_INT}"
    return f"CASE WHEN {fits} THEN CASE WHEN {within} THEN CAST({item} AS SIGNED) END END"


def _bool(item: str) -> str:
    return f"CASE CAST({item} AS BINARY) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"


_READERS = {Kind.TEXT: _text, Kind.INT: _int, Kind.BOOL: _bool}


def _value_at(compiler: Compiler, call: plans.Call) -> str:
    sql = _READERS[call.column.kind](_found(compiler, call))
    return f"({compiler.dialect.typed(sql, call.column)})"


def _float_at(compiler: Compiler, call: plans.Call) -> str:
    document, item = compiler.argument(call.arguments[0]), _found(compiler, call)
    # With each number in quotes, its digits reach a cast as they were written.
    quoted = f"""regexp_replace({document}, {constant(compiler, _TOKEN)}, '"$1$2"')"""
    digits = f"json_unquote({_found(compiler, call, quoted)})"
    is_hard = f"regexp_like({document}, {constant(compiler, _HARD_NUMBER)})"
    number = f"IF({is_hard}, CAST({digits} AS DOUBLE), CAST({item} AS DOUBLE))"
    return f"CASE WHEN {_type(item)} IN {_NUMBERS} THEN {number} + 0 END"


def _has_path(compiler: Compiler, call: plans.Call) -> str:
    document = compiler.argument(call.arguments[0])
    return f"CASE WHEN {document} IS NOT NULL THEN ({_found(compiler, call)}) IS NOT NULL END"


def _includes(compiler: Compiler, call: plans.Call) -> str:
    documents.refuse_in_a_definition(compiler)
    document, items = compiler.argument(call.arguments[0]), _found(compiler, call)
    test = f"coalesce({_type('_items.item')}, 'NULL') = 'NULL'"
    for wanted in call.arguments[2:]:
        assert not isinstance(wanted, plans.Predicate)
        test = f"{_READERS[wanted.column.kind]('_items.item')} = {compiler.argument(wanted)}"
    rows = f"json_table({items}, '$[*]' COLUMNS (item JSON PATH '$')) AS _items"
    # Not EXISTS, which MySQL would turn into a join that loses the outer row.
    return (
        f"CASE WHEN {_type(items)} = 'ARRAY' THEN (SELECT count(*) FROM {rows} WHERE {test}) > 0"
        f" WHEN {document} IS NOT NULL THEN 0 END"
    )


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    **dict.fromkeys(["str_at", "int_at", "bool_at"], _value_at),
    "float_at": _float_at,
    "has_path": _has_path,
    "includes": _includes,
    "includes_null": _includes,
}


def is_exact(call: plans.Call) -> bool:
    """A float has many spellings, and neither server reads a list's items well enough to tell."""
    wanted = call.arguments[-1] if call.function == "includes" else None
    return not isinstance(wanted, plans.Param | plans.Const) or wanted.column.kind is not Kind.FLOAT
