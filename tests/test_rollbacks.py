"""Programs of several versions on one database: a rolling deploy, and who may open what."""

import itertools
import random
import threading
import time
from contextlib import contextmanager

import attrs
import pytest
from click.testing import CliRunner

import keelstore
from keelstore import (
    AddField,
    Config,
    ConvertField,
    DropField,
    Index,
    Ref,
    RenameField,
    RenameTable,
    Schema,
    SchemaError,
    SchemaVersionMismatch,
    StoreError,
    Table,
    col,
    transfer,
)
from keelstore.cli.data import export
from keelstore_conformance.lab import Lab, Target, table_of


def version(number, retired=(), upgrades=None, name="tasks", how=None, **fields):
    entity = table_of(name, **fields).entity
    table = Table(entity, name, key="id", retired=retired, **how or {})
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


def test_an_export_by_an_older_program_is_refused(tmp_path):
    keelstore.open(url := f"sqlite:///{tmp_path}/db", schemas=[THIRD]).close()
    result = CliRunner().invoke(export, ["tasks", "--url", url, "--schema", f"{__name__}:SECOND"])
    assert (type(result.exception), result.stdout) == (SchemaVersionMismatch, "")


@pytest.fixture
def run(url):
    """Migrates to a schema, adds some rows, and returns its first table's repository."""

    def run(schema, *rows):
        entity = schema.tables[0].entity
        repo = lab.reopen(schema, migrate=True).repo(entity)
        repo.add_many(entity(*row) for row in rows)
        return repo

    with Lab(Target(Config(url=url))) as lab:
        lab.open().drop_schemas()
        yield run


def rows_of(repo):
    return [*map(attrs.astuple, repo.where().all())]


def test_a_copy_names_a_retired_field_and_can_drop_it_later(tmp_path):
    source, target = (f"sqlite:///{tmp_path}/{name}.db" for name in ("source", "target"))
    for schema in (FIRST, SECOND):
        keelstore.open(source, schemas=[schema], migrate=True).close()
    notes = transfer.copy(source, target, [SECOND]).notes
    assert notes == {"`tasks.note` is retired, so it was not copied."}
    typo = version(3, count=COUNT, owner=OWNER, upgrades={3: [DropField("tasks", "noet")]})
    with keelstore.open(target) as store:
        with pytest.raises(SchemaError, match="Check its spelling"):
            store.migrate(typo)
        assert store.migrate(THIRD) == []


@pytest.mark.parametrize(
    ("first", "upgrades", "name", "notes"),
    [
        ({"note": NOTE}, {4: [RenameTable("tasks", "jobs")]}, "jobs", ["kept", ""]),
        ({"memo": NOTE}, {2: [RenameField("tasks", "memo", "note")]}, "tasks", ["kept", ""]),
        ({"note": NOTE}, {2: [DropField("tasks", "note")]}, "tasks", [None, None]),
        ({"note": str}, {}, "tasks", ["kept", None]),
    ],
)
def test_a_retired_field_follows_earlier_steps_and_comes_back(run, first, upgrades, name, notes):
    run(version(1, **first), (1, "kept"))
    run(version(4, ["note"], upgrades, name), (2,))
    assert rows_of(run(version(5, (), upgrades, name, note=OWNER))) == [*enumerate(notes, 1)]


def test_a_retired_field_is_not_kept_unconverted(run):
    run(version(1, note=NOTE))
    with pytest.raises(SchemaError, match="to version 2 first"):
        run(version(3, ["note"], {2: [ConvertField("tasks", "note", str.upper)]}))


def placed(number, upgrades=None, **columns):
    return version(number, (), upgrades, how={"columns": columns}, **dict.fromkeys(columns, NOTE))


DROP_A = {2: [DropField("tasks", "a")]}


@pytest.mark.parametrize(
    "versions",
    [
        [placed(1, a="x"), placed(2, DROP_A, b="x")],
        [placed(2, DROP_A, b="x"), placed(3, b="x")],
        [placed(1, a="x"), placed(2, c="x"), placed(3, {3: [DropField("tasks", "c")]}, b="x")],
        [placed(1, a="x"), placed(2, a="y", b="x"), placed(3, c="y", b="x")],
    ],
)
def test_a_column_that_passes_to_another_field_keeps_an_older_program_out(run, versions):
    for schema in versions:
        run(schema)
    with pytest.raises(SchemaVersionMismatch, match=r"`tasks\.a`"):
        run(placed(1, a="x"))


def test_another_name_in_python_for_a_column_keeps_no_program_out(run):
    run(placed(1, a="x"))
    run(placed(2, b="x"), (1, "kept"))
    assert rows_of(run(placed(1, a="x"))) == [(1, "kept")]


def test_an_older_program_does_without_an_index_that_has_gone(run):
    indexed = version(1, how={"indexes": [Index("count")]}, count=COUNT, note=NOTE)
    tasks, count = run(indexed, (1, 5), (2, 6)), col(indexed.tables[0].entity.count)
    run(version(2, ["count"], note=NOTE))
    assert tasks.where(count.in_([5, 7])).update(note="listed") == 1
    assert len(tasks.where(count == 6).limit(1).claim(note="claimed")) == 1
    assert rows_of(tasks) == [(1, 5, "listed"), (2, 6, "claimed")]


def test_a_new_cascade_to_a_feed_stops_only_programs_that_could_set_it_off(run):
    teams = table_of("teams")
    fed = version(1, how={"feed": True}, team=(int | None, None))
    refs = [Ref("team", teams.entity, on_delete="cascade")]
    tasks = Table(fed.tables[0].entity, "tasks", key="id", feed=True, refs=refs)
    run(fed)
    run(Schema("lab", version=3, tables=[tasks, teams]))
    run(fed, (1,))
    with pytest.raises(SchemaVersionMismatch, match="would miss its writes"):
        run(Schema("lab", version=2, tables=[*fed.tables, teams]))


@pytest.mark.backends("mariadb", "mysql")
def test_an_upgrade_that_stopped_in_format_1_can_be_finished(url, monkeypatch):
    second = version(2, (), {2: [ConvertField("tasks", "note", str.upper)]}, count=COUNT, note=NOTE)
    (first,) = FIRST.tables
    with Lab(Target(Config(url=url))) as lab:
        lab.repo(first, first.entity(1, 0, "kept"))
        with monkeypatch.context() as patch:
            patch.setattr("keelstore.migrate.install.FORMAT", 1)
            patch.setattr("keelstore.migrate.install.perform", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                lab.reopen(second, migrate=True)
        tasks = lab.reopen(second, migrate=True).repo(second.tables[0].entity)
        assert rows_of(tasks) == [(1, 0, "KEPT")]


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
