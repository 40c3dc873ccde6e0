"""Adds `keelstore conformance`."""

from keelstore import hookimpl


@hookimpl
def keelstore_commands() -> list[object]:
    from keelstore_conformance.command import conformance

    return [conformance]
