"""Copying from databases that other programs made."""

import re
import secrets
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

import keelstore
import raw
from keelstore import transfer
from keelstore.domains import crawler, cronlog, jobs, telemetry, timetrack
from keelstore.transfer import BadRow, TransferError
from keelstore_conformance.tables import Sample
from transfer import originals
from transfer.shop import Order, Status, shop

TIME = datetime(2025, 12, 10, 12, 5, 30, tzinfo=UTC)
on_sqlite = pytest.mark.backends("sqlite")


@pytest.fixture
def copied(url, fresh):
    """Makes some tables, and returns a function that copies them, and its target."""
    prefix, made = f"f{secrets.token_hex(4)}_", []

    def make(schema, statements):
        script = [re.sub(r" @", f" {prefix}", statement) for statement in statements]
        raw.execute(url, *script)
        made.extend(re.findall(r"CREATE TABLE (\w+)", " ".join(script)))
        source, target = keelstore.Config(url=url, prefix=prefix), fresh("memory://", schema)

        def copy(leave_behind=True, **options):
            return transfer.copy(source, target, leave_behind=leave_behind, **options)

        return copy, lambda entity: target.repo(entity).where().all()

    yield make
    raw.execute(url, *(f"DROP TABLE {name}" for name in reversed(made)))


@on_sqlite
def test_telemetry_in_the_service_layout(copied):
    copy, rows = copied(telemetry.schema, originals.TELEMETRY)
    notes = copy().notes
    first, second, third = runs = rows(telemetry.Run)
    assert {(run.start_time, run.updated_at) for run in runs} == {(TIME, TIME)}
    assert (first.duration_ms, first.api_posted, third.api_posted, third.id) == (0, True, False, 9)
    assert repr(first.metrics_json) == "{'b': 1, 'a': [2.0]}"
    assert second.metrics_json == {"unparsed": "not json"}
    assert (first.run_id, second.run_id[:-8]) == ("a", "a-duplicate-")
    assert any(second.run_id in note for note in notes)
    assert [(e.id, e.payload_json) for e in rows(telemetry.RunEvent)] == [(5, {"n": 1})]
    assert rows(telemetry.Commit)[0].created_at == TIME
    assert not any(table.written for table in copy().tables)


@on_sqlite
def test_telemetry_in_the_setup_layout(copied):
    copy, rows = copied(telemetry.schema, originals.TELEMETRY_SETUP)
    assert any("created_at` became the time of the copy" in note for note in copy().notes)
    assert [(run.id, run.run_id, run.status) for run in rows(telemetry.Run)] == [
        *((1, "a", "running"), (2, "b", "running"))
    ]
    assert not any(table.written for table in copy().tables)


@on_sqlite
def test_the_time_tracker_and_the_consent_that_it_needs(copied):
    copy, rows = copied(timetrack.schema, originals.TIMETRACK)
    with pytest.raises(
        TransferError, match=r"schema_info, \w+events\.machine_id\..*--leave-behind"
    ):
        copy(leave_behind=False)
    assert not rows(timetrack.Event)
    copy()
    ((event,), (stream,)) = rows(timetrack.Event), rows(timetrack.Stream)
    assert (event.timestamp, event.pane_id, event.assignment_source) == (TIME, "007", None)
    assert (stream.time_direct_ms, stream.needs_recompute) == (0, True)
    assert [tag.tag for tag in rows(timetrack.StreamTag)] == ["Work", "work"]
    assert [session.user_prompts for session in rows(timetrack.AgentSession)] == [("é",), ()]


@on_sqlite
def test_jobs_are_known_to_be_in_utc(copied):
    copy, rows = copied(jobs.schema, originals.JOBS)
    assert any("users.password_hash" in n for n in copy(timezone=ZoneInfo("Asia/Tokyo")).notes)
    (job,) = rows(jobs.Job)
    assert (job.id, job.created_at, job.parameters, job.progress) == (4, TIME, {"feed_id": 3}, 0)
    assert not any(table.written for table in copy().tables)


@pytest.mark.backends("postgres")
def test_the_crawler(copied):
    copy, rows = copied(crawler.schema, originals.CRAWLER)
    copy()
    (run,), (error,) = rows(crawler.Run), rows(crawler.CrawlError)
    assert (run.created_at, run.max_depth, run.respect_robots) == (TIME, 3, False)
    assert (error.class_, error.run_id) == ("dns", run.id)
    assert len(rows(crawler.Page)[0].canonical_url) == 8000
    assert rows(crawler.HostStats)[0].reuse_rate == 1 / 3
    assert [(edge.dst_host, edge.count) for edge in rows(crawler.Edge)] == [("B", 2), ("a", 1)]


@pytest.mark.backends("mariadb", "mysql")
def test_the_cron_log_needs_a_zone(copied):
    copy, rows = copied(cronlog.schema, originals.CRONLOG)
    with pytest.raises(BadRow, match=r"cron_log, id 1: `started_at`.*--timezone"):
        copy()
    copy(timezone=ZoneInfo("Europe/Paris"))
    winter, summer = rows(cronlog.CronRun)
    assert (winter.started_at, summer.started_at) == (TIME, TIME.replace(month=7))
    assert (winter.memory_peak_mb, summer.memory_peak_mb) == (Decimal("12.50"), 0)
    assert (winter.metadata, summer.metadata) == ({"note": "é"}, "[1]")
    assert (winter.error_messages, winter.date_modified) == ('["😀"]', TIME)


@on_sqlite
def test_an_orms_spellings_convert(copied):
    copy, rows = copied(
        shop,
        [
            """CREATE TABLE @Orders (ID integer PRIMARY KEY, Customer varchar(20),
                status varchar(7), price decimal(10, 2), paid bool, due date, placedAt datetime)""",
            """INSERT INTO @Orders VALUES
                (1, 'Al', 'ON_HOLD', 19.9, 't', '2025-12-10', '2025-12-10 12:05:30.000000')""",
        ],
    )
    assert any("no table" in note for note in copy(timezone=UTC).notes)
    assert rows(Order) == [
        Order(
            id=1,
            customer="Al",
            status=Status.ON_HOLD,
            price=Decimal("19.90"),
            paid=True,
            due=TIME.date(),
            placed_at=TIME,
        )
    ]


@pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")
def test_a_native_json_column_keeps_a_string_a_string(copied):
    copy, rows = copied(
        shop,
        [
            "CREATE TABLE @samples (id int PRIMARY KEY, data json)",
            """INSERT INTO @samples VALUES (1, '"12"'), (2, '{"a": [true]}'), (3, NULL)""",
        ],
    )
    copy()
    assert [sample.data for sample in rows(Sample)] == ["12", {"a": [True]}, None]


@pytest.mark.backends("mariadb", "mysql")
def test_a_timestamp_column_holds_an_instant_whatever_zone_is_named(copied):
    copy, rows = copied(
        shop,
        [
            "CREATE TABLE @samples (id int PRIMARY KEY, time timestamp NULL)",
            f"INSERT INTO @samples VALUES (1, from_unixtime({TIME.timestamp():.0f}))",
        ],
    )
    copy(timezone=ZoneInfo("Europe/Paris"))
    assert rows(Sample)[0].time == TIME


@on_sqlite
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("(7, 'Al', 'many')", "id 7: `items`: 'many' is not a number"),
        ("(7, NULL, 1)", "id 7: `customer` is required"),
        ("(7, 'Al', -1)", "id 7: .*`items_ge`"),
        ("(1, 'Bo', 1)", "id 1: Another row"),
    ],
)
def test_a_row_that_does_not_fit_is_named_and_nothing_is_copied(copied, values, message):
    table = "CREATE TABLE @orders (id integer, customer text, items integer)"
    copy, rows = copied(shop, [table, f"INSERT INTO @orders VALUES (1, 'Al', 1), {values}"])
    with pytest.raises(BadRow, match=message):
        copy()
    assert not rows(Order)


@pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize("bad", ["NULL, 1", "'Al', -1"])
def test_a_copy_that_fails_with_rows_still_unread_ends_cleanly(copied, bad):
    others = ", ".join(f"({number}, 'Al', 1)" for number in range(2, 3_000))
    table = "CREATE TABLE @orders (id integer PRIMARY KEY, customer text, items integer)"
    copy, _ = copied(shop, [table, f"INSERT INTO @orders VALUES (1, {bad}), {others}"])
    with pytest.raises(BadRow, match="id 1: "):
        copy()


@pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO {} VALUES (1, 'Al')",
        "UPDATE {} SET customer = 'AL'",
        "UPDATE {} SET id = 2",
        "DELETE FROM {}",
    ],
)
def test_a_source_that_changes_fails_the_copy(copied, url, change):
    def write_meanwhile(table, rows):
        names.append(table)
        if table.endswith("(verifying)"):
            raw.execute(url, change.format(names[0]))

    names, table = [], "CREATE TABLE @orders (id integer, customer text)"
    copy, _ = copied(shop, [f"{table} {raw.innodb(url)}", "INSERT INTO @orders VALUES (1, 'Al')"])
    with pytest.raises(TransferError, match="source has changed"):
        copy(progress=write_meanwhile)


@pytest.mark.backends("mariadb", "mysql")
@pytest.mark.parametrize("zero", ["0000-00-00", "2031-00-00"])
def test_a_zero_date_is_named_with_an_option_that_copy_has(copied, cli, zero):
    table = "CREATE TABLE @orders (id int PRIMARY KEY, customer text, due date)"
    copy, rows = copied(shop, [table, f"INSERT INTO @orders VALUES (7, 'Al', '{zero}')"])
    with pytest.raises(BadRow, match=f"id 7: `due`.*zero date.*`--null '{zero}'`"):
        copy()
    assert "--null" in cli("copy --help").stdout
    copy(reading=transfer.Reading(nulls=(zero,)))
    assert rows(Order) == [Order(id=7, customer="Al")]


@on_sqlite
def test_a_columns_other_values_settle_its_dates(copied):
    table = "CREATE TABLE @orders (id integer PRIMARY KEY, customer text, due text)"
    values = "(NULL, 'Al', '03.04.2031'), " * 2_500 + "(NULL, 'Bo', '30.11.2031')"
    copy, rows = copied(shop, [table, f"INSERT INTO @orders VALUES {values}"])
    copy()
    assert {str(order.due) for order in rows(Order)} == {"2031-04-03", "2031-11-30"}


@pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")
def test_a_column_in_two_conventions_ends_the_copy_cleanly(copied):
    days = ["03/04/2031", *["30/11/2031"] * 2_500, *["11/30/2031"] * 2_500]
    values = ", ".join(f"({number}, 'Al', '{day}')" for number, day in enumerate(days))
    table = "CREATE TABLE @orders (id integer PRIMARY KEY, customer text, due text)"
    copy, _ = copied(shop, [table, f"INSERT INTO @orders VALUES {values}"])
    with pytest.raises(TransferError, match="written in two ways"):
        copy()


@on_sqlite
def test_a_null_that_becomes_a_default_is_noted(copied):
    table = "CREATE TABLE @orders (id integer PRIMARY KEY, customer text, items int, due date)"
    copy, _ = copied(shop, [table, "INSERT INTO @orders VALUES (1, 'Al', NULL, NULL)"])
    (note,) = (note for note in copy().notes if note.startswith("Nulls"))
    assert note.endswith("orders.items` became the field's default.")
