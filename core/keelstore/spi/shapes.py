"""A table's shape: the engine-neutral JSON that a database records about it."""

from collections.abc import Mapping
from typing import Any

import attrs
import msgspec

from keelstore.spi import plans
from keelstore.spi.tables import CheckSpec, Column, IndexSpec, IndexTerm, Kind, RefSpec, TableSpec

#: The nodes that a check can hold, by their names in the stored format.
_NODES: dict[str, Any] = {
    "column": plans.Stored,
    "constant": plans.Const,
    "arithmetic": plans.Arithmetic,
    "to_float": plans.ToFloat,
    "coalesce": plans.Coalesce,
    "when": plans.When,
    "bucket": plans.Bucket,
    "compare": plans.Compare,
    "is_null": plans.IsNull,
    "contains": plans.Contains,
    "and": plans.And,
    "or": plans.Or,
}
_NODE_NAMES = {cls: name for name, cls in _NODES.items()}


def to_shape(table: TableSpec) -> dict[str, Any]:
    shape: dict[str, Any] = {
        "name": table.name,
        "label": table.label,
        "columns": [_column_shape(column) for column in table.columns],
        "primary": _index_shape(table.primary),
        "indexes": [_index_shape(index) for index in table.indexes],
        "refs": [
            {
                "name": ref.name,
                "columns": [column.name for column in ref.columns],
                "target": ref.target,
                "target_columns": [_type_shape(column) for column in ref.target_columns],
                "on_delete": ref.on_delete,
            }
            for ref in table.refs
        ],
        "checks": [
            {"name": check.name, "label": check.label, "condition": _node_shape(check.condition)}
            for check in table.checks
        ],
    }
    if table.type_checks:
        shape["type_checks"] = table.type_checks
    return msgspec.json.decode(msgspec.json.encode(shape))  # type: ignore[no-any-return]


def _column_shape(column: Column) -> dict[str, Any]:
    return attrs.asdict(
        column, filter=lambda a, value: a.name != "position" and value is not a.default
    )


def _type_shape(column: Column) -> dict[str, Any]:
    return {"name": column.name, "kind": column.kind, "scale": column.scale}


def _index_shape(index: IndexSpec) -> dict[str, Any]:
    terms = [[term.column.name, term.descending, term.prefix] for term in index.terms]
    return {"name": index.name, "terms": terms, "unique": index.unique}


def _node_shape(node: Any) -> Any:
    if isinstance(node, Column):
        return _type_shape(node)
    if isinstance(node, tuple):
        return [_node_shape(part) for part in node]
    if type(node) in _NODE_NAMES:
        return {_NODE_NAMES[type(node)]: _node_shape(msgspec.structs.astuple(node))}
    return node


def changed_tables(old: list[Any], new: list[Any]) -> list[str]:
    """The tables whose shapes differ in more than comments and the order of their parts."""

    def essence(table: dict[str, Any]) -> dict[str, Any]:
        parts = ("columns", "indexes", "refs")
        return table | {
            kind: {part["name"]: part | {"doc": None} for part in table[kind]} for kind in parts
        }

    before, after = ({table["name"]: essence(table) for table in side} for side in (old, new))
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def from_shape(shape: Mapping[str, Any]) -> TableSpec:
    columns = {c["name"]: _column(c, position) for position, c in enumerate(shape["columns"])}

    def index(part: Mapping[str, Any]) -> IndexSpec:
        terms = tuple(IndexTerm(columns[name], *rest) for name, *rest in part["terms"])
        return IndexSpec(part["name"], terms, part["unique"])

    def ref(part: Mapping[str, Any]) -> RefSpec:
        own = tuple(columns[name] for name in part["columns"])
        targets = tuple(_column({"field": c["name"], **c}, 0) for c in part["target_columns"])
        return RefSpec(part["name"], own, part["target"], targets, part["on_delete"])

    def node(part: Any) -> Any:
        match part:
            case list():
                return tuple(map(node, part))
            case {"name": name, "kind": kind}:
                return attrs.evolve(columns[name], kind=Kind(kind))
            case {"constant": [column, value]}:
                return plans.Const(node(column), _value(value, node(column).kind))
            case dict():
                ((name, arguments),) = part.items()
                return _NODES[name](*node(arguments))
        return part

    return TableSpec(
        shape["name"],
        shape["label"],
        tuple(columns.values()),
        index(shape["primary"]),
        tuple(map(index, shape["indexes"])),
        tuple(map(ref, shape["refs"])),
        tuple(CheckSpec(c["name"], c["label"], node(c["condition"])) for c in shape["checks"]),
        shape.get("type_checks", {}),
    )


def _column(shape: Mapping[str, Any], position: int) -> Column:
    kind = Kind(shape["kind"])
    typed = {
        "kind": kind,
        "choices": tuple(shape.get("choices", ())),
        "default": _value(shape.get("default"), kind),
    }
    return Column(**{**shape, **typed}, position=position)


def _value(data: Any, kind: Kind) -> Any:
    return None if data is None else msgspec.convert(data, kind.type)
