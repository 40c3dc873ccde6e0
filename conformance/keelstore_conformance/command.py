"""`keelstore conformance`."""

import os
import threading
from typing import TYPE_CHECKING

import click

from keelstore import Config, ConfigError
from keelstore.cli.output import printable, show, show_json
from keelstore.errors import suggest

if TYPE_CHECKING:
    from keelstore_conformance.checks import Check
    from keelstore_conformance.lab import Target
    from keelstore_conformance.report import Report


@click.command(
    epilog="Example: keelstore conformance memory:// sqlite:///scratch.db",
    context_settings={"show_default": True},
)
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option("--format", type=click.Choice(["table", "json", "markdown"]), default="table")
@click.option(
    "--calls",
    type=click.IntRange(1_500),
    default=1_500,
    help="How many random calls to compare with the reference.",
)
@click.option("--seed", default=0, help="Chooses the random calls.")
@click.option(
    "--area", "areas", metavar="NAME", multiple=True, help="Run only this area. May be repeated."
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 86_400),
    default=180,
    help="When a check counts as hung. The random calls get this long for each 1,500.",
)
def conformance(
    urls: tuple[str, ...],
    format: str,
    calls: int,
    seed: int,
    areas: tuple[str, ...],
    timeout: int,
) -> None:
    """Hold backends to keelstore's rules.

    The checks touch only the tables that they make, and remove those, so a database in
    use is safe. The exit status is 0 only if every check that was asked for ran and passed.
    """
    from keelstore_conformance.checks import AREAS, all_checks
    from keelstore_conformance.lab import Target
    from keelstore_conformance.report import Report
    from keelstore_conformance.watch import GRACE, stopping_cleanly

    for area in areas:
        if area not in AREAS:
            raise click.UsageError(f"There is no area `{area}`. {suggest(area, AREAS)}")
    left_out = [area for area in AREAS if areas and area not in areas]
    try:
        suite = [check for check in all_checks() if check.area not in left_out]
    except ImportError as error:
        advice = "Install the `conformance` extra: keelstore[conformance]."
        raise ConfigError(f"{error}. {advice}") from error
    targets = [Target(Config.load(url=url), (), calls, seed, timeout) for url in urls]
    try:
        reports = [Report.begin(target, suite, left_out) for target in targets]
        with stopping_cleanly(targets):
            for target, report in zip(targets, reports, strict=True):
                _run(suite, target, report)
        _print(reports, format)
    finally:
        if any(target.stopped.is_set() for target in targets):
            # At exit Python waits for some threads, and a backend's own may be stuck.
            last_resort = threading.Timer(GRACE, os._exit, [1])
            last_resort.daemon = True
            last_resort.start()
    if any(report.passed != report.totals for report in reports):
        raise SystemExit(1)


def _run(suite: "list[Check]", target: "Target", report: "Report") -> None:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True, markup=False)
    click.echo(f"Running {len(suite)} checks on {report.url}", err=True)
    for area, total in report.totals.items():
        checks = [check for check in suite if check.area == area]
        shown = track(checks, area, console=console, transient=True)
        for check in shown if console.is_terminal else checks:
            # A stuck check may hold locks, so later ones would prove nothing.
            if target.stopped.is_set():
                return
            report.run(check, target)
        click.echo(f"{area}: {report.passed[area]}/{total}", err=True)


def _print(reports: "list[Report]", format: str) -> None:
    from keelstore_conformance.report import matrix, remarks

    if format == "json":
        show_json([report.as_data() for report in reports])
        return
    header, *rows = matrix(reports)
    lines = [printable(line) for report in reports for line in remarks(report)]
    if format == "table":
        show(header, rows)
    else:
        for row in (header, ["---", *["--:"] * len(reports)], *rows):
            click.echo(f"| {' | '.join(row)} |")
        lines = ["```text", *lines, "```"]
    click.echo("\n".join(["", *lines]))
