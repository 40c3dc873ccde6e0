"""SQLite's SQL for paths in documents."""

from collections.abc import Callable
from functools import partial

from keelstore.spi import MAX_INT, Kind, plans
from keelstore_sql import Compiler, documents, quote_text

#: From the SQL of a document and of a path in it, to that of a result.
Reader = Callable[[str, str], str]

_OVERFLOW = f"abs(-{MAX_INT} - 1)"


def _text(document: str, path: str) -> str:
    return f"CASE json_type({document}, {path}) WHEN 'text' THEN {document} ->> {path} END"


def _unmarked_text(document: str, path: str) -> str:
    marked = f"instr({document} -> {path}, '{documents.MARK}')"
    return f"CASE {marked} WHEN 0 THEN {_text(document, path)} END"


def _int(document: str, path: str) -> str:
    # One that is too long comes as a float.
    low, high = -MAX_INT - 1, f"{MAX_INT + 1}.0"
    within = f"nullif(nullif(min(max({document} ->> {path}, {low}), {high}), {low}), {high})"
    return f"CASE json_type({document}, {path}) WHEN 'integer' THEN {within} END"


def _float(document: str, path: str) -> str:
    value, digits = f"({document} ->> {path})", f"ltrim({document} -> {path}, '-')"
    # SQLite reads only the first digits of a long integer. If the rest could change how it
    # rounds, the statement fails.
    above = f"CAST((substr({digits}, 1, 18) + 1) || 'e' || (length({digits}) - 18) AS REAL)"
    is_sure = f"length({digits}) < 20 OR abs({value}) = {above}"
    return (
        f"CASE json_type({document}, {path}) WHEN 'real' THEN {value} + 0.0 WHEN 'integer' "
        f"THEN CASE WHEN {is_sure} THEN {value} + 0.0 ELSE {_OVERFLOW} END END"
    )


def _float_in_python(document: str, path: str) -> str:
    number = f"keelstore_number({document} -> {path})"
    return f"CASE WHEN json_type({document}, {path}) IN ('real', 'integer') THEN {number} END"


def number(text: str) -> float:
    return float(text) + 0.0


def _bool(document: str, path: str) -> str:
    return f"CASE json_type({document}, {path}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"


def _has_path(document: str, path: str) -> str:
    return f"CASE WHEN {document} IS NOT NULL THEN json_type({document}, {path}) IS NOT NULL END"


def _path(document: str, steps: documents.Steps, respellings: dict[str, str]) -> str:
    def written(in_ascii: bool) -> str:
        path = "".join(
            f".{documents.spell(step, in_ascii=in_ascii)}" if isinstance(step, str) else f"[{step}]"
            for step in steps
        )
        for old, new in respellings.items():
            path = path.replace(old, new)
        return quote_text(f"${path}")

    # Older versions compare keys as they are spelled.
    ours, other = written(False), written(True)
    return ours if ours == other else f"iif(json_type({document}, {ours}) IS NULL, {other}, {ours})"


def _read(quick: Reader, careful: Reader, compiler: Compiler, call: plans.Call) -> str:
    """Keys and texts would end at a NUL, and in older versions a path's key ends at any quote."""
    document, steps = f"({compiler.argument(call.arguments[0])})", documents.steps_of(call)
    safe = documents.respelled(document, quote_text)
    slow = careful(safe, _path(safe, steps, documents.RESPELLINGS))
    if any('"' in str(step) for step in steps):
        return slow
    usual = quick(document, _path(document, steps, {}))
    return f"CASE WHEN {document} GLOB '*{documents.NUL}*' THEN {slow} ELSE {usual} END"


_READERS: dict[Kind, Reader] = {
    Kind.TEXT: _text,
    Kind.INT: _int,
    Kind.FLOAT: _float,
    Kind.BOOL: _bool,
}


def _readers(compiler: Compiler) -> tuple[dict[Kind, Reader], dict[Kind, Reader]]:
    """The quick ones, and the careful ones."""
    # A definition cannot call Python, since other programs must be able to write the file.
    is_native = compiler.defining or getattr(compiler.dialect, "reads_floats_exactly", False)
    quick = _READERS if is_native else _READERS | {Kind.FLOAT: _float_in_python}
    return quick, quick | {Kind.TEXT: _unmarked_text}


def _value_at(compiler: Compiler, call: plans.Call) -> str:
    quick, careful = (readers[call.type.kind] for readers in _readers(compiler))
    return _read(quick, careful, compiler, call)


def _includes(compiler: Compiler, call: plans.Call) -> str:
    documents.refuse_in_a_definition(compiler)

    def search(readers: dict[Kind, Reader], document: str, path: str) -> str:
        test = "_item.type = 'null'"
        for wanted in call.arguments[2:]:
            assert not isinstance(wanted, plans.Predicate)
            kind, value = wanted.column.kind, compiler.argument(wanted)
            item = readers[kind](document, f"({path} || '[' || _item.key || ']')")
            # Finding an item by its position is slow, so that waits for a likely one.
            is_near = f"abs(_item.atom - {value}) <= abs({value}) / 1e15"
            likely = is_near if kind is Kind.FLOAT else f"_item.atom = {value}"
            test = f"CASE WHEN {likely} THEN {item} = {value} END"
        # A table may hide the function, but not in `temp`.
        found = f"EXISTS (SELECT 1 FROM temp.json_each({document}, {path}) AS _item WHERE {test})"
        return (
            f"CASE WHEN json_type({document}, {path}) = 'array' THEN {found} "
            f"WHEN {document} IS NOT NULL THEN 0 END"
        )

    quick, careful = (partial(search, readers) for readers in _readers(compiler))
    return _read(quick, careful, compiler, call)


FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {
    **{f"{kind.type.__name__}_at": _value_at for kind in _READERS},
    "has_path": partial(_read, _has_path, _has_path),
    "includes": _includes,
    "includes_null": _includes,
}


def is_exact(call: plans.Call) -> bool:
    return call.function not in FUNCTIONS or not documents.could_meet_a_mark(call)
