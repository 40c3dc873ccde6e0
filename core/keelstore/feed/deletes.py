"""Finding the rows that a delete will reach, in the tables that have a feed."""

from collections.abc import Sequence
from typing import Any

from keelstore.feed.batches import neutral_values
from keelstore.feed.log import CHANGED, DELETED
from keelstore.feed.recording import record
from keelstore.planning import cascades
from keelstore.planning.model import Model, zipped
from keelstore.runtime import writing
from keelstore.runtime.runner import Runner
from keelstore.spi import plans
from keelstore.spi.access import among
from keelstore.spi.backend import Row, Session
from keelstore.spi.tables import Column


def reaches_a_feed(model: Model) -> bool:
    """Whether deleting one of its rows may change other rows that have a feed."""
    return any(
        (child.feed and ref.on_delete != "restrict")
        or (ref.on_delete == "cascade" and child.planned(reaches_a_feed))
        for child, ref in model.referrers
    )


def delete_keys(runner: Runner, session: Session, root: Model, keys: Sequence[Any]) -> int:
    """As `writing.delete_keys`. Each row is locked before its children are read, so none joins."""
    doomed = {root: _find(session, root, root.spec.key, root.encode_keys(keys))}
    cleared: dict[Model, dict[Any, Row]] = {}
    for model in (reached := cascades.reached(root)):
        for child, ref in model.referrers if doomed.get(model) else ():
            goes_on = ref.on_delete == "cascade" and child.planned(reaches_a_feed)
            if goes_on or (child.feed and ref.on_delete != "restrict"):
                targets = _encoded(model, ref.target_columns, [*doomed[model].values()])
                found = _find(session, child, ref.columns, targets)
                (doomed if ref.on_delete == "cascade" else cleared).setdefault(child, {}).update(
                    found
                )
    if not doomed[root]:
        return 0
    # Not a row that has been added since.
    locked = root.read_values(root.spec.key, [*doomed[root].values()])
    count = writing.delete_keys(session, root, locked)
    for model, rows in cleared.items():
        changed = [key for key in rows if key not in doomed.get(model, ())]
        record(runner, model.feed, CHANGED * len(changed), changed)
    for model in reversed(reached):
        if model.feed and model in doomed:
            record(runner, model.feed, DELETED * len(doomed[model]), [*doomed[model]])
    return count


def _find(
    session: Session, model: Model, columns: tuple[Column, ...], values: list[Any]
) -> dict[Any, Row]:
    select = model.planned(_to_delete, columns)
    rows = session.select(select, (values,)) if values else []
    return dict(zip(neutral_values(model, select, model.spec.key, rows), rows, strict=True))


def _encoded(model: Model, columns: tuple[Column, ...], rows: list[Row]) -> list[Any]:
    """Some columns of the rows that `_find` gave, as a list to match. A None matches nothing."""
    select, lists = model.planned(_to_delete, model.spec.key), []
    rows = [row for row in rows if all(row[select.columns.index(c)] is not None for c in columns)]
    for column in columns:
        values, encode = neutral_values(model, select, [column], rows), model.codec(column).encode
        lists.append([*map(encode, values)] if encode else values)
    return zipped(lists)


def _to_delete(model: Model, by: tuple[Column, ...]) -> plans.Select:
    """Selects the key, and then whatever else is referred to."""
    key = model.spec.key
    referred = [column for _, ref in model.referrers for column in ref.target_columns]
    order = tuple(plans.Order(plans.Stored(column)) for column in key)
    columns = tuple(dict.fromkeys([*key, *referred]))
    return plans.Select(model.spec, columns, among(by), order, to_delete=True)
