"""The table that is timed, as plain data that every contender turns into its own objects."""

import enum
import json
import random
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from uuid import UUID

START = datetime(2031, 1, 1, tzinfo=UTC)
FIELDS = (
    *("id", "started_at", "ended_at", "agent", "job_type", "host", "status"),
    *("items", "duration_ms", "score", "posted", "metrics"),
)
AGENTS = [f"agent-{n}" for n in range(50)]


class Status(enum.StrEnum):
    RUNNING = "running"
    SUCCESS = "success"
    FAILURE = "failure"


def rows(count, seed=0):
    """Dicts with random keys, a second apart."""
    chance, statuses = random.Random(seed), list(Status)
    for n in range(count):
        started = START + timedelta(seconds=n, microseconds=chance.randrange(1, 10**6))
        yield {
            "id": str(UUID(int=chance.getrandbits(128))),
            "started_at": started,
            "ended_at": started + timedelta(seconds=5) if n % 4 else None,
            "agent": chance.choice(AGENTS),
            "job_type": f"job-{n % 7}",
            "host": f"host-{n % 13}.example",
            "status": chance.choice(statuses),
            "items": chance.randrange(1_000),
            "duration_ms": chance.randrange(100_000),
            "score": chance.random(),
            "posted": n % 2 == 0,
            "metrics": {"pages": n % 100, "cached": n % 3 == 0, "model": "small"},
        }


def as_tuple(run):
    """One contender's object, in a form that can be compared with another's."""
    values = dict(zip(FIELDS, run if type(run) is tuple else attrgetter(*FIELDS)(run), strict=True))
    for name in ("started_at", "ended_at"):
        time = (
            datetime.fromisoformat(values[name]) if isinstance(values[name], str) else values[name]
        )
        values[name] = time and (time if time.tzinfo else time.replace(tzinfo=UTC))
    if isinstance(values["metrics"], str):
        values["metrics"] = json.loads(values["metrics"])
    return tuple(values.values())
