"""Queries written as text, as on a command line."""

import operator
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import tzinfo
from typing import Any

from keelstore import Col, Condition, Query, Store, Table
from keelstore.transfer.ages import parse_age
from keelstore.transfer.cells import from_cell
from keelstore.transfer.errors import TransferError
from keelstore.transfer.reading import Context, Medium, Reading
from keelstore.transfer.tables import Names, column_of, find_table
from keelstore.transfer.values import Converter

_TESTS: dict[str, Callable[[Any, Any], Condition]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "^=": Col.startswith,
    "*=": Col.contains,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_FILTER = re.compile(rf"([\w ]+?)( )?({'|'.join(map(re.escape, _TESTS))})\2?(.*)", re.DOTALL)


def select(
    store: Store,
    table: str | type[Any],
    *,
    where: Iterable[str] = (),
    since: str | None = None,
    until: str | None = None,
    time_field: str | None = None,
    order_by: Iterable[str] = (),
    limit: int | None = None,
    timezone: tzinfo | None = None,
) -> Query[Any]:
    """The query for filters such as `status=failure`, and an order such as `-started_at`.

    `since`, which is inclusive, and `until`, which is not, take an age such as `2d` or a time.
    """
    found = find_table(store.schemas, table)
    names, context = Names(found), Context(Reading(timezone=timezone), Medium.FILTER, set())

    def value_of(field: str, text: str) -> Any:
        if found.fields[field].column.kind == "datetime" and (age := parse_age(text)) is not None:
            # One that reaches back past the year 1 is refused below, as no time.
            with suppress(OverflowError):
                return store.now() - age
        return Converter(found, field, context).one(text)

    query = store.repo(found.entity).where()
    for text in where:
        if not (parts := _FILTER.fullmatch(text)):
            raise TransferError(
                f"`{text}` is not a filter. Write a field, one of {' '.join(_TESTS)}, and a value."
            )
        field, cell = names[parts[1]], from_cell(parts[4]) if parts[4] else None
        if cell is None and _TESTS[parts[3]] not in (operator.eq, operator.ne):
            raise TransferError(f"`{text}` needs a value.")
        if parts[3] in ("^=", "*=") and found.fields[field].hint is not str:
            raise TransferError(f"`{parts[3]}` works on text, and `{field}` is not text.")
        value = None if cell is None else value_of(field, cell)
        query = query.where(_TESTS[parts[3]](column_of(found, field), value))
    for test, bound in ((operator.ge, since), (operator.lt, until)):
        if bound is not None:
            field = names[time_field] if time_field else main_time(found)
            query = query.where(test(column_of(found, field), value_of(field, bound)))
    order = [(column_of(found, names[term.lstrip("-")]), term.startswith("-")) for term in order_by]
    query = query.order_by(*(column.desc() if descends else column for column, descends in order))
    return query if limit is None else query.limit(limit)


def main_time(table: Table) -> str:
    """The first time that the key or an index has, or else the first time."""
    indexed = [name for index in table.indexes for name in index.fields]
    for name in (*table.key, *indexed, *table.fields):
        if table.fields[name].column.kind == "datetime":
            return name
    raise TransferError(f"`{table.name}` has no time to filter by. Use `--where`.")
