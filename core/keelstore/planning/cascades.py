"""Plans for the cascades that engines cannot be left to do."""

from graphlib import TopologicalSorter

from keelstore.planning.model import Model
from keelstore.query import logic
from keelstore.spi import plans
from keelstore.spi.tables import RefSpec


def reached(root: Model) -> list[Model]:
    """The tables that lose rows when the root does, parents first."""
    parents: dict[Model, list[Model]] = {root: []}
    queue = [root]
    for model in queue:
        for child, ref in model.referrers:
            if ref.on_delete == "cascade":
                queue += [] if child in parents else [child]
                parents.setdefault(child, []).append(model)
    return list(TopologicalSorter(parents).static_order())


def needs_steps(root: Model) -> bool:
    """Whether the engine's own cascade would not do.

    Where doomed rows refer to each other, each engine meets them in its own order. And no
    engine updates a `touch` field when it clears a reference.
    """
    if not _engine_cascades(root):
        return any(ref.on_delete != "restrict" or child is root for child, ref in root.referrers)
    losing = reached(root)
    return any(
        ref.on_delete != "cascade" and (child in losing or _is_touched(child, ref))
        for model in losing
        for child, ref in model.referrers
    )


def _engine_cascades(model: Model) -> bool:
    return getattr(model.backend, "cascades", True)


def _is_touched(child: Model, ref: RefSpec) -> bool:
    return ref.on_delete == "set_null" and child.table.touch is not None


def steps(root: Model) -> tuple[list[plans.Update], list[plans.Delete]]:
    """Plans that clear references, then delete children first. They take keys and the time."""
    doomed: dict[Model, plans.Predicate] = {root: root.key_among(0)}
    clears = []
    if not root.planned(needs_steps):
        return [], [plans.Delete(root.spec, doomed[root])]
    losing = reached(root)
    for model in losing:
        for child, ref in model.referrers:
            targets = plans.Select(model.spec, ref.target_columns, doomed[model])
            referring = plans.In(tuple(map(plans.Stored, ref.columns)), targets)
            cleared = tuple(plans.Change(c, plans.Const(c, None)) for c in ref.columns)
            if ref.on_delete == "cascade":
                doomed[child] = logic.any_of(doomed.get(child, plans.FALSE), referring)
            elif _is_touched(child, ref):
                touch = child.fields[child.table.touch or ""].column
                touched = plans.Change(touch, plans.Param(touch, 1))
                clears.append(plans.Update(child.spec, (*cleared, touched), referring))
            elif child is model or (ref.on_delete == "set_null" and not _engine_cascades(root)):
                where = doomed[model] if ref.on_delete == "restrict" else referring
                clears.append(plans.Update(child.spec, cleared, where))
    return clears, [plans.Delete(model.spec, doomed[model]) for model in reversed(losing)]
