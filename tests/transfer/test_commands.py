"""The commands: filters, streams, messages and statuses."""

import json
import os
import pty
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import keelstore
from transfer.shop import Order, Status

ESCAPES = "\x1b[31m\x9b[b]x\u202e"


@pytest.fixture
def orders(cli):
    now = datetime.now(UTC)
    with keelstore.open() as store:
        store.repo(Order).add_many(
            [
                Order(customer="Al", placed_at=now - timedelta(days=3), items=10),
                Order(customer="Alma", placed_at=now - timedelta(days=1), status=Status.ON_HOLD),
                Order(customer="", placed_at=now - timedelta(hours=1), items=9),
                Order(customer=ESCAPES),
            ]
        )


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ("--where status=ON_HOLD", [2]),
        ("--where 'items > 1' --where items<=9", [3]),
        ("--where customer^=Al --where customer!=Al", [2]),
        ("--where customer*=lm", [2]),
        ("--where placed_at=", [4]),
        ("--where customer=AL", []),
        ("--where customer=AL --where status=open --where items>1 -i", [1]),
        ("--where customer!=AL --where customer^=aL --where customer*=M --ignore-case", [2]),
        ('--where "customer=\'"', [3]),
        ("--since 2d --order-by=-placed_at", [3, 2]),
        ("--since 2001-01-01 --timezone +05:30 --until 2h", [1, 2]),
        ("--order-by items,-id --limit 3", [4, 2, 3]),
    ],
)
def test_query_and_export_take_the_same_filters(cli, orders, filters, ids):
    assert [
        row["id"] for row in json.loads(cli(f"query orders {filters} --format json").stdout)
    ] == ids
    assert cli(f"export orders {filters} --format csv --fields id").stdout.split() == [
        "id",
        *map(str, ids),
    ]


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        (["details.n=1"], [1, 2]),
        (["details.n > 0.5"], [1, 2, 5]),
        (['details.n="1"'], [3]),
        (["details.n^=1"], [3]),
        (["details.n=true"], [4]),
        (["details.n=9007199254740993"], [5]),
        (["details.n=9007199254740992"], []),
        (["details.n="], [6]),
        (["details.to-do[1].who!="], [1]),
        (["details.to-do[1].who=über"], []),
        (["details.to-do[1].who=über", "-i"], [1]),
        (['details."a.b=\\""=x=y'], [2]),
        (["details.0=007"], [3]),
    ],
)
def test_a_filter_follows_a_path(cli, filters, ids):
    documents = [
        {"n": 1, "to-do": [0, {"who": "ÜBER"}]},
        {"n": 1.0, 'a.b="': "x=y"},
        {"n": "1", "0": "007"},
        {"n": True},
        {"n": 2**53 + 1},
        None,
    ]
    with keelstore.open() as store:
        store.repo(Order).add_many([Order(customer="Al", details=each) for each in documents])
    result = cli(["query", "orders", "--format", "json", "--where", *filters])
    assert [row["id"] for row in json.loads(result.stdout)] == ids


def test_a_count_is_not_cut_as_a_table_is(cli):
    cli("import orders -", input="customer\nBo\n" + "Al\n" * 101)
    options = ["", "--where customer=Al", "--where customer=Cy", "--limit 3", "--format json"]
    counts = [cli(f"query orders --count {each}").stdout for each in options]
    assert counts == ["102\n", "101\n", "0\n", "3\n", "102\n"]


def test_a_table_shows_stored_text_as_text(cli, orders):
    lines = cli("query orders --fields id,customer,status --where id>=4").stdout.split()
    assert lines == ["id", "customer", "status", "4", r"\x1b[31m\x9b[b]x\u202e", "open"]


def test_a_table_says_when_it_is_cut(cli):
    cli("import orders -", input="customer\n" + "Al\n" * 101)
    result = cli("query orders")
    assert (len(result.stdout.splitlines()), "--limit" in result.stderr) == (101, True)


def test_a_pipe_carries_a_table_to_another_database(cli, orders):
    exported = cli("export orders --format csv").stdout_bytes
    result = cli("import orders - --url sqlite:///other.db", input=exported)
    assert (result.stdout, result.stderr) == ("4 new, 0 duplicate (skipped), 0 refused\n", "")
    assert cli("export orders --url sqlite:///other.db").stdout == cli("export orders").stdout


def test_rejects_are_explained_on_standard_error(cli):
    result = cli("import orders - --rejects bad.csv", input="customer,items\nAl,\x1b\nBo,2\n")
    assert result.stdout == "1 new, 0 duplicate (skipped), 1 refused\n"
    assert result.stderr.endswith("line 2: `items`: '\\x1b' is not a number.\n")


def test_skipped_rows_that_differ_are_told_of(cli):
    result = cli("import orders -", input="id,customer\n1,Al\n1,Al\n1,Bo\n")
    assert "1 of the skipped rows differ" in result.stderr


def test_an_export_names_the_option_that_keeps_deleted_keys_used(cli, orders):
    assert not cli("export orders").stderr
    with keelstore.open() as store:
        store.repo(Order).delete(4)
    exported = cli("export orders")
    (option,) = re.findall("`(--last-key .*)`", exported.stderr)
    cli(f"import orders - --url sqlite:///other.db {option}", input=exported.stdout)
    cli("import orders - --url sqlite:///other.db", input="customer\nnext")
    assert json.loads(cli("export orders --url sqlite:///other.db --where id>3").stdout)["id"] == 5


@pytest.mark.parametrize("value", ["due=03/04/2031", "due=0000-00-00", "items=1,234", "weight=NaN"])
def test_a_filter_is_never_told_of_an_option_that_only_import_has(cli, orders, value):
    result = cli(["query", "orders", "--where", value])
    assert (result.exit_code, "--" in result.stderr) == (1, False)


def test_copy_reports_each_table(cli, orders):
    result = cli("copy sqlite:///shop.db sqlite:///other.db --format json")
    rows = {row["table"]: (row["rows"], row["result"]) for row in json.loads(result.stdout)}
    assert rows["orders"] == (4, "copied and verified")


@pytest.mark.backends("postgres")
def test_a_configured_password_goes_only_to_the_configured_database(cli, orders, url, monkeypatch):
    parts = keelstore.Config(url=url).url
    bare = f"postgresql://{parts.user}@{parts.host}:{parts.port}/{parts.path}"
    monkeypatch.setenv("KEELSTORE_PASSWORD", parts.password)
    refused = cli(["copy", bare, "sqlite:///other.db"])
    assert "password" in refused.stderr
    monkeypatch.setenv("KEELSTORE_URL", bare)
    assert "none of the tables" in cli(["copy", bare, "sqlite:///other.db"]).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("query order", "Did you mean `orders`"),
        ("query orders --where staus=open", "Did you mean `status`"),
        ("query orders --where status", "not a filter"),
        ("query orders --where items=x", "not a number"),
        ("query orders --where items<", "needs a value"),
        ("query orders --where items*=1", "text"),
        ("query orders --where items.a=1", "not one"),
        ("query orders --where details.a[-1]=1", "not a filter"),
        ("query orders --where details.a=null", "cannot test for null"),
        ("query orders --where details.a<", "needs a value"),
        ("""query orders --where 'details.a="\\x"'""", "not valid JSON"),
        ("query orders --where customer<a -i", "cannot ignore case"),
        ("query orders --since soon", "not a date"),
        ("query parcels --since 2d", "no time"),
        ("query orders --since 2d --time-field items", "not a number"),
        ("query orders --url sqlite:///new.db", "no database"),
        ("export orders --url sqlite:///new.db -o new.csv", "no database"),
        ("export orders -o missing/new.csv", "Cannot write"),
        ("import orders missing.csv", "Cannot read missing.csv"),
        ("import orders keelstore.toml", "Nothing was written"),
        ("import orders keelstore.toml --encoding nope", "not an encoding"),
        ("import order keelstore.toml --url sqlite:///new.db", "Did you mean"),
        ("copy sqlite:///new.db sqlite:///new2.db", "no database"),
        ("copy nope://me:CANARY@localhost/a sqlite:///new.db", "scheme"),
    ],
)
def test_a_failure_is_one_line_and_creates_nothing(cli, orders, command, message):
    result = cli(command)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert "CANARY" not in result.stderr
    assert not list(Path().glob("new*"))


@pytest.mark.parametrize("command", ["copy", "export", "import", "query"])
def test_help_has_an_example(cli, command):
    assert f"Example: keelstore {command} " in cli([command, "--help"]).stdout


def on_a_terminal(arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "TERM": "xterm"}
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb") as output:  # noqa: PTH123
        command = [sys.executable, "-m", "keelstore", *arguments.split()]
        subprocess.run(command, env=environment, stdout=output, stderr=output, check=True)
        return shown.read(65_536).decode()


def test_a_terminal_gets_progress_and_no_stored_escapes(orders):
    assert "orders: 4 rows" in on_a_terminal("export orders -o orders.csv")
    assert r"\u001b[31m\u009b[b]x\u202e" in on_a_terminal("export orders --format csv")
