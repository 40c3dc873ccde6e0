"""A field that several entities inherit is never taken for another entity's."""

import copy

import attrs
import pytest

import keelstore
from keelstore import CheckViolation, Schema, SchemaError, Table, UsageError, col, incoming


@attrs.frozen
class Base:
    id: int
    n: int = 0


@attrs.frozen
class Run(Base):
    pass


@attrs.frozen
class Step(Base):
    pass


@attrs.frozen
class Retry(Run):
    pass


BEFORE_ITS_TABLE = col(Step.id)
TABLES = [
    Table(Run, "runs", key="id", checks={"small": col(Run.n) < 10}),
    Table(Step, "steps", key="id"),
    Table(Retry, "retries", key="id", checks={"small": col(Retry.n) < 5}),
]


@pytest.fixture
def store():
    with keelstore.open("memory://", schemas=[Schema("s", version=1, tables=TABLES)]) as store:
        for entity in (Run, Step, Retry):
            store.repo(entity).add_many([entity(1), entity(2)])
        yield store


def writes(repo, column):
    entity = type(repo.get(1))
    return [
        lambda: repo.where(column == 1).delete(),
        lambda: repo.where(column == 1).update(n=1),
        lambda: repo.where(column == 1).limit(1).claim(n=1),
        lambda: repo.where().order_by(column).limit(1).delete(),
        lambda: repo.where(col(entity.id).in_(repo.where().select(column))).delete(),
        lambda: repo.update(1, n=column + 1),
        lambda: repo.upsert([entity(1, 1)], where=column == 1),
    ]


@pytest.mark.parametrize("other", [Step, Retry])
def test_another_entitys_field_is_refused(store, other):
    runs, column = store.repo(Run), col(other.id)
    reads = [
        runs.where(column == 1).all,
        runs.where().order_by(column).all,
        lambda: runs.where().values(column),
        runs.where().group_by(column).all,
        lambda: runs.upsert([Run(1, 1)], where=incoming(other.id) == 1),
    ]
    for call in [*reads, *writes(runs, column)]:
        with pytest.raises(UsageError, match=f"`{other.__name__}.id` is not a field of `Run`"):
            call()
    assert runs.where().all() == [Run(1), Run(2)]


@pytest.mark.parametrize(
    ("entity", "column"), [(Run, col(Base.id)), (Run, BEFORE_ITS_TABLE), (Retry, col(Run.id))]
)
def test_a_field_that_may_be_another_entitys_serves_only_to_read(store, entity, column):
    repo = store.repo(entity)
    for call in writes(repo, column):
        with pytest.raises(UsageError, match=rf"Write `col\({entity.__name__}.id\)`"):
            call()
    assert repo.where(column > 0).all() == [entity(1), entity(2)]


@pytest.mark.parametrize("entity", [Run, Step, Retry])
def test_an_inherited_field_works_through_its_own_entity(store, entity):
    repo = store.repo(entity)
    assert repo.where(col(entity.id) == 1).update(n=col(entity.n) + 1) == 1
    assert repo.where(col(entity.id) == 2).delete() == 1
    assert repo.where().group_by(col(entity.n)).all()[0].n == 1
    assert copy.deepcopy(repo.get(1)) == attrs.evolve(entity(1), n=1)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        repo.get(1).n = 2


def test_a_base_with_one_entity_serves_to_write():
    base = attrs.make_class("Base", {"id": attrs.field(type=int)}, slots=True)
    only = attrs.make_class("Only", {}, bases=(base,), slots=True)
    schema = Schema("s", version=1, tables=[Table(only, "only", key="id")])
    with keelstore.open("memory://", schemas=[schema]) as store:
        entity = only(1)
        entity.id = 2
        store.repo(only).add(entity)
        assert store.repo(only).where(col(base.id) == 2).delete() == 1


def test_a_check_takes_inherited_fields_but_not_another_entitys(store):
    with pytest.raises(CheckViolation):
        store.repo(Retry).add(Retry(3, 5))
    with pytest.raises(SchemaError, match=r"`Step\.n` is not a field"):
        Table(Run, "runs", key="id", checks={"small": col(Step.n) < 10})
