"""The rules about None, applied once so that no backend needs to know them."""

from typing import Any

from keelstore.spi import plans
from keelstore.spi.functions import FUNCTIONS, Lazy
from keelstore.spi.plans import FALSE, TRUE, Predicate, Value

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


def all_of(*parts: Predicate) -> Predicate:
    flat = [p for part in parts for p in (part.parts if isinstance(part, plans.And) else [part])]
    return FALSE if FALSE in flat else flat[0] if len(flat) == 1 else plans.And(tuple(flat))


def any_of(*parts: Predicate) -> Predicate:
    flat = [p for part in parts for p in (part.parts if isinstance(part, plans.Or) else [part])]
    return TRUE if TRUE in flat else flat[0] if len(flat) == 1 else plans.Or(tuple(flat))


def is_none(value: Value, negated: bool = False) -> Predicate:
    if value.type.nullable and not isinstance(value, plans.Const):
        return plans.IsNull(value, negated)
    return TRUE if value.type.nullable != negated else FALSE


def with_none(test: Predicate, *operands: Value, holds: bool, spelled_out: bool) -> Predicate:
    """`test`, made to give `holds` when an operand is None.

    A filter can leave a false outcome to SQL's "unknown". A check cannot, since unknown passes.
    """
    if holds:
        return any_of(*map(is_none, operands), test)
    present = [is_none(operand, negated=True) for operand in operands]
    return all_of(*present, test) if spelled_out or FALSE in present else test


def compare(symbol: Any, left: Value, right: Value, *, negated: bool, in_check: bool) -> Predicate:
    if negated:
        symbol = _OPPOSITES[symbol]
    test = plans.Compare(symbol, left, right)
    if symbol not in ("==", "!="):
        return with_none(test, left, right, holds=negated or in_check, spelled_out=in_check)
    both_present = with_none(test, left, right, holds=False, spelled_out=in_check)
    if symbol == "==":
        return any_of(both_present, all_of(is_none(left), is_none(right)))
    return any_of(
        both_present,
        all_of(is_none(left), is_none(right, negated=True)),
        all_of(is_none(left, negated=True), is_none(right)),
    )


def among(value: Value, source: plans.Param | plans.Select, negated: bool) -> Predicate:
    """`in_`, where None equals None as it does for `==`."""
    none_matches: Predicate = TRUE if negated else FALSE
    if isinstance(source, plans.Select) and source.columns[0].nullable:
        none_matches = plans.HasNull(source, negated)
    return any_of(plans.In((value,), source, negated), all_of(is_none(value), none_matches))


def through_parents(where: Predicate) -> Predicate:
    """The same, with tests of a parent's field put so that an engine can start from the parents."""
    if isinstance(where, plans.And | plans.Or):
        return type(where)(tuple(map(through_parents, where.parts)))
    nodes = list(plans.walk(where))
    reads = {node for node in nodes if isinstance(node, plans.Stored) or plans.inner_plan(node)}
    match list(reads):
        case [plans.Subquery(plans.Select() as parent) as value] if not any(
            map(_takes_none, nodes)
        ):
            links = plans.links(parent.where)
            test = through_parents(plans.substituted(where, value, parent.values[0]))
            parents = plans.Select(parent.table, tuple(k.left.column for k in links), test)
            return plans.In(tuple(plans.Stored(k.right.column) for k in links), parents)
    return where


def _takes_none(node: object) -> bool:
    """Whether it may lead to a match for a row that has no parent."""
    if isinstance(node, plans.Call):
        return isinstance(FUNCTIONS[node.function].meaning, Lazy)
    return isinstance(node, plans.IsNull) and not node.negated
