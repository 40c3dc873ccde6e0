"""Programs of several versions on one database: a rolling deploy, and who may open what."""

import itertools
import random
import threading
import time
from contextlib import contextmanager

import attrs
import pytest

import keelstore
from keelstore import (
    AddField,
    Config,
    ConvertField,
    DropField,
    RenameField,
    Schema,
    SchemaVersionMismatch,
    StoreError,
    Table,
    col,
    transfer,
)
from keelstore_conformance.lab import Lab, Target, table_of


def version(number, retired=(), upgrades=None, **fields):
    entity = table_of("tasks", **fields).entity
    table = Table(entity, "tasks", key="id", retired=retired)
    return Schema("lab", version=number, tables=[table], upgrades=upgrades)


COUNT, NOTE, OWNER = (int, 0), (str, ""), (str | None, None)
FIRST = version(1, count=COUNT, note=NOTE)
SECOND = version(2, count=COUNT, owner=OWNER, retired=["note"])
THIRD = version(3, count=COUNT, owner=OWNER, upgrades={3: [DropField("tasks", "note")]})


@pytest.mark.parametrize("calls", [10, pytest.param(500, marks=pytest.mark.long)])
def test_a_rolling_deploy_and_a_rollback_fail_no_call_and_lose_no_write(url, calls):
    keys, written = itertools.count(1), []

    @contextmanager
    def program(schema, migrate=False):
        """Runs from before the block until after it."""
        own = lab.connect() if lab.store.shared else lab.store
        store = own.with_schemas(schema, migrate=migrate)
        entity, done, stop = schema.tables[0].entity, [], threading.Event()
        tasks = store.repo(entity)

        def work():
            while not stop.wait(0.002):
                tasks.add(entity(key := next(keys)))
                tasks.update(0, count=col(entity.count) + 1)
                with store.transaction():
                    tasks.upsert([attrs.evolve(tasks.get(key), count=1)])
                assert tasks.get(key).count == 1
                done.append(key)

        def await_progress():
            wanted = len(done) + calls
            while len(done) < wanted and not running.done():
                time.sleep(0.01)

        running = lab.start(work)
        try:
            await_progress()
            yield
            await_progress()
        finally:
            stop.set()
        running.outcome()
        written.extend(done)

    with Lab(Target(Config(url=url))) as lab:
        (first,) = FIRST.tables
        lab.repo(first, first.entity(0))
        with program(FIRST), program(SECOND, migrate=True):
            pass
        with program(SECOND), program(FIRST, migrate=True):
            pass
        with program(SECOND), program(THIRD, migrate=True):
            pass
        with program(THIRD), program(SECOND, migrate=True):
            pass
        entity = THIRD.tables[0].entity
        counts = lab.reopen(THIRD).repo(entity).where().values(col(entity.id), col(entity.count))
    assert counts == [(0, len(written)), *((key, 1) for key in sorted(written))]


def test_a_copy_by_an_older_program_is_refused(tmp_path):
    source, target = (f"sqlite:///{tmp_path}/{name}.db" for name in ("source", "target"))
    keelstore.open(source, schemas=[THIRD]).close()
    with pytest.raises(SchemaVersionMismatch, match="would leave behind"):
        transfer.copy(source, target, [SECOND])


# Random histories. Each field of each version has a mark, which only a change of meaning replaces.


@attrs.frozen
class Kept:
    mark: int
    hint: object = int
    default: object = attrs.Factory(lambda: attrs.NOTHING)

    @property
    def spec(self):
        return self.hint, self.default


def history(dice, length):
    """Each version's schema and fields."""
    marks = itertools.count(1)
    fields = {"a": Kept(next(marks)), "b": Kept(next(marks), default=0)}
    retired, upgrades = {}, {}
    for number in range(1, length + 1):
        ordered = sorted(fields.items(), key=lambda item: item[1].default is not attrs.NOTHING)
        specs = {name: kept.spec for name, kept in ordered}
        yield version(number, [*retired], {**upgrades}, **specs), {**fields}
        free = [name for name in "abcdefghijklmno" if name not in fields | retired][:2]
        name, new, steps = dice.choice([*fields] or [None]), dice.choice(free), []
        match dice.choice(
            ["add", "add", "require", "convert", "rename", "drop", "retire", "loosen"]
        ):
            case "require":
                fields[new] = Kept(mark := next(marks))
                steps = [AddField("tasks", new, lambda _, mark=mark: mark)]
            case "convert" if name:
                fields[name] = attrs.evolve(fields[name], mark=(mark := next(marks)))
                steps = [ConvertField("tasks", name, lambda _, mark=mark: mark)]
            case "rename" if name:
                fields[new] = attrs.evolve(fields.pop(name), mark=(mark := next(marks)))
                steps = [
                    RenameField("tasks", name, new),
                    ConvertField("tasks", new, lambda _, mark=mark: mark),
                ]
            case "drop" if retired or name:
                name = retired.popitem()[0] if retired else fields.pop(name) and name
                steps = [DropField("tasks", name)]
            case "retire" if name and fields[name].default is not attrs.NOTHING:
                retired[name] = fields.pop(name)
            case "loosen" if name:
                fields[name] = attrs.evolve(fields[name], hint=int | None)
            case _:
                fields[new] = Kept(mark := next(marks), default=mark)
        upgrades[number + 1] = steps


def works_unfenced(url, older, newer):
    """Whether an older program, if nothing stopped it, would read and write what it means to."""
    (schema, fields), (latest, their_fields) = older, newer
    entity, theirs = schema.tables[0].entity, latest.tables[0].entity
    marks = {name: kept.mark for name, kept in fields.items()}
    emptied = {name: None for name, kept in their_fields.items() if kept.hint is not int}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keelstore.migrate.compatibility.obstacle", lambda *_: None)
        with keelstore.open(url, schemas=[schema]) as store:
            try:
                if store.repo(entity).get(0) != entity(0, **marks):
                    return False
                store.repo(entity).add(entity(1, **marks))
                if emptied:
                    store.with_schemas(latest).repo(theirs).update(1, **emptied)
                # It must be able to write back whatever it reads.
                store.repo(entity).upsert([store.repo(entity).get(1)])
            except StoreError:
                return False
            finally:
                store.repo(entity).delete(1)
    return True


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 600), marks=pytest.mark.long)])
def test_an_older_version_opens_exactly_when_it_would_work(seeds, tmp_path):
    verdicts = []
    for seed in seeds:
        url = f"sqlite:///{tmp_path}/{seed}.db?synchronous=off"
        versions = [*history(random.Random(seed), 5)]
        for number, (schema, fields) in enumerate(versions):
            with keelstore.open(url, schemas=[schema], migrate=True) as store:
                entity, marks = schema.tables[0].entity, {n: k.mark for n, k in fields.items()}
                store.repo(entity).add_missing([entity(0, **marks)])
            for older in versions[:number]:
                try:
                    opens = not keelstore.open(url, schemas=[older[0]]).close()
                except SchemaVersionMismatch:
                    opens = False
                assert opens == works_unfenced(url, older, (schema, fields)), (seed, older, schema)
                verdicts.append(opens)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8
