"""Running checks against a database, and what came of them."""

import traceback
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

import keelstore
from keelstore_conformance.checks import Check
from keelstore_conformance.lab import Mismatch, Target


@attrs.frozen
class Failure:
    area: str
    rule: str
    expected: str
    got: str
    #: The traceback, and for random calls the script that led there.
    details: str


@attrs.define
class Report:
    """Counts start from every check in the suite, so one that did not run has not passed."""

    url: str
    #: What the backend says it is not.
    declares: list[str]
    totals: dict[str, int]
    passed: dict[str, int]
    failures: list[Failure] = attrs.Factory(list)
    #: The names that were not tried, because the database already has them.
    names_taken: list[str] = attrs.Factory(list)

    @classmethod
    def begin(cls, target: Target, suite: Sequence[Check]) -> "Report":
        with keelstore.open(target.config, plugins=target.plugins) as store:
            declares = ["not durable"] * (not store.durable)
            declares += ["not shared between processes"] * (not store.shared)
        totals = Counter(check.area for check in suite)
        return cls(str(target.config.url), declares, dict(totals), dict.fromkeys(totals, 0))

    @property
    def not_run(self) -> int:
        return sum(self.totals.values()) - sum(self.passed.values()) - len(self.failures)

    @property
    def conforms(self) -> bool:
        return self.passed == self.totals

    def run(self, check: Check, target: Target) -> None:
        try:
            check.run(target)
        except Exception as error:
            judged = isinstance(error, Mismatch)
            expected, got = (
                error.args if judged else ("no error", f"{type(error).__name__}: {error}")
            )
            self.failures.append(
                Failure(check.area, check.rule, expected, got, traceback.format_exc())
            )
        else:
            self.passed[check.area] += 1
        self.names_taken = sorted(target.taken)

    def as_data(self) -> dict[str, Any]:
        return {**attrs.asdict(self), "not_run": self.not_run, "conforms": self.conforms}


def matrix(reports: Sequence[Report]) -> list[list[str]]:
    """Areas by backend, under a header."""
    schemes = [report.url.partition(":")[0] for report in reports]
    names = [s if schemes.count(s) == 1 else f"{s} ({n})" for n, s in enumerate(schemes, 1)]
    rows = [
        [area, *(f"{r.passed[area]}/{r.totals[area]}" for r in reports)]
        for area in reports[0].totals
    ]
    total = [f"{sum(r.passed.values())}/{sum(r.totals.values())}" for r in reports]
    return [["area", *names], *rows, ["all", *total]]


def not_tried(names: Iterable[str]) -> str:
    return f"These names were not tried, since the database has them: {', '.join(sorted(names))}"


def remarks(report: Report) -> list[str]:
    """The verdict on one backend, then three lines for each failure."""
    verdict = (
        "conforms"
        if report.conforms
        else f"{len(report.failures)} failed, {report.not_run} not run"
    )
    declared = f" (declared {' and '.join(report.declares)})" if report.declares else ""
    lines = [f"{report.url}: {verdict}{declared}"]
    if report.names_taken:
        lines.append(f"  {not_tried(report.names_taken)}")
    for failure in report.failures:
        lines += [
            f"  rule:     {failure.area}: {failure.rule}",
            f"  expected: {failure.expected}",
            f"  got:      {failure.got}",
        ]
    return lines
