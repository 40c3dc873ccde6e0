"""Each domain's commands, for people and for scripts."""

import json
import subprocess
import sys

import attrs
import pytest
from click.testing import CliRunner

import keelstore
from domains import jobs_1
from domains.clock import DAY
from keelstore.cli import main
from keelstore.domains import crawler, cronlog, jobs, telemetry, timetrack

pytestmark = pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")
AWKWARD = "[bold]x\x1b[31m"
PREFIXED = cronlog.schema.with_prefix("clic_")


@pytest.fixture
def ask(url):
    def invoke(*arguments, fails=False, as_json=True):
        options = ["--url", url, *["--format", "json"] * as_json]
        result = CliRunner().invoke(main, [*arguments, *options], catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return json.loads(result.stdout) if as_json and not fails else result.output

    return invoke


@pytest.fixture
def long_ago(open_store, clock):
    """Opens a domain with a clock 100 days behind the real one, which the commands use."""
    clock.now = open_store(clock=None).now() - 100 * DAY
    return open_store


def shows_text_as_text(ask, *command):
    table = ask(*command, as_json=False)
    return r"[bold]x\x1b[31m" in table and "\x1b" not in table


def cleans_up(ask, *command, **changed):
    """A dry run foretells the real one, which leaves nothing to do."""
    assert ask(*command, "--dry-run") == changed | {"dry_run": True}
    assert ask(*command, "--compact") == changed | {"dry_run": False}
    return not any(ask(*command).values())


def test_telemetry(long_ago, ask):
    runs = telemetry.Telemetry(long_ago("telemetry"))
    runs.end(runs.start("seo", AWKWARD, run_id="done"))
    runs.start("faq", "crawl", run_id="stuck")
    assert [run["run_id"] for run in ask("telemetry", "runs")] == ["stuck", "done"]
    assert len(ask("telemetry", "runs", "--status", "success", "--agent", "seo")) == 1
    assert ask("telemetry", "summary")["runs_per_status"] == {"running": 1, "success": 1}
    assert shows_text_as_text(ask, "telemetry", "runs")
    assert "1 day" in ask("telemetry", "cleanup", "--older-than", "1h", fails=True)
    assert cleans_up(ask, "telemetry", "cleanup", "--stale", "faq", cancelled=1, deleted=2)


def test_crawler(long_ago, ask, clock):
    crawls = crawler.Crawler(long_ago("crawler"))
    run = crawls.create_run("http://a.test")
    fields = {"url": "u", "canonical_url": "u", "depth": 0, "discovered_at": clock.now}
    crawls.add_page(crawler.Page(run_id=run.id, host=AWKWARD, **fields))
    assert [(r["id"], r["pages"]) for r in ask("crawler", "runs")] == [(str(run.id), 1)]
    assert ask("crawler", "summary", str(run.id))["pages_fetched"] == 1
    assert shows_text_as_text(ask, "crawler", "summary")
    assert cleans_up(ask, "crawler", "cleanup", deleted=1)
    assert "no crawl" in ask("crawler", "summary", fails=True)


def test_timetrack(long_ago, ask, clock):
    tracker = timetrack.TimeTrack(long_ago("timetrack"))
    times = {"first_event_at": clock.now, "last_event_at": clock.now, "time_direct_ms": 5}
    tracker.insert_stream(timetrack.Stream(id="s", **times))
    tracker.add_tag("s", AWKWARD)
    assert [stream["tags"] for stream in ask("timetrack", "streams")] == [[AWKWARD]]
    spent = [ask("timetrack", "summary", "--since", age)["time_direct_ms"] for age in ("1w", "15w")]
    assert spent == [0, 5]
    assert shows_text_as_text(ask, "timetrack", "streams")
    assert cleans_up(ask, "timetrack", "cleanup", deleted=1)


def test_jobs(long_ago, ask):
    queue = jobs.Jobs(long_ago("jobs"))
    running, pending = (queue.enqueue(AWKWARD, queue.user().id, total=4) for _ in range(2))
    queue.report_progress(queue.start(running.id), 3)
    (listed,) = ask("jobs", "list", "--status", "running")
    assert (listed["id"], listed["progress"], listed["total"]) == (running.id, 3, 4)
    assert "Cancelled" in ask("jobs", "cancel", str(pending.id), as_json=False)
    assert "no pending" in ask("jobs", "cancel", str(pending.id), as_json=False, fails=True)
    assert [(row["running"], row["cancelled"]) for row in ask("jobs", "summary")] == [(1, 1)]
    assert shows_text_as_text(ask, "jobs", "list") and listed["run_after"]
    assert "pending again" in ask("jobs", "retry", str(pending.id), as_json=False)
    assert "no failed" in ask("jobs", "retry", str(pending.id), as_json=False, fails=True)
    queue.fail(queue.start(pending.id), "no", retry=False, traceback=f"first\n{AWKWARD}\n")
    shown = ask("jobs", "show", str(pending.id))
    assert keelstore.load(jobs.Job, shown) == queue.get(pending.id)
    text = ask("jobs", "show", str(pending.id), as_json=False)
    assert text.endswith("\n\nfirst\n[bold]x\\x1b[31m\n") and "\x1b" not in text
    assert "no job 99" in ask("jobs", "show", "99", fails=True)
    queue.schedule("nightly", "0 3 * * *", AWKWARD)
    assert [row["cron"] for row in ask("jobs", "schedules")] == ["0 3 * * *"]
    assert ask("jobs", "cleanup", "--dry-run") == {"deleted": 1, "failed": 1, "dry_run": True}
    assert ask("jobs", "cleanup") == {"deleted": 1, "failed": 1, "dry_run": False}
    assert "Cannot import" in ask("jobs", "work", "no_such:thing", as_json=False, fails=True)


@attrs.frozen
class Account:
    number: int


ACCOUNTS = keelstore.Table(Account, "accounts", key="number")
HOSTED_JOBS, JOBS_WITH_ACCOUNTS = jobs.schema_for(Account), jobs.schema_for(ACCOUNTS)


@pytest.mark.parametrize("prefix", ["", "app_"])
def test_jobs_of_a_hosts_users(open_store, ask, monkeypatch, prefix):
    host = keelstore.Schema("host", version=1, tables=[ACCOUNTS])
    job = jobs.Jobs(open_store(host, HOSTED_JOBS, prefix=prefix)).enqueue("a")
    monkeypatch.setenv("KEELSTORE_PREFIX", prefix)
    assert "Cancelled" in ask("jobs", "cancel", str(job.id), as_json=False)
    for given in ([], ["--schema", f"{__name__}:HOSTED_JOBS"]):
        assert [row["cancelled"] for row in ask("jobs", "summary", *given)] == [1]


@pytest.mark.parametrize("prefix", ["", "app_"])
def test_jobs_whose_schema_brings_other_users(open_store, ask, monkeypatch, prefix):
    store = open_store(JOBS_WITH_ACCOUNTS, prefix=prefix)
    job = jobs.Jobs(store).enqueue("a", store.repo(Account).add(Account(7)).number)
    monkeypatch.setenv("KEELSTORE_PREFIX", prefix)
    assert "Cancelled" in ask("jobs", "cancel", str(job.id), as_json=False)
    for given in ([], ["--schema", f"{__name__}:JOBS_WITH_ACCOUNTS"]):
        assert [row["cancelled"] for row in ask("jobs", "summary", *given)] == [1]
    assert store.status()[0].ok


def test_jobs_whose_schema_brings_more_than_users(open_store, ask):
    open_store(jobs.schema_for(keelstore.Table(Account, "accounts", key="number", feed=True)))
    assert "--schema" in ask("jobs", "summary", fails=True)


def test_jobs_of_version_1_ask_for_the_upgrade(open_store, ask):
    open_store(jobs_1.SCHEMA)
    assert "keelstore migrate" in ask("jobs", "summary", fails=True)


def test_cronlog_in_the_form_that_is_configured(long_ago, ask, monkeypatch):
    with cronlog.CronLog(long_ago(PREFIXED)).run(cronlog.Origin.SEO, AWKWARD) as run:
        run.failed("no")
    assert "no schema" in ask("cronlog", "runs", fails=True)
    monkeypatch.setenv("KEELSTORE_SCHEMAS", f"{__name__}:PREFIXED")
    assert [row["failure_count"] for row in ask("cronlog", "runs", "--origin", "seo")] == [1]
    assert ask("cronlog", "summary", "--since", "101d")["state"] == "failed"
    assert [day["failed_runs"] for day in ask("cronlog", "days", "--since", "101d")] == [1]
    assert shows_text_as_text(ask, "cronlog", "runs")
    assert "such as" in ask("cronlog", "days", "--since", "soon", fails=True)
    assert cleans_up(ask, "cronlog", "cleanup", deleted=1)


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("domain", ["telemetry", "crawler", "timetrack", "jobs", "cronlog"])
def test_a_mistyped_url_creates_no_database(ask, tmp_path, domain):
    for command in ("summary", "cleanup"):
        ask(domain, command, fails=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("domain", ["telemetry", "timetrack"])
def test_a_misspelt_log_creates_no_database(ask, tmp_path, domain):
    assert "No such file" in ask(domain, "import", "nothing.jsonl", fails=True)
    assert list(tmp_path.iterdir()) == []


def test_a_report_does_not_import_what_moves_data(long_ago, url):
    long_ago("telemetry")
    program = f"""
import sys, keelstore.cli
keelstore.cli.main(["telemetry", "cleanup", "--url", {url!r}], standalone_mode=False)
print(*[name.split(".")[2] for name in sys.modules if name.startswith("keelstore.transfer.")])
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert sorted(output.splitlines()[-1].split()) == ["ages", "batches"]


def test_help_and_opening_import_no_domain():
    program = """
import sys, keelstore, keelstore.cli
keelstore.open("memory://").close()
keelstore.cli.main(["--help"], standalone_mode=False)
print(*{name.split(".")[2] for name in sys.modules if name.startswith("keelstore.domains.")})
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "timetrack" in output
    assert set(output.splitlines()[-1].split()) == {"plugin"}
