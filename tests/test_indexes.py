"""Partial indexes and those on paths: declaring them, their use by each engine, and drift."""

import re
from contextlib import contextmanager
from typing import Annotated, Any

import attrs
import pytest
from annotated_types import MaxLen

import keelstore
import raw
from keelstore import AUTO, Index, Ref, Schema, SchemaError, Table, UniqueViolation, UsageError, col
from keelstore_conformance.lab import Lab, Target
from keelstore_memory.backend import MemoryBackend, MemorySession

SQL = ["sqlite", "sqlite-stdlib", "postgres", "mariadb", "mysql"]


@attrs.frozen(kw_only=True)
class Job:
    id: int = AUTO
    state: Annotated[str, MaxLen(20)] = "done"
    owner: Annotated[str, MaxLen(20)] | None = None
    rank: int = 0
    after: int | None = None
    data: dict[str, Any] | None = None


STATE, OWNER, RANK = col(Job.state), col(Job.owner), col(Job.rank)
MODEL, CODE = col(Job.data).at("model").as_(str), col(Job.data).at("code").as_(str)
TOKENS = col(Job.data).at("usage", "tokens").as_(int)
QUEUED, ACTIVE = STATE == "queued", STATE.in_(["queued", "running"])
JOBS = Table(
    Job,
    "jobs",
    key="id",
    indexes=[
        Index("rank", name="queued", where=QUEUED),
        Index("owner", name="active", unique=True, where=ACTIVE),
        Index(MODEL, name="model"),
        Index(TOKENS, name="tokens"),
        Index(CODE, name="code", unique=True),
    ],
)
#: Each index, and queries that it should serve.
USES = [
    ("queued", lambda jobs: jobs.where(QUEUED).order_by(RANK).limit(3)),
    ("queued", lambda jobs: jobs.where(RANK == 100, QUEUED)),
    ("active", lambda jobs: jobs.where(STATE.in_(["running", "queued"]), OWNER == "o100")),
    ("model", lambda jobs: jobs.where(MODEL == "m7")),
    ("model", lambda jobs: jobs.where(MODEL.in_(["m7", "m8"]))),
    ("tokens", lambda jobs: jobs.where(TOKENS.between(5, 7))),
    ("tokens", lambda jobs: jobs.where().order_by(TOKENS.desc()).limit(3)),
    ("code", lambda jobs: jobs.where(CODE == "c7")),
]


@contextmanager
def opened(url, rows=0, table=JOBS):
    with Lab(Target(keelstore.Config(url=url))) as lab:
        lab.repo(table).add_many(
            Job(
                state="done" if n % 50 else "queued",
                owner=f"o{n}",
                rank=n,
                data={"model": f"m{n}", "code": f"c{n}", "usage": {"tokens": n}},
            )
            for n in range(rows)
        )
        yield lab.store


@pytest.mark.backends(*SQL)
def test_the_engine_uses_each_index(url):
    with opened(url, 2_000) as store:
        jobs, prefix = store.repo(Job), store.config.prefix
        raw.execute(url, f"ANALYZE {'TABLE' * url.startswith('m')} {prefix}jobs")
        for name, query in USES:
            plan = query(jobs).explain()
            assert re.search(rf'(INDEX |using |Scan on |"key": "){prefix}{name}\b', plan), plan
            assert query(jobs).all()


@pytest.mark.backends("memory")
def test_memory_reads_only_the_rows_in_each_index(url, monkeypatch):
    with opened(url, 500) as store:
        read = []
        monkeypatch.setattr(MemorySession, "unpack", lambda _, table, row: read.append(row) or row)
        for _, query in USES:
            read.clear()
            assert 0 < len(query(store.repo(Job)).all()) <= len(read) < 6


@pytest.mark.backends("postgres")
def test_a_plan_made_without_the_parameters_uses_a_partial_index(url):
    with opened(url, 2_000) as store, store.transaction() as tx:
        connection, prefix = tx.connection, store.config.prefix
        connection.execute(f"ANALYZE {prefix}jobs; SET LOCAL plan_cache_mode = force_generic_plan")
        for _ in range(20):
            tx.repo(Job).where(QUEUED, RANK == 100).all()
        scans = "SELECT pg_stat_get_xact_numscans(%s::regclass)"
        assert connection.execute(scans, [f"{prefix}queued"]).fetchone()[0] >= 20


@pytest.mark.backends("memory", *SQL)
def test_each_built_in_backend_keeps_them_unique(url):
    with opened(url, 1) as store:
        for job in (Job(state="running", owner="o0"), Job(data={"code": "c0"})):
            with pytest.raises(UniqueViolation) as raised:
                store.repo(Job).add(job)
            assert "`on=" not in str(raised.value)


@pytest.mark.backends(*SQL)
def test_another_program_sees_only_the_declared_columns(url):
    with opened(url, 1) as store:
        name = f"{store.config.prefix}jobs"
        assert len(raw.execute(url, f"SELECT * FROM {name}")[0]) == len(JOBS.fields)
        assert [column.name for column in store.live_tables()[name].columns] == list(JOBS.fields)


@pytest.mark.backends(*SQL)
@pytest.mark.parametrize(
    ("declared", "built"),
    [
        ({"where": QUEUED}, {}),
        ({"where": QUEUED}, {"where": RANK > 1}),
        ({"where": QUEUED, "unique": True}, {"where": STATE == "Queued", "unique": True}),
        ({"where": QUEUED, "unique": True}, {"where": QUEUED}),
        ({"term": MODEL}, {"term": col(Job.data).at("Model").as_(str)}),
        ({"term": TOKENS}, {"term": col(Job.data).at("usage", "tokens").as_(float)}),
        ({"term": TOKENS}, {"term": TOKENS.desc()}),
        ({"term": TOKENS}, {}),
    ],
)
def test_an_index_that_is_not_the_recorded_one_is_drift(url, declared, built):
    def table(term="owner", **options):
        return Table(Job, "jobs", key="id", indexes=[Index(term, name="odd", **options)])

    with opened(url, table=table(**declared)) as store:
        ours = store.config.prefix
        assert store.status()[0].drift == []
        schema = Schema("lab", version=1, tables=[table(**built)])
        backend = url.partition(":")[0]
        definitions = keelstore.schema_sql([schema], backend, ours).split(";\n")[:-1]
        raw.execute(url, f"DROP TABLE {ours}jobs", *definitions)
        (drift,) = store.status()[0].drift
        assert drift.startswith(f"{ours}jobs: index {ours}odd is `")


@pytest.mark.backends(*SQL)
def test_an_upgrade_can_replace_an_index_that_someone_dropped(url):
    with Lab(Target(keelstore.Config(url=url))) as lab:
        store = lab.open(Table(Job, "jobs", key="id", indexes=[Index(TOKENS, name="n")]))
        prefix = store.config.prefix
        raw.execute(url, f"DROP INDEX {prefix}n" + f" ON {prefix}jobs" * url.startswith("m"))
        assert store.status()[0].drift == [f"{prefix}jobs: index {prefix}n is missing"]
        store = lab.upgrade(Table(Job, "jobs", key="id", indexes=[Index(TOKENS, name="m")]))
        assert store.status()[0].drift == []


def test_an_older_backend_refuses_only_a_unique_one(monkeypatch):
    monkeypatch.setattr(MemoryBackend, "spi_version", 2)
    with opened("memory://", 1, declaring(Index("rank", where=QUEUED))) as store:
        assert store.repo(Job).where(QUEUED).count() == 1
    refusal = pytest.raises(keelstore.Unsupported, match="cannot keep the index")
    with refusal, opened("memory://", 0, declaring(Index("rank", unique=True, where=QUEUED))):
        pass


def declaring(*indexes, **options):
    table = Table(Job, "jobs", key="id", indexes=indexes, **options)
    keelstore.schema_mermaid([Schema("lab", version=1, tables=[table])])
    return table


@pytest.mark.parametrize(
    ("error", "words", "declare"),
    [
        (SchemaError, "needs a name", lambda: Index(MODEL)),
        (UsageError, "path with its type", lambda: Index(col(Job.data).at("a"), name="a")),
        (UsageError, "path with its type", lambda: Index(RANK + 1, name="a")),
        (UsageError, "Expected a condition", lambda: Index("rank", where="rank > 1")),
        (SchemaError, "`a` of `Job` is not valid", lambda: Index(RANK.at("a").as_(int), name="a")),
        (SchemaError, r"\(rank\) of `Job` is not valid", lambda: Index("rank", where=RANK == "1")),
        (SchemaError, "this uses `\\+`", lambda: Index("rank", where=RANK + 1 > 2)),
        (SchemaError, "same for every row", lambda: Index("rank", where=STATE.in_([]))),
        (SchemaError, "different fields and paths", lambda: Index(MODEL, MODEL.desc(), name="a")),
        (SchemaError, "different fields and paths", lambda: Index(where=QUEUED)),
        (SchemaError, "Index a path in it", lambda: Index("data", where=QUEUED)),
        (SchemaError, "rnak", lambda: Index("rnak", where=QUEUED)),
        (SchemaError, "is generated", lambda: Index("rank", unique=True, where=col(Job.id) > 1)),
        (
            SchemaError,
            "too wide",
            lambda: Index(*(col(Job.data).at(n).as_(str) for n in range(5)), unique=True, name="a"),
        ),
    ],
)
def test_a_bad_declaration_names_its_fix(error, words, declare):
    with pytest.raises(error, match=words):
        declaring(declare())


def test_two_partial_indexes_on_the_same_fields_need_names():
    declaring(Index("rank"), Index("rank", where=QUEUED), Index("rank", where=ACTIVE, name="a"))
    with pytest.raises(SchemaError, match="used twice"):
        declaring(Index("rank", where=QUEUED), Index("rank", where=ACTIVE))


def test_a_reference_cannot_point_at_a_partial_index():
    with pytest.raises(SchemaError, match="Add a plain `Index"):
        declaring(Index("rank", unique=True, where=QUEUED), refs=[Ref("after", Job, to="rank")])
