"""`keelstore tail`."""

import enum
import json
import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from uuid import UUID

import attrs
import pytest

import keelstore
from keelstore import Digits, Schema, Table

SHARED = ("sqlite", "sqlite-wal", "postgres", "mariadb", "mysql")


class Mood(enum.Enum):
    GLAD = "glad"


@attrs.frozen
class Note:
    id: int
    text: str = ""


@attrs.frozen
class Reading:
    sensor: UUID
    at: datetime
    mood: Mood
    price: Annotated[Decimal, Digits(6, 2)]
    raw: bytes
    took: timedelta
    note: Note | None


@attrs.frozen
class Plain:
    id: int


tailed = Schema(
    "tailed",
    version=1,
    tables=[
        Table(Note, "tailed_notes", key="id", feed=True),
        Table(Reading, "tailed_readings", key=("sensor", "at", "mood"), feed=True),
        Table(Plain, "tailed_plain", key="id"),
    ],
)
SCHEMA = f"{__name__}:tailed"


@pytest.fixture
def store(cli):
    with keelstore.open(schemas=[tailed]) as store:
        yield store


@pytest.fixture
def notes(store):
    return store.repo(Note)


@pytest.fixture
def tail(cli):
    return lambda options="", table="tailed_notes": cli(
        f"tail {table} --schema {SCHEMA} --no-follow {options}"
    )


@pytest.fixture
def start():
    """Starts the command in a process, which is killed if a test waits a minute for it."""

    def start(url, *options, stdout=subprocess.PIPE):
        command = [sys.executable, "-m", "keelstore", "tail", "tailed_notes", *options]
        path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"KEELSTORE_URL": url, "PYTHONPATH": os.pathsep.join(path)}
        environment.pop("PYTHONUNBUFFERED", None)
        process = subprocess.Popen(
            [*command, "--schema", SCHEMA],
            env=environment,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            # A shell that runs the tests in the background has them ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        (timer := threading.Timer(60, process.kill)).start()
        stack.callback(timer.join)
        stack.callback(timer.cancel)
        return process

    with ExitStack() as stack:
        yield start


def lines(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def keys(result):
    return [line["key"] for line in lines(result)]


def test_each_change_is_a_line(tail, notes):
    notes.add_many([Note(1), Note(2)])
    notes.update(2, text="é")
    notes.delete(1)
    first, kept = notes.feed().read()[0].position, {"id": 2, "text": "é"}
    assert lines(tail()) == [
        {"position": first, "kind": "added", "key": 1, "entity": None},
        {"position": first + 1, "kind": "added", "key": 2, "entity": kept},
        {"position": first + 2, "kind": "changed", "key": 2, "entity": kept},
        {"position": first + 3, "kind": "deleted", "key": 1, "entity": None},
    ]


def test_entities_and_keys_are_written_as_export_writes_them(cli, tail, store):
    at, took = datetime(2031, 3, 4, tzinfo=UTC), timedelta(seconds=1.5)
    store.repo(Reading).add(Reading(UUID(int=1), at, Mood.GLAD, Decimal(2), b"\xff", took, Note(1)))
    (exported,) = lines(cli(f"export tailed_readings --schema {SCHEMA}"))
    (line,) = lines(tail(table="tailed_readings"))
    assert list(line["entity"].items()) == list(exported.items())
    assert line["key"] == [exported["sensor"], exported["at"], exported["mood"]]


def test_it_starts_where_it_is_told(tail, notes):
    assert keys(tail()) == []
    notes.add_many(map(Note, range(2500)))
    assert keys(tail("--from-start")) == [*range(2500)]
    assert keys(tail(f"--after {notes.feed().position() - 2}")) == [2498, 2499]
    assert keys(tail("--from-now")) == []


def test_the_start_of_a_trimmed_feed_is_what_is_left(tail, notes):
    notes.add_many(map(Note, range(3)))
    notes.feed().trim(trimmed := notes.feed().position() - 1)
    result = tail("--from-start")
    assert (keys(result), f"up to position {trimmed}" in result.stderr) == ([2], True)
    result = tail(f"--after {trimmed - 1}")
    assert (result.exit_code, result.stdout, "trimmed" in result.stderr) == (1, "", True)


def test_a_consumer_goes_on_where_it_stopped(tail, notes):
    notes.add(Note(1))
    assert (keys(tail("--consumer old")), keys(tail("--consumer new --from-now"))) == ([1], [])
    notes.add(Note(2))
    assert (keys(tail("--consumer old")), keys(tail("--consumer new --from-now"))) == ([2], [2])
    assert notes.feed().consumers() == dict.fromkeys(["old", "new"], notes.feed().position())


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("tailed_plain", "", "`tailed_plain` has no feed"),
        ("tailed_note", "", "tailed_notes"),
        ("tailed_notes", "--after 7", "7 is not a position in the feed of `tailed_notes`"),
        ("tailed_notes", f"--after {2**70}", str(2**70)),
        ("tailed_notes", "--after x", "'x' is not a valid integer"),
        ("tailed_notes", "--after 0 --from-now", "only one of"),
        ("tailed_notes", "--consumer ''", "A consumer's name"),
        ("tailed_notes", "--url sqlite:///new.db", "new.db"),
    ],
)
def test_a_mistake_is_named_and_creates_nothing(tail, notes, table, options, message):
    notes.add(Note(1))
    result = tail(options, table)
    assert (result.exit_code > 0, result.stdout) == (True, "")
    assert message in result.stderr
    assert not Path("new.db").exists() and not notes.feed().consumers()


@pytest.mark.backends(*SHARED)
def test_it_prints_each_change_at_once_until_ctrl_c(url, start):
    with keelstore.open(url, schemas=[tailed]) as store, ExitStack() as stack:
        stack.callback(store.drop_schemas)
        store.repo(Note).add(Note(0))
        process = start(url)
        assert process.stderr.readline().startswith("Starting after position")
        for key in (1, 2):
            store.repo(Note).add(Note(key))
            assert json.loads(process.stdout.readline())["key"] == key
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(), process.returncode) == ("", "", 130)


@pytest.mark.parametrize("count", [1, 5000], ids=["while it waits", "while it writes"])
def test_a_closed_pipe_ends_it_quietly(notes, start, count):
    notes.add_many(Note(key, "x" * 200) for key in range(count))
    process = start("sqlite:///shop.db", "--consumer", "piped")
    first = json.loads(process.stdout.readline())["position"]
    # The pipe may be full, which must keep no writer waiting.
    notes.feed().seek("other", 0)
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (0, "")
    assert notes.feed().consumers()["piped"] == (first if count == 1 else first - 1)


def test_a_terminal_gets_no_stored_escapes(notes, start):
    notes.add(Note(1, "\x1b\x9b\u202e"))
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb") as output:  # noqa: PTH123
        assert start("sqlite:///shop.db", "--no-follow", stdout=output).wait() == 0
        assert rb"\u001b\u009b\u202e" in shown.read(65_536)


@pytest.mark.backends("postgres", "mariadb")
def test_it_goes_on_through_a_restart(backend, own_server, start):
    server = own_server(backend)
    with keelstore.open(server.url, schemas=[tailed]) as store, ExitStack() as stack:
        stack.callback(store.drop_schemas)
        store.repo(Note).add(Note(1))
        process = start(server.url, "--consumer", "restarted")
        assert json.loads(process.stdout.readline())["key"] == 1
        server.stop()
        try:
            assert any(line.startswith("Waiting for the database") for line in process.stderr)
        finally:
            server.start()
        store.repo(Note).add(Note(2))
        assert json.loads(process.stdout.readline())["key"] == 2
        process.kill()
