"""Saving schedules, and turning their ticks into jobs."""

import logging
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

import attrs

from keelstore import InvalidValue, Query, Store, col
from keelstore.domains.common.serial import atomically
from keelstore.domains.jobs import adding
from keelstore.domains.jobs.cron import next_tick
from keelstore.domains.jobs.entities import Job, Schedule

_log = logging.getLogger("keelstore.jobs")
_next = col(Schedule.next_at)
#: How soon a worker learns of a new schedule.
_HORIZON = timedelta(seconds=1)


class JobOptions(TypedDict, total=False):
    """What a schedule gives to each of its jobs."""

    user_id: int | None
    parameters: dict[str, Any]
    priority: int
    max_attempts: int
    lock: str | None
    unique: str | None


def save(
    store: Store, name: str, cron: str, job_type: str, tz: ZoneInfo | str, options: JobOptions
) -> Schedule:
    def replace() -> Schedule:
        old, _ = rows.get_or_add(new)
        # A program that declares its schedules as it starts must keep the tick that it missed.
        kept = attrs.evolve(new, next_at=old.next_at) if (old.cron, old.tz) == (cron, zone) else new
        if kept != old:
            rows.upsert([kept])
        return kept

    rows, zone = store.repo(Schedule), tz.key if isinstance(tz, ZoneInfo) else tz
    first = next_tick(cron, zone, store.database_time())
    new = Schedule(name=name, cron=cron, tz=zone, next_at=first, job_type=job_type, **options)
    return atomically(store, replace)


def enqueue_due(store: Store, job_types: Collection[str] | None) -> float:
    """Add a job for each schedule that is due. Returns the seconds until the next call."""
    mine = store.repo(Schedule).where()
    if job_types is not None:
        mine = mine.where(col(Schedule.job_type).in_(job_types))
    now = store.database_time()
    soon = mine.where(_next <= now + _HORIZON).aggregate(first=_next.min(), all=_next.count())
    if soon.first and soon.first <= now:
        due = mine.where(_next <= now).order_by(_next).limit(soon.all)
        atomically(store, partial(_enqueue, store, due, now))
        soon = mine.where(_next > now).aggregate(first=_next.min())
        now = store.database_time()
    wait: timedelta = min(soon.first - now, _HORIZON) if soon.first else _HORIZON
    return max(wait.total_seconds(), 0)


def _enqueue(store: Store, due: Query[Schedule], now: datetime) -> None:
    """The job and the step to the next tick share a commit, so there is one job for each."""
    for schedule in due.claim():
        try:
            following = next_tick(schedule.cron, schedule.tz, now)
        except InvalidValue as error:
            _log.error("The schedule %r cannot run: %s", schedule.name, error)
            continue
        store.repo(Schedule).update(schedule.name, next_at=following)
        options = {name: getattr(schedule, name) for name in JobOptions.__annotations__}
        adding.add(
            store, Job(job_type=schedule.job_type, run_after=schedule.next_at, **options), now
        )
