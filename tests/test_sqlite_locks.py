"""Nothing else in the process can break the locks on a store's SQLite file."""

import gc
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

import keelstore
from keelstore import ConfigError, Schema, UsageError, col
from keelstore_conformance.tables import COUNTERS, Counter

pytestmark = [
    pytest.mark.backends("sqlite", "sqlite-stdlib", "sqlite-wal"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
SCHEMA = Schema("lab", version=1, tables=[COUNTERS])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture
def store(url):
    with keelstore.open(url, schemas=[SCHEMA], lock_timeout=5) as store:
        store.repo(Counter).add(Counter("a"))
        yield store


@pytest.fixture
def drivers(backend):
    """How a host connects with the store's driver, and with the other."""
    both = [apsw.Connection, sqlite3.connect]
    return both[::-1] if backend == "sqlite-stdlib" else both


def another_process_can_write(file):
    program = "import apsw, sys; apsw.Connection(sys.argv[1]).execute('BEGIN IMMEDIATE')"
    return not subprocess.run([sys.executable, "-c", program, file], capture_output=True).returncode


def test_one_file_is_never_open_through_both_drivers(url, file, tmp_path):
    (tmp_path / "link.db").symlink_to(file)
    other = f"{'sqlite' if '+' in url else 'sqlite+stdlib'}:///{tmp_path}/link.db"
    with (
        keelstore.open(url),
        keelstore.open(url),
        pytest.raises(ConfigError, match="other SQLite driver"),
    ):
        keelstore.open(other)
    keelstore.open(f"{other}?journal_mode=delete").close()


def test_a_host_that_comes_second_with_the_other_driver_is_refused(store, file, drivers):
    own, other = drivers
    with pytest.raises(ConfigError, match="two copies of SQLite"):
        other(str(file))
    with store.transaction():
        with pytest.raises(ConfigError, match="two copies of SQLite"):
            other(str(file)).execute("DELETE FROM counters")
        assert not another_process_can_write(file)
    with closing(own(str(file))) as connection:
        assert list(connection.execute("SELECT id FROM counters")) == [("a",)]
    store.close()
    other(str(file)).close()


@pytest.mark.backends("sqlite")
def test_the_file_is_known_by_any_of_its_names(store, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a link.db").symlink_to(file)
    (tmp_path / "twin.db").hardlink_to(file)
    uris = [f"{file.as_uri()}?mode=ro", "file:a%20link.db", f"file://localhost{file}"]
    for name in (file, bytes(file), "test.db", "a link.db", "twin.db", *uris):
        with pytest.raises(ConfigError, match=r"sqlite\+stdlib"):
            sqlite3.connect(name, uri=name in uris)
    for name in (":memory:", "", "other.db", "file::memory:"):
        sqlite3.connect(name, uri=True).close()


def test_a_store_that_comes_second_is_refused_and_leaves_the_hosts_lock(url, file, drivers):
    own, other = drivers
    with closing(other(str(file))) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(ConfigError, match="two copies of SQLite"):
            keelstore.open(url, schemas=[SCHEMA], lock_timeout=1)
        assert not another_process_can_write(file)
    with closing(own(str(file))):
        keelstore.open(url, schemas=[SCHEMA]).close()


@pytest.mark.backends("sqlite")
def test_a_block_that_outlasts_its_store_is_still_protected(store, file):
    with store.transaction():
        store.close()
        with pytest.raises(ConfigError, match="two copies of SQLite"):
            sqlite3.connect(file)


def test_the_file_cannot_be_opened_plainly_while_a_block_holds_its_lock(store, file, tmp_path):
    with store.transaction():
        for each in {file, *tmp_path.glob("*-shm")}:
            with pytest.raises(OSError, match="would drop its locks"):
                each.read_bytes()
        assert not another_process_can_write(file)


def test_a_plain_copy_of_a_busy_file_is_whole_and_drops_no_lock(store, file, tmp_path):
    def write():
        while not done.is_set():
            with store.transaction():
                store.repo(Counter).update("a", n=col(Counter.n) + 1)
                store.repo(Counter).add(Counter(str(store.repo(Counter).get("a").n)))

    done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(write)
        try:
            for number in range(5):
                with file.open("rb") as source:
                    before = source.read()
                    assert another_process_can_write(file)
                    assert source.seek(0) == 0 and source.read() == before
                shutil.copy(file, copied := tmp_path / f"{number}.db")
                with keelstore.open(f"sqlite:///{copied}", schemas=[SCHEMA]) as copy:
                    assert copy.repo(Counter).where().count() == copy.repo(Counter).get("a").n + 1
                store.repo(Counter).get("a")
        finally:
            done.set()
        writer.result()


def test_a_call_names_the_plain_file_that_keeps_it_waiting(url, file):
    with keelstore.open(url, schemas=[SCHEMA], lock_timeout=0.2) as store:
        with file.open("rb"), pytest.raises(UsageError, match="open as a plain file"):
            store.repo(Counter).get("a")
        assert store.repo(Counter).get("a") is None


def test_a_second_store_waits_for_a_plain_file_too(store, url, file):
    with file.open("rb"), pytest.raises(UsageError, match="open as a plain file"):
        keelstore.open(url, lock_timeout=0.2)


def test_after_a_plain_copy_no_connection_passes_for_the_plain_file(store, url, file, drivers):
    with keelstore.open(url, schemas=[SCHEMA], lock_timeout=1) as second:
        file.read_bytes()
        assert store.repo(Counter).get("a") == second.repo(Counter).get("a")
        file.read_bytes()
        with closing(drivers[0](str(file))) as host:
            assert list(host.execute("SELECT id FROM counters")) == [("a",)]
            assert second.repo(Counter).get("a") == Counter("a")


def test_a_block_on_the_hosts_connection_keeps_plain_opens_out_too(store, file, drivers):
    with closing(drivers[0](str(file))) as host:
        host.execute("PRAGMA foreign_keys = ON")
        with store.using(host), pytest.raises(OSError, match="would drop its locks"):
            file.read_bytes()


def test_a_temporary_file_that_is_still_open_can_hold_a_store(url, file, tmp_path):
    # Unlike a file object, a bare descriptor can be told from a connection only if there is none.
    program = "import keelstore, os, sqlite3, sys; os.open(sys.argv[1], os.O_CREAT)"
    env = {name: value for name, value in os.environ.items() if not name.startswith("COVERAGE")}
    command = [sys.executable, "-c", f"{program}; keelstore.open({url!r}).close()", file]
    assert subprocess.run(command, env=env).returncode == 0
    with closing(sqlite3.connect(":memory:")), tempfile.NamedTemporaryFile(dir=tmp_path) as named:
        keelstore.open(url.replace(str(file), named.name), schemas=[SCHEMA]).close()


@pytest.mark.backends("sqlite")
def test_a_connection_that_the_collector_has_frozen_is_still_refused(url, file):
    with closing(sqlite3.connect(file)):
        gc.freeze()
        try:
            with pytest.raises(ConfigError, match="two copies of SQLite"):
                keelstore.open(url)
        finally:
            gc.unfreeze()


def test_other_files_open_even_if_the_working_directory_has_gone(store, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    sqlite3.connect(":memory:").close()
    monkeypatch.undo()


def in_a_child(work):
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join(60)
    return child.exitcode


def test_a_child_forked_inside_a_block_is_refused_the_file(store, url):
    def work():
        for call in (lambda: store.repo(Counter).get("a"), lambda: keelstore.open(url)):
            with pytest.raises(UsageError, match="forked while a block"):
                call()

    with store.snapshot():
        assert in_a_child(work) == 0


def test_a_fork_waits_for_the_calls_of_other_threads(store):
    def read():
        while not done.is_set():
            with store.snapshot():
                done.wait(0.005)

    done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        reader = thread.submit(read)
        codes = [in_a_child(lambda: store.repo(Counter).where().update(n=1)) for _ in range(5)]
        done.set()
        reader.result()
    assert codes == [0] * 5
