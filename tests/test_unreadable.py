"""A stored value that the program cannot read is an error that names the field and the value."""

import enum
from datetime import date
from typing import Literal

import attrs
import pytest

import keelstore
import raw
from keelstore import InvalidValue, Schema, Table, col


def version(number, *colours):
    colour = enum.Enum("Colour", {value.upper(): value for value in colours})

    @attrs.frozen
    class Paint:
        id: int
        shade: colour | None = None
        word: Literal[colours] | None = None
        mix: list[colour] | None = None
        day: date | None = None
        extra: dict | None = None

    return (
        Paint,
        colour,
        Schema("paints", version=number, tables=[Table(Paint, "paints", key="id")]),
    )


@pytest.fixture
def old(url):
    entity, _, schema = version(1, "red")
    with keelstore.open(url, schemas=[schema]) as store:
        yield store, entity
        store.drop_schemas()


def reads(repo, column, comparable=True):
    query = repo.where()
    yield from (query.all, query.first, lambda: repo.get(1), lambda: repo.get_many([1]))
    yield from (lambda: list(query.stream()), lambda: query.page(5), lambda: query.values(column))
    if comparable:
        yield from (query.group_by(column).all, lambda: query.aggregate(top=column.max()))


def assert_named(store, entity, field, value, comparable=True):
    for read in reads(store.repo(entity), col(getattr(entity, field)), comparable):
        with pytest.raises(InvalidValue, match=rf"(?i)paints?\.{field}`.*{value}") as caught:
            read()
        assert caught.value.field == field


@pytest.mark.backends("memory", "sqlite", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize("field", ["shade", "word"])
def test_a_choice_that_a_later_version_added(old, field):
    store, entity = old
    later, colour, schema = version(2, "red", "tan")
    value = colour.TAN if field == "shade" else "tan"
    store.with_schemas(schema, migrate=True).repo(later).add(later(1, **{field: value}))
    assert_named(store, entity, field, "'tan'")


@pytest.mark.backends("sqlite", "sqlite-stdlib", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize(
    ("field", "text", "value"), [("mix", '["tan"]', "'tan'"), ("extra", "[7]", r"\[7\]")]
)
def test_a_document_of_another_type(url, old, field, text, value):
    raw.execute(url, f"INSERT INTO paints (id, {field}) VALUES (1, '{text}')")
    assert_named(*old, field, value, comparable=False)


@pytest.mark.backends("sqlite", "sqlite-stdlib", "mariadb")
def test_a_date_that_does_not_exist(url, old):
    raw.execute(url, "INSERT INTO paints (id, day) VALUES (1, '2031-00-00')")
    assert_named(*old, "day", "2031-00-00")
