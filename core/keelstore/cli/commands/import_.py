"""`keelstore import`."""

from typing import Any

import click

import keelstore
from keelstore import Config, Plugins, transfer
from keelstore.cli.data_options import encoding_option, fields_option, reading_option, value_options
from keelstore.cli.options import files_argument, with_config
from keelstore.cli.streams import progress_line, tell, tell_all


def _delimiter(text: str) -> str:
    character = "\t" if text in ("tab", "\\t") else text
    if len(character) != 1 or character in '"\r\n':
        raise click.BadParameter("give one character other than a quote, or `tab`.")
    return character


@click.command("import", epilog="Example: keelstore import runs runs.csv --rejects bad.csv")
@click.argument("table")
@files_argument
@click.option("--upsert", is_flag=True, help="Overwrite stored rows, instead of skipping them.")
@fields_option("--on", "The unique fields that match rows.  [default: the key]")
@click.option(
    "--rejects", metavar="FILE", help="Carry on past bad rows, and keep them in this file."
)
@reading_option("ignore_unknown", "Leave out columns that the table lacks.", is_flag=True)
@reading_option("format", "[default: by content]")
@encoding_option
@reading_option("delimiter", "[default: by the header]", metavar="CHAR", type=_delimiter)
@reading_option("backslashes", "`escapes` reads the text format of Postgres and MySQL.")
@reading_option(
    "apostrophes", "`literal` keeps the apostrophe of '-5, which is otherwise a mark of text."
)
@reading_option("binary", "How bytes are written.")
@value_options
@click.option(
    "--last-key",
    type=click.IntRange(0),
    metavar="N",
    help="Generate only keys above this from now on. `export` names it.",
)
@with_config
def import_(
    config: Config,
    table: str,
    files: list[Any],
    upsert: bool,
    on: list[str],
    rejects: str | None,
    last_key: int | None,
    **reading: Any,
) -> None:
    """Add rows from JSON Lines, JSON or CSV files.

    Files may be gzipped, and - is standard input. Rows that are stored already are skipped.
    A bad row stops the import, and nothing is written.
    """
    # First, so that a misspelt name leaves no new database.
    found = transfer.find_table(map(Plugins().schema, config.schemas), table)
    with keelstore.open(config) as store, progress_line() as progress:
        if last_key is not None:
            store.skip_keys(found.entity, last_key)
        try:
            done = transfer.import_files(
                store,
                table,
                files,
                transfer.Reading(**reading),
                upsert=upsert,
                on=on,
                rejects=rejects,
                refused=tell if rejects else None,
                progress=progress,
            )
        except transfer.TransferError as error:
            raise transfer.TransferError(f"{error} Nothing was written.") from error
    tell_all(done.notes)
    if done.differing:
        tell(
            f"{done.differing} of the skipped rows differ from the stored ones. "
            "To store their values, import them with `--upsert`."
        )
    fate = "overwritten" if upsert else "skipped"
    click.echo(f"{done.new} new, {done.duplicate} duplicate ({fate}), {done.refused} refused")
