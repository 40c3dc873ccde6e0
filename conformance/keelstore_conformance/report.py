"""Running checks against a database, and what came of them."""

import traceback
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import attrs

import keelstore
from keelstore_conformance.checks import Check
from keelstore_conformance.lab import CALLS, Mismatch, Target
from keelstore_conformance.watch import watched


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
    #: The areas that were not asked for.
    left_out: Sequence[str] = ()
    failures: list[Failure] = attrs.Factory(list)
    #: The names that were not tried, because the database already has them.
    names_taken: list[str] = attrs.Factory(list)
    #: What the checks made and could not remove.
    left_behind: list[str] = attrs.Factory(list)

    @classmethod
    def begin(cls, target: Target, suite: Sequence[Check], left_out: Sequence[str] = ()) -> Self:
        def declared() -> list[str]:
            with keelstore.open(target.config, plugins=target.plugins) as store:
                claims = {"durable": store.durable, "shared between processes": store.shared}
            return [f"not {words}" for words, is_so in claims.items() if not is_so]

        url, totals = str(target.config.url), dict(Counter(check.area for check in suite))
        try:
            declares = watched(declared, target, target.timeout)
        except Mismatch as hung:
            raise keelstore.Unavailable(f"Opening and closing {url}: {hung}.") from hung
        return cls(url, declares, totals, dict.fromkeys(totals, 0), left_out)

    @property
    def not_run(self) -> int:
        return sum(self.totals.values()) - sum(self.passed.values()) - len(self.failures)

    @property
    def conforms(self) -> bool:
        return self.passed == self.totals and not self.left_out

    def run(self, check: Check, target: Target) -> None:
        scale = target.calls / CALLS if check.area == "random_calls" else 1
        try:
            watched(lambda: check.run(target), target, target.timeout * scale)
        except Exception as error:
            raised = "no error", f"{type(error).__name__}: {error}"
            expected, got = error.args if isinstance(error, Mismatch) else raised
            details = traceback.format_exc()
            self.failures.append(Failure(check.area, check.rule, expected, got, details))
        else:
            self.passed[check.area] += 1
        finally:
            self.names_taken, self.left_behind = sorted(target.taken), [*target.to_undo]

    def as_data(self) -> dict[str, Any]:
        return {**attrs.asdict(self), "not_run": self.not_run, "conforms": self.conforms}


def matrix(reports: Sequence[Report]) -> list[list[str]]:
    """Areas by backend, under a header."""
    schemes = [report.url.partition(":")[0] for report in reports]
    names = [s if schemes.count(s) == 1 else f"{s} ({n})" for n, s in enumerate(schemes, 1)]
    areas = reports[0].totals
    rows = [[area, *(f"{r.passed[area]}/{r.totals[area]}" for r in reports)] for area in areas]
    total = [f"{sum(r.passed.values())}/{sum(r.totals.values())}" for r in reports]
    return [["area", *names], *rows, ["all", *total]]


def not_tried(names: Iterable[str]) -> str:
    return f"These names were not tried, since the database has them: {', '.join(sorted(names))}"


def remarks(report: Report) -> list[str]:
    """The verdict on one backend, then three lines for each failure."""
    verdict = f"{len(report.failures)} failed, {report.not_run} not run"
    if report.conforms:
        verdict = "conforms"
    elif report.left_out:
        verdict += f", in a partial run that left out {len(report.left_out)} areas"
    declared = f" (declared {' and '.join(report.declares)})" if report.declares else ""
    lines = [f"{report.url}: {verdict}{declared}"]
    if report.names_taken:
        lines.append(f"  {not_tried(report.names_taken)}")
    lines += [f"  Could not remove {what}" for what in report.left_behind]
    for failure in report.failures:
        lines += [
            f"  rule:     {failure.area}: {failure.rule}",
            f"  expected: {failure.expected}",
            f"  got:      {failure.got}",
        ]
    return lines
