"""The conformance suite itself: what it catches, reports and leaves behind."""

import json
import signal
import subprocess
import sys
import time

import apsw
import pytest
from click.testing import CliRunner

from broken_backends import BROKEN
from keelstore import Config
from keelstore.cli import main
from keelstore_conformance import checks
from keelstore_conformance.lab import Mismatch, Target, expect, refused
from keelstore_conformance.report import Report


def tables_in(path):
    connection = apsw.Connection(str(path))
    return [
        name
        for (name,) in connection.execute(
            "SELECT name FROM sqlite_master WHERE name NOT LIKE 'sqlite%'"
        )
    ]


@pytest.mark.parametrize(("area", "plugin"), [b[1:] for b in BROKEN], ids=[b[0] for b in BROKEN])
def test_a_broken_backend_is_caught_by_its_area(area, plugin):
    target = Target(Config(url="broken://"), [plugin])
    suite = [check for check in checks.all_checks() if check.area == area]
    report = Report.begin(target, suite)
    for check in suite:
        report.run(check, target)
        if any(failure.expected != "no error" for failure in report.failures):
            break
    assert report.failures
    assert not report.conforms
    # A backend that failed at everything would prove nothing about the area.
    checks.Check("", lambda lab: lab.open()).run(target)


@pytest.mark.parametrize(
    ("got", "expected"), [(1, True), (1.0, 1), ({"a": 1, "b": 2}, {"b": 2, "a": 1})]
)
def test_equal_is_not_enough(got, expected):
    with pytest.raises(Mismatch):
        expect(got, expected)


def test_a_refusal_must_happen_and_match():
    with pytest.raises(Mismatch, match="no error"), refused(KeyError):
        pass
    with pytest.raises(Mismatch, match="got KeyError"), refused(LookupError):
        raise KeyError


@pytest.fixture
def small_suite(monkeypatch):
    def it_fails(lab):
        from keelstore_conformance.tables import COUNTERS

        expect(lab.repo(COUNTERS).where().count(), 1)

    suite = [checks.all_checks()[0], checks.Check("ranges", it_fails)]
    monkeypatch.setattr(checks, "all_checks", lambda: suite)
    return suite


def test_a_failure_is_reported_as_rule_expected_and_got(small_suite, tmp_path):
    result = CliRunner().invoke(main, ["conformance", "memory://", f"sqlite:///{tmp_path}/a.db"])
    assert result.exit_code == 1
    assert [line.split() for line in result.stdout.splitlines()[:4]] == [
        ["area", "memory", "sqlite"],
        ["values", "1/1", "1/1"],
        ["ranges", "0/1", "0/1"],
        ["all", "1/2", "1/2"],
    ]
    assert "rule:     ranges: it fails\n  expected: 1\n  got:      0" in result.stdout
    assert "declared not durable and not shared between processes" in result.stdout
    assert tables_in(tmp_path / "a.db") == []


def test_the_report_comes_as_json_and_as_markdown(small_suite):
    small_suite.pop()
    result = CliRunner().invoke(main, ["conformance", "memory://", "--format", "json"])
    (report,) = json.loads(result.stdout)
    assert (result.exit_code, report["conforms"], report["passed"]) == (0, True, {"values": 1})
    result = CliRunner().invoke(main, ["conformance", "memory://", "--format", "markdown"])
    assert result.stdout.startswith("| area | memory |\n| --- | --: |\n| values | 1/1 |\n")


def test_ctrl_c_cleans_up_and_does_not_pass(tmp_path):
    file = tmp_path / "a.db"
    apsw.Connection(str(file)).execute("CREATE TABLE mine (x)")
    command = [
        sys.executable,
        "-m",
        "keelstore",
        "conformance",
        f"sqlite:///{file}",
        "--format=json",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        deadline = time.monotonic() + 60
        while file.stat().st_size < 20_000 and time.monotonic() < deadline:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        (report,) = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, report["conforms"], report["not_run"] > 0) == (1, False, True)
    assert tables_in(file) == ["mine"]
