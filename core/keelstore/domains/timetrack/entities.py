"""The time tracker's tables."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated

import attrs
from annotated_types import Interval, MaxLen

from keelstore import AUTO, Index, Ref, Schema, Table


class EventType(StrEnum):
    TMUX_PANE_FOCUS = auto()
    TMUX_SCROLL = auto()
    AFK_CHANGE = auto()
    WINDOW_FOCUS = auto()
    BROWSER_TAB = auto()
    AGENT_SESSION = auto()
    AGENT_TOOL_USE = auto()
    USER_MESSAGE = auto()
    SESSION_START = auto()
    SESSION_END = auto()


class Presence(StrEnum):
    IDLE = auto()
    ACTIVE = auto()


class Action(StrEnum):
    STARTED = auto()
    ENDED = auto()
    TOOL_USE = auto()


class AssignmentSource(StrEnum):
    INFERRED = auto()
    USER = auto()
    AUTO = auto()


class SessionSource(StrEnum):
    CLAUDE = auto()
    OPENCODE = auto()


class SessionType(StrEnum):
    USER = auto()
    AGENT = auto()
    SUBAGENT = auto()

    @classmethod
    def of(cls, session_id: str) -> "SessionType":
        """The type that a session's id implies."""
        if not session_id.startswith("agent-"):
            return cls.USER
        internal = "prompt_suggestion" in session_id or "compact" in session_id
        return cls.AGENT if internal else cls.SUBAGENT


@attrs.frozen(kw_only=True)
class Event:
    id: Annotated[str, MaxLen(512)]
    timestamp: datetime
    type: EventType
    source: Annotated[str, MaxLen(255)]
    schema_version: int = 1
    cwd: str | None = None
    git_project: str | None = None
    git_workspace: str | None = None
    pane_id: str | None = None
    tmux_session: str | None = None
    window_index: Annotated[int, Interval(ge=0, lt=2**32)] | None = None
    status: Presence | None = None
    idle_duration_ms: int | None = None
    action: Action | None = None
    session_id: str | None = None
    stream_id: str | None = None
    assignment_source: AssignmentSource | None = AssignmentSource.INFERRED


@attrs.frozen(kw_only=True)
class Stream:
    id: str
    created_at: datetime = AUTO
    updated_at: datetime = AUTO
    name: str | None = None
    time_direct_ms: int = 0
    time_delegated_ms: int = 0
    first_event_at: datetime | None = None
    last_event_at: datetime | None = None
    needs_recompute: bool = False


@attrs.frozen
class StreamTag:
    stream_id: str
    tag: str


@attrs.frozen(kw_only=True)
class AgentSession:
    session_id: str
    source: SessionSource = SessionSource.CLAUDE
    parent_session_id: str | None = None
    session_type: SessionType = SessionType.USER
    project_path: str
    project_name: str
    start_time: datetime
    end_time: datetime | None = None
    message_count: int
    summary: str | None = None
    user_prompts: tuple[str, ...] = ()
    starting_prompt: str | None = None
    assistant_message_count: int = 0
    tool_call_count: int = 0


_events = Table(
    Event,
    "events",
    key="id",
    refs=[Ref("stream_id", Stream, on_delete="set_null")],
    indexes=[
        Index("timestamp", name="idx_events_timestamp"),
        Index("type", name="idx_events_type"),
        Index("stream_id", name="idx_events_stream"),
        Index("cwd", name="idx_events_cwd"),
        Index("session_id", name="idx_events_session"),
        Index("git_project", name="idx_events_git_project"),
        Index("source", "timestamp", name="idx_events_source_timestamp"),
    ],
)
_streams = Table(
    Stream,
    "streams",
    key="id",
    indexes=[
        Index("updated_at", name="idx_streams_updated"),
        Index("name", name="idx_streams_name"),
        Index("needs_recompute", name="idx_streams_recompute"),
    ],
)
_tags = Table(
    StreamTag,
    "stream_tags",
    key=("stream_id", "tag"),
    refs=[Ref("stream_id", Stream, on_delete="cascade")],
    indexes=[Index("tag", name="idx_stream_tags_tag")],
)
_sessions = Table(
    AgentSession,
    "agent_sessions",
    key="session_id",
    indexes=[
        Index("start_time", name="idx_agent_sessions_start_time"),
        Index("project_path", name="idx_agent_sessions_project_path"),
        Index("parent_session_id", name="idx_agent_sessions_parent"),
    ],
)
schema = Schema("timetrack", version=7, tables=[_events, _streams, _tags, _sessions])
