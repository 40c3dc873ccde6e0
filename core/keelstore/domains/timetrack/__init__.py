"""Tracked time: events, the streams of work that they belong to, and agent sessions."""

from keelstore.domains.timetrack.entities import (
    Action,
    AgentSession,
    AssignmentSource,
    Event,
    EventType,
    Presence,
    SessionSource,
    SessionType,
    Stream,
    StreamTag,
    schema,
)
from keelstore.domains.timetrack.repository import AmbiguousStream, StreamTimes, TimeTrack

__all__ = [
    "Action",
    "AgentSession",
    "AmbiguousStream",
    "AssignmentSource",
    "Event",
    "EventType",
    "Presence",
    "SessionSource",
    "SessionType",
    "Stream",
    "StreamTag",
    "StreamTimes",
    "TimeTrack",
    "schema",
]
