"""The three forms of a run id: generated, custom and duplicate."""

import hashlib
import secrets
from datetime import datetime
from uuid import UUID

from keelstore import InvalidValue

DUPLICATE = "-duplicate-"


def generated(agent_name: str, now: datetime) -> str:
    return f"{now:%Y%m%dT%H%M%SZ}-{agent_name}-{secrets.token_hex(4)}"


def custom(run_id: str) -> str:
    if not isinstance(run_id, str) or not run_id.strip() or len(run_id) > 255:
        raise InvalidValue("run_id", "A custom run id is 1 to 255 characters, and not blank.")
    if not set(run_id).isdisjoint("/\\\0"):
        raise InvalidValue("run_id", "A custom run id holds no slash, backslash or NUL.")
    return run_id


def duplicate(run_id: str, event_id: UUID) -> str:
    """The id for a run whose own is taken. It is the same each time, so replays agree."""
    return f"{run_id}{DUPLICATE}{hashlib.sha256(event_id.bytes).hexdigest()[:8]}"
