"""What the domains' commands share: lazy loading, options, opening and printing."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar

import attrs
import click

import keelstore
from keelstore import Config, Plugins, Schema, Store
from keelstore.cli.options import with_config
from keelstore.cli.output import format_option, show, show_json
from keelstore.cli.streams import progress_line, tell, tell_all
from keelstore.transfer.ages import parse_age

F = TypeVar("F", bound=Callable[..., Any])


class DomainGroup(click.Group):
    """Stands in for the `group` of a domain's `commands` module, until that is needed."""

    @property
    def _group(self) -> click.Group:
        return pkgutil.resolve_name(f"keelstore.domains.{self.name}.commands:group")  # type: ignore[no-any-return]

    def list_commands(self, ctx: click.Context) -> list[str]:
        return self._group.list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self._group.get_command(ctx, cmd_name)


def _age(text: str) -> timedelta:
    if (age := parse_age(text)) is None:
        raise click.BadParameter(f"{text!r} is not a length of time such as 90s, 15m, 2h or 30d.")
    return age


def age_option(name: str, default: str, help: str) -> Callable[[F], F]:
    return click.option(
        name, type=_age, default=default, metavar="AGE", show_default=True, help=help
    )


def choice_option(name: str, choices: Iterable[Any]) -> Callable[[F], F]:
    return click.option(name, type=click.Choice(list(choices), case_sensitive=False))


limit_option = click.option("--limit", type=click.IntRange(1), default=20, show_default=True)


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--format`, and the options that choose the database."""
    return with_config(format_option(command))


def cleaning(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--dry-run` and `--compact` to those of `reporting`."""
    dry_run = click.option("--dry-run", is_flag=True, help="Only count what would change.")
    compact = click.option("--compact", is_flag=True, help="Free the space afterwards.")
    return reporting(dry_run(compact(command)))


def open_domain(
    config: Config, schema: Schema, *, write: bool = False, create: bool = False
) -> Store:
    """Open a domain, in the user's own form (prefixed, or on a host's users) if one is set."""
    configured = [*map(Plugins().schema, config.schemas)]
    schemas = configured if any(own.name == schema.name for own in configured) else [schema]
    config = attrs.evolve(config, schemas=schemas)
    if not create:
        # First even for writing, so that a mistyped URL is an error and not a new database.
        store = keelstore.open(config, read_only=True)
        if not write:
            return store
        store.close()
    return keelstore.open(config)


def show_fields(items: Iterable[object], fields: str, format_: str) -> None:
    """Print the attributes that `fields` names, with spaces between them."""
    header = fields.split()
    show_rows(header, ([getattr(item, name) for name in header] for item in items), format_)


def show_rows(header: Sequence[str], rows: Iterable[Sequence[object]], format_: str) -> None:
    show(header, rows if format_ == "json" else ([*map(_brief, row)] for row in rows), format_)


def show_figures(figures: Mapping[str, Any], format_: str) -> None:
    """Print named figures, and named groups of them, as one object or as two columns."""
    if format_ == "json":
        show_json(figures)
        return
    rows: list[tuple[str, object]] = []
    for name, value in figures.items():
        if isinstance(value, Mapping):
            rows += [(f"{name}: {part}", figure) for part, figure in value.items()]
        else:
            rows.append((name, value))
    show_rows(["figure", "value"], rows, format_)


def _brief(value: object) -> object:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}Z"
    if isinstance(value, list):
        return ", ".join(value)
    return round(value, 1) if isinstance(value, float) else value


def import_logs(config: Config, schema: Schema, files: Iterable[Any], format_: str) -> None:
    """Run the `import_logs` of a domain's `logs` module, and print its report."""
    run = pkgutil.resolve_name(f"keelstore.domains.{schema.name}.logs:import_logs")
    with open_domain(config, schema, create=True) as store, progress_line() as progress:
        figures = attrs.asdict(run(store, files, refused=tell, progress=progress))
    tell_all(figures.pop("notes"))
    show_figures(figures, format_)
