"""Runs of automated agents, with their events and commits."""

from keelstore.domains.common.errors import NotFound
from keelstore.domains.telemetry.entities import Commit, CommitSource, Run, RunEvent, Status, schema
from keelstore.domains.telemetry.reports import BatchReport
from keelstore.domains.telemetry.repository import Telemetry, TrackedRun

__all__ = [
    "BatchReport",
    "Commit",
    "CommitSource",
    "NotFound",
    "Run",
    "RunEvent",
    "Status",
    "Telemetry",
    "TrackedRun",
    "schema",
]
