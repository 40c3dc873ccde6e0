"""Comparing declared tables with those that a database has recorded."""

from typing import Any

import attrs
import msgspec

from keelstore.spi import conditions
from keelstore.spi.tables import CheckSpec, TableSpec


def changed_tables(old: list[Any], new: list[Any]) -> list[str]:
    """The tables whose shapes differ in more than comments and the order of their parts."""

    def essence(table: dict[str, Any]) -> dict[str, Any]:
        parts = ("columns", "indexes", "refs")
        return table | {
            kind: {part["name"]: part | {"doc": None} for part in table[kind]} for kind in parts
        }

    before, after = ({table["name"]: essence(table) for table in side} for side in (old, new))
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def with_recorded_checks(table: TableSpec, recorded: TableSpec) -> TableSpec:
    """A check whose terms are only in another order keeps the order that the database has."""
    stored = {check.label: conditions.encode(check.condition) for check in recorded.checks}
    columns = {column.name: column for column in table.columns}

    def settled(check: CheckSpec) -> CheckSpec:
        declared = conditions.encode(check.condition)
        found = stored.get(check.label, declared)
        if found == declared or _sorted(found) != _sorted(declared):
            return check
        return attrs.evolve(check, condition=conditions.decode(msgspec.to_builtins(found), columns))

    return attrs.evolve(table, checks=tuple(map(settled, table.checks)))


def _sorted(data: dict[str, Any]) -> dict[str, Any]:
    """An encoded condition, with the terms of each `and` and `or` in one order."""
    inner = {key: [*map(_sorted, data[key])] for key in data.keys() & {"of", "and", "or"}}
    return data | {key: v if key == "of" else sorted(v, key=repr) for key, v in inner.items()}
