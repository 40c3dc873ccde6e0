import ast
import re
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

import keelstore
import keelstore_duckdb
import keelstore_sql
from keelstore import (
    CheckViolation,
    ConfigError,
    ForeignKeyViolation,
    Schema,
    Unavailable,
    UsageError,
    col,
    spi,
)
from keelstore_conformance import ConformanceSuite
from keelstore_conformance.tables import COUNTERS, RUNS, STEPS, Counter, Run, Step

SCHEMA = Schema("ducks", version=1, tables=[COUNTERS, RUNS, STEPS])
PLUGIN = Path(__file__).parents[1]
SOURCES = [path.read_text() for path in PLUGIN.glob("keelstore_duckdb/*.py")]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "data.duckdb"


@pytest.fixture
def url(file):
    return f"duckdb:///{file}"


def opened(url, **settings):
    return keelstore.open(url, schemas=[SCHEMA], plugins=[keelstore_duckdb], **settings)


def in_another_process(url, code):
    start = f"from test_duckdb import *; store = opened({url!r})"
    command = [sys.executable, "-c", f"{start}\n{code}"]
    return subprocess.run(command, cwd=PLUGIN / "tests", capture_output=True, text=True, timeout=60)


class TestDuckdb(ConformanceSuite):
    plugins = (keelstore_duckdb,)


def test_it_is_at_most_400_lines():
    assert 0 < sum(source.count("\n") for source in SOURCES) <= 400


def test_it_imports_only_names_that_the_manual_describes():
    manual = "".join(page.read_text() for page in PLUGIN.parents[1].glob("docs/*backends.md"))
    public = {"keelstore_sql": keelstore_sql.__all__, "keelstore.spi": spi.__all__}
    imported = set()
    for node in ast.walk(ast.parse("\n".join(SOURCES))):
        if isinstance(node, ast.ImportFrom):
            imported |= {(node.module, alias.name) for alias in node.names}
        elif isinstance(node, ast.Import):
            imported |= {(alias.name, "") for alias in node.names}
    for module, name in imported:
        if re.match(r"keelstore(?!_duckdb)", module):
            assert name in public[module]
            is_an_error = module == "keelstore.spi" and hasattr(keelstore.errors, name)
            assert is_an_error or re.search(rf"`{name}\b", manual), name


def test_it_uses_only_the_toolkits_members_that_the_manual_describes():
    manual = "".join(page.read_text() for page in PLUGIN.parents[1].glob("docs/*backends.md"))
    classes = [each for each in vars(keelstore_sql).values() if isinstance(each, type)]
    members = {name for each in classes for name in (*vars(each), *each.__annotations__)}
    used = set(
        re.findall(
            r"(?:def |self\.|super\(\)\.|dialect\.|compiler\.|^    )(?!def )([a-z]\w*)",
            "".join(SOURCES),
            re.M,
        )
    )
    assert {"run", "among", "lock"} <= used
    assert [
        name for name in sorted(used & members) if not re.search(rf"[`.]{name}\b", manual)
    ] == []


def test_a_killed_process_keeps_what_it_committed_and_nothing_else(url):
    code = """
runs = store.repo(Run)
with store.transaction():
    runs.add(Run("kept"))
    try:
        with store.transaction():
            runs.add_many([Run("undone"), Run("kept")])
    except keelstore.UniqueViolation:
        runs.delete(runs.add(Run("deleted")).id)
with store.transaction():
    runs.add(Run("unfinished"))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert in_another_process(url, f"import os, signal{code}").returncode == -signal.SIGKILL
    with opened(url) as store:
        store.repo(Run).add(Run("next"))
        assert store.repo(Run).where().all() == [Run("kept", id=1), Run("next", id=3)]
        assert store.status()[0].drift == []


def test_an_open_snapshot_neither_sees_nor_hinders_the_reuse_of_a_unique_value(url):
    with opened(url) as store, ThreadPoolExecutor(1) as other:
        runs = store.repo(Run)
        runs.add(Run("a", id=1))

        def churn():
            for items in range(3):
                runs.delete(1)
                runs.add(Run("a", id=1))
                runs.update(1, name="b")
                runs.upsert([Run("a", items, id=1)])

        with store.snapshot():
            other.submit(churn).result()
            assert runs.get(1) == Run("a", id=1)
            assert runs.where(col(Run.name) == "a").all() == [Run("a", id=1)]
            assert runs.where(col(Run.name) == "b").all() == []
        assert runs.where().all() == [Run("a", 2, id=1)]


def test_a_failed_check_is_reported_before_a_repeated_value(url):
    with opened(url) as store:
        store.repo(Run).add_many([Run("a", id=1), Run("b", id=2)])
        with pytest.raises(CheckViolation):
            store.repo(Run).update(2, name="a", items=col(Run.items) - 1)


def test_a_second_process_is_refused(url):
    with opened(url):
        assert "Unavailable: Cannot open" in in_another_process(url, "").stderr


def test_a_read_only_store_reads(url):
    with opened(url) as store:
        store.repo(Counter).add(Counter("a"))
    with opened(url, read_only=True) as store:
        assert store.repo(Counter).where().all() == [Counter("a")]


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE t (n)")
    for name in ("rows.csv", "other.db"):
        with pytest.raises(Unavailable, match="Cannot open"):
            opened(f"duckdb:///{tmp_path / name}")


def test_a_url_must_name_a_file():
    for url in ("duckdb://", "duckdb:///:memory:", "duckdb://host/file"):
        with pytest.raises(ConfigError, match="three slashes"):
            opened(url)


def test_no_connection_is_lent_either_way(url):
    with opened(url) as store:
        with store.transaction(), pytest.raises(UsageError, match="lends no connection"):
            _ = store.connection
        with pytest.raises(ConfigError, match="host's connection"), store.using(object()):
            pass


def test_a_delete_does_not_take_the_orphans_that_another_program_left(url, file):
    with opened(url) as store:
        store.repo(Run).add_many([Run("a", id=1), Run("b", id=2)])
        store.repo(Step).add(Step(1, 0))
    with duckdb.connect(file) as connection:
        connection.execute("DELETE FROM runs WHERE id = 1")
    with opened(url) as store:
        with pytest.raises(ForeignKeyViolation):
            store.repo(Run).delete(2)
        assert store.repo(Step).where().count() == 1


def test_an_altered_check_and_a_missing_index_are_drift(url, file):
    opened(url).close()
    with duckdb.connect(file) as connection:
        (sql,) = connection.execute("SELECT sql FROM sqlite_master WHERE name = 'runs'").fetchone()
        connection.execute(f"DROP TABLE runs; {sql.replace('>=', '>')}")
    with opened(url) as store:
        drift = " ".join(store.status()[0].drift)
    assert "check runs_items_ge is `" in drift
    assert "index runs_name_key is missing" in drift
