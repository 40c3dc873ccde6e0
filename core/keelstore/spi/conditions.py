"""A check's condition as stored JSON. The names here are the format's, not the plan classes'."""

from collections.abc import Mapping
from typing import Any

import msgspec

from keelstore.spi import plans
from keelstore.spi.tables import Column, Kind, Type


def encode(node: plans.Value | plans.Predicate) -> dict[str, Any]:
    match node:
        case plans.Stored():
            return {"column": node.column.name}
        case plans.Const():
            return {"constant": node.value, "type": _type(node)}
        case plans.Call():
            return {"call": node.function, "type": _type(node), "of": _each(*node.arguments)}
        case plans.Compare():
            return {"test": node.operator, "of": _each(node.left, node.right)}
        case plans.IsNull():
            return {"test": "is_null", "negated": node.negated, "of": _each(node.value)}
        case plans.Contains():
            operands = _each(node.value, node.needle)
            return {"test": "contains", "negated": node.negated, "of": operands}
        case plans.And() | plans.Or():
            return {"and" if isinstance(node, plans.And) else "or": _each(*node.parts)}
    raise plans.unknown(node)


def _each(*nodes: plans.Value | plans.Predicate) -> list[dict[str, Any]]:
    return [encode(node) for node in nodes]


def _type(node: plans.Value) -> dict[str, Any]:
    return {"kind": node.type.kind, "scale": node.type.scale}


def decode(data: Mapping[str, Any], columns: Mapping[str, Column]) -> Any:
    """`columns` has the table's, by name."""
    parts = [decode(part, columns) for key in ("of", "and", "or") for part in data.get(key, ())]
    match data:
        case {"column": name}:
            return plans.Stored(columns[name])
        case {"constant": value, "type": {"kind": kind, "scale": scale}}:
            return plans.Const(Type(Kind(kind), scale).column, decode_value(value, Kind(kind)))
        case {"call": function, "type": {"kind": kind, "scale": scale}}:
            return plans.call(function, parts, Type(Kind(kind), scale))
        case {"test": "==" | "!=" | "<" | "<=" | ">" | ">=" as operator}:
            return plans.Compare(operator=operator, left=parts[0], right=parts[1])
        case {"test": "is_null", "negated": negated}:
            return plans.IsNull(value=parts[0], negated=negated)
        case {"test": "contains", "negated": negated}:
            return plans.Contains(value=parts[0], needle=parts[1], negated=negated)
        case {"and": _} | {"or": _}:
            return (plans.And if "and" in data else plans.Or)(parts=tuple(parts))
    raise plans.unknown(data)


def decode_value(data: Any, kind: Kind) -> Any:
    return None if data is None else msgspec.convert(data, kind.type)


def from_format_1(data: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 gave each node's parts in a list, and a value's type as that of some column."""

    def each(*nodes: Any) -> list[dict[str, Any]]:
        return [from_format_1(node) for node in nodes]

    def type_of(column: Mapping[str, Any]) -> dict[str, Any]:
        return {"kind": column["kind"], "scale": column["scale"]}

    def call(function: str, column: Mapping[str, Any], *arguments: Any) -> dict[str, Any]:
        return {"call": function, "type": type_of(column), "of": each(*arguments)}

    ((name, parts),) = data.items()
    match name, parts:
        case "column", [column]:
            return {"column": column["name"]}
        case "constant", [column, value]:
            return {"constant": value, "type": type_of(column)}
        case ("arithmetic", [column, function, *operands]) | (
            "bucket",
            [column, *operands, function],
        ):
            return call(function, column, *operands)
        case ("coalesce", [column, [*operands]]) | ("when" | "to_float", [column, *operands]):
            return call(name.removeprefix("to_"), column, *operands)
        case "compare", [operator, *operands]:
            return {"test": operator, "of": each(*operands)}
        case "is_null" | "contains", [*operands, negated]:
            return {"test": name, "negated": negated, "of": each(*operands)}
        case "and" | "or", [terms]:
            return {name: each(*terms)}
    raise plans.unknown(data)
