"""PostgreSQL's SQL for paths in documents.

Each mention of a document parses it again, so a value is read in a way that mentions it once.
"""

from collections.abc import Callable
from functools import partial

from keelstore.spi import MAX_INT, Kind, plans
from keelstore_postgres.literals import text
from keelstore_sql import Compiler, documents


def _between(sql: str, low: str, high: str) -> str:
    """A value if it lies strictly between two others, or else NULL."""
    return f"nullif(nullif(least(greatest({sql}, {low}), {high}), {low}), {high})"


def _text(item: str) -> str:
    # Of all JSON, only a string sorts before `#`, and only a number between that and `:`.
    string = f"""nullif(least({item}::text COLLATE "C", '#'), '#')"""
    return f"""({string}::json #>> '{{}}') COLLATE "C\""""


def _float(item: str) -> str:
    number = _between(f'{item}::text COLLATE "C"', "'#'", "':'")
    return f"({number}::double precision + 0)"


def _int(item: str) -> str:
    digits = f"""substring({item}::text COLLATE "C", '^-?[0-9]+$')"""
    return _between(f"{digits}::numeric", str(-MAX_INT - 1), str(MAX_INT + 1)) + "::bigint"


def _bool(item: str) -> str:
    return f"CASE {item}::text WHEN 'true' THEN true WHEN 'false' THEN false END"


def _unmarked_text(item: str) -> str:
    return f"CASE strpos({item}::text, {text(documents.MARK)}) WHEN 0 THEN {_text(item)} END"


_READERS = {Kind.TEXT: _text, Kind.INT: _int, Kind.FLOAT: _float, Kind.BOOL: _bool}


def _has_nul(document: str) -> str:
    return f"strpos({document}::text, {text(documents.NUL)}) > 0"


def _without_nul(document: str) -> str:
    # One NUL anywhere would make each operator fail.
    return documents.respelled(f"{document}::text", text) + "::json"


def _walk(document: str, call: plans.Call) -> str:
    # Not `#>`, which takes the key "0" for the position 0.
    steps = [text(step) if isinstance(step, str) else step for step in documents.steps_of(call)]
    if not steps:
        return rf"(btrim({document}::text, E' \t\r\n')::json)"
    return f"({document}{''.join(f' -> {step}' for step in steps)})"


def _document(compiler: Compiler, call: plans.Call) -> str:
    return f"({compiler.argument(call.arguments[0])})"


def _found(document: str, call: plans.Call) -> str:
    safe = f"CASE WHEN {_has_nul(document)} THEN {_without_nul(document)} ELSE {document} END"
    return _walk(safe, call)


def _value_at(kind: Kind, compiler: Compiler, call: plans.Call) -> str:
    return f"({_READERS[kind](_found(_document(compiler, call), call))})"


def _str_at(compiler: Compiler, call: plans.Call) -> str:
    document = _document(compiler, call)
    careful, quick = (
        _unmarked_text(_walk(_without_nul(document), call)),
        _text(_walk(document, call)),
    )
    return f"CASE WHEN {_has_nul(document)} THEN {careful} ELSE {quick} END"


def _has_path(compiler: Compiler, call: plans.Call) -> str:
    document = _document(compiler, call)
    return f"CASE WHEN {document} IS NOT NULL THEN {_found(document, call)} IS NOT NULL END"


def _includes(compiler: Compiler, call: plans.Call) -> str:
    documents.refuse_in_a_definition(compiler)
    document, test = _document(compiler, call), "json_typeof(_item) = 'null'"
    for wanted in call.arguments[2:]:
        assert not isinstance(wanted, plans.Predicate)
        read = (_READERS | {Kind.TEXT: _unmarked_text})[wanted.column.kind]
        test = f"{read('_item')} = {compiler.argument(wanted)}"
    items = _between(f'{_found(document, call)}::text COLLATE "C"', "'['", "'f'")
    rows = f"json_array_elements({items}::json) AS _items(_item)"
    return f"CASE WHEN {document} IS NOT NULL THEN EXISTS (SELECT FROM {rows} WHERE {test}) END"


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    "str_at": _str_at,
    "int_at": partial(_value_at, Kind.INT),
    "float_at": partial(_value_at, Kind.FLOAT),
    "bool_at": partial(_value_at, Kind.BOOL),
    "has_path": _has_path,
    "includes": _includes,
    "includes_null": _includes,
}


def is_exact(call: plans.Call) -> bool:
    return call.function not in FUNCTIONS or not documents.could_meet_a_mark(call)
