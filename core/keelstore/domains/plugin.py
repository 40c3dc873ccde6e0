"""Offers the domains by name, and their commands. A domain is imported only when it is used."""

from keelstore import hookimpl

_DOMAINS = {
    "crawler": "Look at crawls, and remove old ones.",
    "cronlog": "Look at cron runs, and remove old ones.",
    "jobs": "Run, watch and clean up background jobs.",
    "telemetry": "Look at agent runs, and clean them up.",
    "timetrack": "Look at tracked time, and remove empty streams.",
}


@hookimpl
def keelstore_schemas() -> dict[str, str]:
    return {name: f"keelstore.domains.{name}:schema" for name in _DOMAINS}


@hookimpl
def keelstore_commands() -> list[object]:
    from keelstore.domains.common.commands import DomainGroup

    return [DomainGroup(name, help=summary) for name, summary in _DOMAINS.items()]
