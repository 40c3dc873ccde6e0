"""Finding the references that lead from a row to its children or its parent."""

from collections.abc import Iterator
from typing import NamedTuple

from keelstore.errors import UsageError
from keelstore.planning.model import Model
from keelstore.query.terms import Relation
from keelstore.spi.tables import Column, RefSpec


class Join(NamedTuple):
    """One step to another table: its rows whose `theirs` equal this row's `own`."""

    model: Model
    own: tuple[Column, ...]
    theirs: tuple[Column, ...]
    ref: RefSpec


def joins(model: Model, relation: Relation) -> list[Join]:
    """The one way that there is, or that `via` leaves."""
    if relation.is_parent:
        ways = list(_ways_up([model], relation.entity, len(relation.via)))
    else:
        ways = [
            [Join(child, _targets(model, ref), ref.columns, ref)]
            for child, ref in model.referrers
            if child.table.entity is relation.entity
        ]
    named = [way for way in ways if _is_named(way, relation.via)]
    # `via` may go round a table's reference to itself, so the rest of the way is the shortest.
    named = [way for way in named if len(way) == len(relation.via)] or named
    if len(named) == 1:
        return named[0]
    names = model.table.entity.__name__, relation.entity.__name__
    lower, upper = names if relation.is_parent else names[::-1]
    if not ways:
        other = "children" if relation.is_parent else "parent"
        raise UsageError(
            f"No reference leads from `{lower}` to `{upper}`. Declare a `Ref` in the `Table` of "
            f"`{lower}` and open both schemas, or if it runs the other way, use `{other}`."
        )
    choices = " or ".join(sorted({f"`via={_via(way)!r}`" for way in named or ways}))
    problem = "has several references" if named else f"has no reference by {relation.via}"
    raise UsageError(
        f"`{lower}` {problem} that lead{'' if named else 's'} to `{upper}`. Pass {choices}."
    )


def _ways_up(visited: list[Model], entity: type, free_steps: int) -> Iterator[list[Join]]:
    """Only the first `free_steps` may return to a table, and one step to the table itself."""
    for target, ref in visited[-1].targets:
        step = Join(target, ref.columns, _targets(target, ref), ref)
        is_goal, may_return = target.table.entity is entity, len(visited) <= free_steps
        if is_goal:
            yield [step]
        if may_return or not (is_goal or target in visited):
            yield from ([step, *rest] for rest in _ways_up([*visited, target], entity, free_steps))


def _targets(target: Model, ref: RefSpec) -> tuple[Column, ...]:
    by_name = {column.name: column for column in target.spec.columns}
    return tuple(by_name[column.name] for column in ref.target_columns)


def _is_named(way: list[Join], via: tuple[str, ...]) -> bool:
    return len(way) >= len(via) and all(
        name in [column.field for column in step.ref.columns]
        for step, name in zip(way, via, strict=False)
    )


def _via(way: list[Join]) -> str | tuple[str, ...]:
    # The last field of a composite reference is the one least often shared with another.
    names = tuple(step.ref.columns[-1].field for step in way)
    return names if names[1:] else names[0]
