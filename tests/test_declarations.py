"""A schema that some engine could not hold is refused when it is declared."""

import enum
import inspect
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NewType

import attrs
import pytest
from annotated_types import Ge, MaxLen, MinLen

import keelstore
from keelstore import AUTO, Digits, Index, InvalidValue, Ref, Schema, SchemaError, Table, col


def entity(hint=int, default=attrs.NOTHING, name="Thing", **more):
    fields = {"id": attrs.field(type=int), "x": attrs.field(type=hint, default=default)}
    fields |= {field: attrs.field(type=type_) for field, type_ in more.items()}
    return attrs.make_class(name, fields, slots=True, frozen=True, kw_only=True)


def schema(*tables):
    return Schema("s", version=1, tables=tables)


@pytest.mark.parametrize(
    ("hint", "default", "message"),
    [
        (set[int], attrs.NOTHING, "cannot be stored"),
        (Any, attrs.NOTHING, "`Json`"),
        (int | str, attrs.NOTHING, "cannot be stored"),
        (enum.Flag("Bits", "A B"), attrs.NOTHING, "cannot be stored"),
        (Literal["a", 1], attrs.NOTHING, "all `str` or all `int`"),
        (Decimal, attrs.NOTHING, "Digits"),
        (Annotated[Decimal, Digits(19, 2)], attrs.NOTHING, "18 digits"),
        (Annotated[int, MaxLen(3)], attrs.NOTHING, "MaxLen"),
        (Annotated[str, MinLen(1)], attrs.NOTHING, "not enforced"),
        (Annotated[int, Ge("a")], attrs.NOTHING, "takes int"),
        (Annotated[str, MaxLen(1)], "ab", "default"),
        (int, None, "default"),
        (int, AUTO, "that is the key"),
        (str, AUTO, "needs a `datetime`"),
    ],
)
def test_a_bad_field_is_named_with_its_fix(hint, default, message):
    with pytest.raises(SchemaError, match=message) as caught:
        Table(entity(hint, default), "things", key="id")
    assert "Thing.x" in str(caught.value)


@pytest.mark.parametrize(
    ("hint", "options", "message"),
    [
        (int, {"key": "idd"}, "Did you mean `id`"),
        (int, {"key": ()}, "1 to 16"),
        (int | None, {"key": "x"}, "cannot be None"),
        (Annotated[str, MaxLen(641)], {"key": "x"}, "640"),
        (Annotated[str, MaxLen(641)], {"indexes": [Index("x", unique=True)]}, "640"),
        (dict, {"indexes": [Index("x")]}, "document"),
        (int, {"indexes": [Index("id", unique=True)]}, "unique twice"),
        (int, {"indexes": ["x"]}, "takes `Index`"),
        (int, {"indexes": [Index("x"), Index("x")]}, "used twice"),
        (int, {"indexes": [Index("x", name="things")]}, "used twice"),
        (int, {"touch": "x"}, "`touch`"),
        (int, {"columns": {"x": "id"}}, "shares the column"),
        (int, {"columns": {"x": "xmin"}}, "for itself"),
        (int, {"columns": {"x": 'a"; DROP'}}, "lower-case"),
        (int, {"columns": {"x": "x" * 64}}, "at most 63"),
        (int, {"checks": {"bad": True}}, "Expected a condition"),
    ],
)
def test_a_bad_table_is_refused(hint, options, message):
    with pytest.raises(SchemaError, match=message):
        schema(Table(entity(hint), "things", **{"key": "id", **options}))


def test_an_entity_is_a_slotted_attrs_class():
    for cls in (dict, attrs.make_class("Loose", ["id"])):
        with pytest.raises(SchemaError, match=r"attrs\.frozen"):
            Table(cls, "things", key="id")


@pytest.mark.parametrize(("count", "hint"), [(191, str), (64, Annotated[str, MaxLen(255)])])
def test_a_row_too_wide_for_mysql_is_refused(count, hint):
    with pytest.raises(SchemaError, match="MySQL"):
        Table(entity(**{f"f{n}": hint for n in range(count)}), "things", key="id")


@pytest.mark.parametrize(
    ("hint", "options", "message"),
    [
        (str, {}, "same types"),
        (int, {"to": "x"}, "unique index"),
        (int, {"on_delete": "set_null"}, r"\| None"),
        (int, {"on_delete": "CASCADE"}, "cascade"),
        (Annotated[int, Ge(0)] | None, {"on_delete": "set_null"}, "no bound or check"),
    ],
)
def test_a_bad_reference_is_refused(hint, options, message):
    parent = Table(entity(name="Parent"), "parents", key="id")
    with pytest.raises(SchemaError, match=message):
        schema(
            parent,
            Table(entity(hint), "things", key="id", refs=[Ref("x", parent.entity, **options)]),
        )


def test_references_may_not_circle_cascade_into_themselves_or_run_too_deep():
    a, b = entity(int | None, name="A"), entity(name="B")
    with pytest.raises(SchemaError, match="circle"):
        schema(
            Table(a, "a", key="id", refs=[Ref("x", b)]), Table(b, "b", key="id", refs=[Ref("x", a)])
        )
    with pytest.raises(SchemaError, match="its own table"):
        schema(Table(a, "a", key="id", refs=[Ref("x", a, on_delete="cascade")]))
    chain = [Table(b, "t0", key="id")]
    for n in range(1, 16):
        chain.append(
            Table(
                entity(), f"t{n}", key="id", refs=[Ref("x", chain[-1].entity, on_delete="cascade")]
            )
        )
    with pytest.raises(SchemaError, match="15 tables"):
        schema(*chain)


def test_a_reference_to_a_schema_that_is_not_open_is_refused_before_a_file_is_made(tmp_path):
    orphan = schema(Table(entity(), "things", key="id", refs=[Ref("x", entity(name="Parent"))]))
    with pytest.raises(SchemaError, match="`Parent`"):
        keelstore.open(f"sqlite:///{tmp_path}/a.db", schemas=[orphan])
    assert not list(tmp_path.iterdir())


@attrs.frozen(cache_hash=True)
class Base:
    id: "NewType('Id', int)"
    name: "Annotated[str | None, MaxLen(3)]"


@attrs.frozen(cache_hash=True)
class Child(Base):
    created: datetime = AUTO


def test_inherited_fields_string_annotations_and_cached_hashes_work():
    tables = schema(Table(Base, "bases", key="id"), Table(Child, "children", key="id"))
    with keelstore.open("memory://", schemas=[tables]) as store:
        child = store.repo(Child).add(Child(1, "a"))
        assert set(store.repo(Child).where(col(Base.name) == "a").all()) == {child}
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            store.repo(Child).get(1).name = "b"
        with pytest.raises(keelstore.UsageError, match="got `Child`"):
            store.repo(Base).add(child)


def test_generated_code_shows_in_tracebacks():
    with keelstore.open("memory://", schemas=[schema(Table(Base, "bases", key="id"))]) as store:
        with pytest.raises(
            InvalidValue, match=r"`Base.name` holds 3 characters, got 4\. Raise its `MaxLen`"
        ) as caught:
            store.repo(Base).add(Base(1, "abcd"))
        (frame,) = [f for f in inspect.getinnerframes(caught.tb) if f.function == "encode"]
    assert "validate" in frame.code_context[0]


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: keelstore.RenameField(Base, "a", "b"), "`table` of `RenameField` takes a name"),
        (lambda: keelstore.DropField("bases", Base.name), "`field` of `DropField` takes a name"),
        (lambda: keelstore.AddField("bases", "b", 0), "`fill` of `AddField` takes a function"),
        (lambda: Table(Base, "bases", key="id", checks=[col(Base.id) > 0]), "`checks` .* a dict"),
        (lambda: Table(Base, "bases", key="id", columns=["name"]), "`columns` .* a dict"),
        (lambda: Schema("app", version=2, tables=[], upgrades=[]), "`upgrades` .* a dict"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused_where_it_is_written(slip, message):
    with pytest.raises(SchemaError, match=message):
        slip()
