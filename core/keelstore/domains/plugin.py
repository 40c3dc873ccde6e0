"""Offers the domains by name, and their commands. A domain is imported only when it is used."""

from keelstore import hookimpl

_DOMAINS = {
    "crawler": "Look at crawls, and remove old ones.",
    "cronlog": "Look at cron runs, and remove old ones.",
    "jobs": "Run, watch and clean up background jobs.",
    "telemetry": "Look at agent runs, and clean them up.",
    "timetrack": "Look at tracked time, and remove empty streams.",
}
_COMMANDS = _DOMAINS | {"demo": "Take a short tour, and leave the database as it was."}


@hookimpl
def keelstore_schemas() -> dict[str, str]:
    return {name: f"keelstore.domains.{name}:schema" for name in _DOMAINS}


@hookimpl
def keelstore_commands() -> list[object]:
    from keelstore.cli.root import LazyCommand

    return [
        LazyCommand(name, f"keelstore.domains.{name}.commands:{name}", summary)
        for name, summary in _COMMANDS.items()
    ]
