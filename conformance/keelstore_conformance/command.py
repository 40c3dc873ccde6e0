"""`keelstore conformance`."""

from typing import TYPE_CHECKING

import click

from keelstore import Config, ConfigError
from keelstore.cli.output import printable, show, show_json

if TYPE_CHECKING:
    from keelstore_conformance.report import Report


@click.command(epilog="Example: keelstore conformance memory:// sqlite:///scratch.db")
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option(
    "--format",
    "format_",
    type=click.Choice(["table", "json", "markdown"]),
    default="table",
    show_default=True,
)
@click.option(
    "--calls",
    type=click.IntRange(1_500),
    default=1_500,
    show_default=True,
    help="How many random calls to compare with the reference.",
)
@click.option("--seed", default=0, show_default=True, help="Chooses the random calls.")
def conformance(urls: tuple[str, ...], format_: str, calls: int, seed: int) -> None:
    """Hold backends to keelstore's rules.

    The checks touch only the tables that they make, and remove those, so a database in
    use is safe. The exit status is 0 only if every check ran and passed.
    """
    from rich.console import Console
    from rich.progress import track

    from keelstore_conformance.checks import all_checks
    from keelstore_conformance.lab import Target, stopping_between_labs
    from keelstore_conformance.report import Report

    try:
        suite = all_checks()
    except ImportError as error:
        raise ConfigError(
            f"{error}. Install the `conformance` extra: keelstore[conformance]."
        ) from error
    targets = [Target(Config.load(url=url), calls=calls, seed=seed) for url in urls]
    reports = [Report.begin(target, suite) for target in targets]
    console = Console(stderr=True, markup=False)
    with stopping_between_labs():
        for target, report in zip(targets, reports, strict=True):
            click.echo(f"Running {len(suite)} checks on {report.url}", err=True)
            for check in track(
                suite, "", console=console, transient=True, disable=not console.is_terminal
            ):
                report.run(check, target)
    _print(reports, format_)
    if not all(report.conforms for report in reports):
        raise SystemExit(1)


def _print(reports: "list[Report]", format_: str) -> None:
    from keelstore_conformance.report import matrix, remarks

    if format_ == "json":
        show_json([report.as_data() for report in reports])
        return
    header, *rows = matrix(reports)
    lines = [printable(line) for report in reports for line in remarks(report)]
    if format_ == "table":
        show(header, rows)
    else:
        for row in (header, ["---", *["--:"] * len(reports)], *rows):
            click.echo(f"| {' | '.join(row)} |")
        lines = ["```text", *lines, "```"]
    click.echo("\n".join(["", *lines]))
