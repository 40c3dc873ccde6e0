"""Markers inside a document bind what is written, and not what is stored already."""

import dataclasses
import io
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Generic, NamedTuple, NotRequired, TypedDict, TypeVar

import attrs
import pytest
from annotated_types import Ge, Interval, Len, MaxLen, MultipleOf, Predicate

import keelstore
from keelstore import Digits, InvalidValue, Schema, Table, transfer
from keelstore_conformance.tables import at

T = TypeVar("T")
Short = Annotated[str, MaxLen(2)]


@attrs.frozen
class Tree:
    name: Short
    children: "list[Tree]" = attrs.Factory(list)


@attrs.frozen
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class Plain:
    name: Short


class Pair(NamedTuple):
    name: Short


class Keyed(TypedDict):
    name: NotRequired[Short]


def things(hint, default=None, version=1):
    fields = {"id": attrs.field(type=int), "x": attrs.field(type=hint | None, default=default)}
    entity = attrs.make_class("Thing", fields, slots=True, frozen=True)
    return entity, Schema("s", version=version, tables=[Table(entity, "things", key="id")])


@pytest.mark.parametrize(
    ("hint", "good", "bad", "place"),
    [
        (Tree, Tree("ab"), Tree("abc"), "x.name"),
        (Tree, Tree("a", [Tree("b")]), Tree("a", [Tree("abc")]), "x.children[0].name"),
        (list[Short | None], [None, "ab"], [None, "abc"], "x[1]"),
        (list[Short | int], [100, "ab"], ["abc"], "x[0]"),
        (dict[str, Annotated[int, Ge(0)]], {"a": 0}, {"a": -1}, "x['a']"),
        (dict[Short, int], {"ab": 0}, {"abc": 0}, "x['abc']"),
        (tuple[int, Annotated[float, Interval(gt=0, lt=1)]], (5, 0.5), (5, 1.0), "x[1]"),
        (tuple[Short, ...], ("a", "b"), ("a", "b", "abc"), "x[2]"),
        (list[frozenset[Short]], [frozenset("a")], [frozenset(["abc"])], "x[0][0]"),
        (list[Annotated[list[int], Len(1, 2)]], [[1]], [[]], "x[0]"),
        (list[Annotated[int, MultipleOf(5)]], [10], [11], "x[0]"),
        (list[Annotated[float, MultipleOf(0.1)]], [0.3], [0.35], "x[0]"),
        (list[Annotated[Decimal, MultipleOf(0.5)]], [Decimal(1)], [Decimal("1.2")], "x[0]"),
        (list[Annotated[datetime, Ge(at(0).date())]], [at(1)], [at(0).replace(year=1)], "x[0]"),
        (list[Annotated[str, Predicate(str.islower)]], ["a"], ["A"], "x[0]"),
        (list[Annotated[Decimal, Digits(3, 1)]], [Decimal("1.5")], [Decimal("1.55")], "x[0]"),
        (Box[Short], Box("ab"), Box("abc"), "x.item"),
        (list[Plain], [Plain("ab")], [Plain("abc")], "x[0].name"),
        (list[Pair], [Pair("ab")], [Pair("abc")], "x[0].name"),
        (list[Keyed], [{}, {"name": "ab"}], [{"name": "abc"}], "x[0]['name']"),
    ],
)
def test_every_write_is_held_to_a_nested_marker(hint, good, bad, place):
    entity, schema = things(hint)
    with keelstore.open("memory://", schemas=[schema]) as store:
        repo = store.repo(entity)
        repo.add(entity(1, good))
        for write in (
            lambda: repo.add(entity(2, bad)),
            lambda: repo.upsert([entity(1, bad)]),
            lambda: repo.update(1, x=bad),
            lambda: repo.update_many({1: {"x": bad}}),
            lambda: repo.where().update(x=keelstore.coalesce(keelstore.col(entity.x), bad)),
        ):
            with pytest.raises(InvalidValue) as caught:
                write()
            assert (caught.value.field, f"`Thing.{place}`" in str(caught.value)) == ("x", True)
        assert repo.where().all() == [entity(1, good)]


def test_what_was_stored_before_a_marker_still_opens_reads_and_upgrades():
    loose, schema = things(tuple[str, ...], default=("abc",))
    with keelstore.open("memory://", schemas=[schema]) as store:
        store.repo(loose).add(loose(1))
        for hint, version in ((tuple[Short, ...], 1), (tuple[Short | None, ...], 2)):
            strict, schema = things(hint, default=("abc",), version=version)
            repo = store.with_schemas(schema, migrate=True).repo(strict)
            assert repo.get(1) == strict(1, ("abc",))
            transfer.export(store.with_schemas(schema), strict, file := io.BytesIO())
            assert file.getvalue() == b'{"id":1,"x":["abc"]}\n'
