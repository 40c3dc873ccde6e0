"""Locks: one row for each that is held, and the jobs that are blocked behind it.

A claim blocks a job only while it has locked the row, and the holder looks for blocked jobs only
after deleting it, so neither can miss the other. Both go through the names in order.
"""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from uuid import UUID

from keelstore import Query, Store, col
from keelstore.domains.common.serial import atomically
from keelstore.domains.jobs import leases
from keelstore.domains.jobs.entities import BLOCKED, CHANNEL, UNPARKED, Job, Lock

_name, _token, _challenged = col(Lock.name), col(Lock.lease_token), col(Lock.challenged_at)
_expiry = col(Lock.expires_at)
_lock, _type = col(Job.lock), col(Job.job_type)
_IS_BLOCKED = col(Job.parked_until) == BLOCKED
_ALONG_THE_INDEX = (_lock, _type, col(Job.priority).desc(), col(Job.run_after))


def acquire(store: Store, jobs: Iterable[Job], token: UUID) -> dict[str | None, int | None]:
    """Give each lock that is free to its first job. Returns each lock's job, if it is ours.

    A lock that someone else holds has None, and one that has only just been freed is left out.
    """
    firsts: dict[str, Lock] = {}
    for job in jobs:
        if job.lock is not None and job.lock not in firsts:
            firsts[job.lock] = Lock(name=job.lock, job_id=job.id, lease_token=token)
    if not firsts:
        return {}
    rows = store.repo(Lock)
    rows.add_missing([firsts[name] for name in sorted(firsts)])
    found = rows.where(_name.in_(list(firsts))).all()
    return {lock.name: lock.job_id if lock.lease_token == token else None for lock in found}


def release(store: Store, jobs: Iterable[Job]) -> None:
    """Free the locks that some claimed jobs still hold."""
    held = [(job.lock, job.lease_token) for job in jobs if job.lock is not None and job.lease_token]
    for name, token in sorted(held):
        _free(store, name, _held(store, name, token))


def answer(store: Store, jobs: Iterable[Job]) -> None:
    """Keep the locks of those running jobs that were found cancelled or deleted."""
    if ours := {(job.lock, job.lease_token) for job in jobs if job.lock is not None}:
        expiring = store.repo(Lock).where(_name.in_([name for name, _ in ours]), _expiry != None)
        for name, token in ours.intersection(expiring.distinct(_name, _token)):
            _held(store, name, token).update(expires_at=None, challenged_at=None)


def free_unanswered(store: Store, now: datetime, lease: timedelta) -> None:
    """Free each lock whose job has gone, once its worker has been silent for a lease.

    It is challenged first, as a job's lease is, since the worker may have been unable to write.
    """
    rows, expired = store.repo(Lock), []
    # Unlike `all`, this locks nothing in a caller's transaction.
    held = rows.where().distinct(_name, col(Lock.job_id), _token, _expiry)
    leased = _leases(store, [job_id for _, job_id, _, _ in held]) if held else set()
    for name, job_id, token, expires_at in held:
        if (job_id, token) not in leased:
            if expires_at is None:
                _held(store, name, token).update(expires_at=now + lease)
            elif expires_at <= now:
                expired.append(name)
    if expired:
        found = rows.where(_name.in_(expired), _expiry <= now).limit(len(expired))
        for lock in leases.unanswered(store, found, Lock, "name", "challenged_at", now, {}):
            same = _held(store, lock.name, lock.lease_token)
            _free(store, lock.name, same.where(_challenged == lock.challenged_at))


def wake_next(store: Store, name: str) -> None:
    """Let claims see the first blocked job of each type, since some types may have no worker."""
    rows = store.repo(Job)
    rest = blocked = rows.where(_IS_BLOCKED, _lock == name).order_by(*_ALONG_THE_INDEX).limit(1)
    while first := rest.values(col(Job.id), _type):
        ((job_id, job_type),) = first
        rows.update(job_id, parked_until=UNPARKED)
        store.wake(CHANNEL)
        rest = blocked.where(_type > job_type)


def wake_all(store: Store) -> None:
    """No one else would wake the jobs that were imported, or whose forerunner was deleted."""
    blocked = store.repo(Job).where(_IS_BLOCKED).order_by(*_ALONG_THE_INDEX).limit(1)
    # Nor those whose `lock` was taken away.
    if blocked.where(_lock == None).values(_lock):
        store.repo(Job).where(_IS_BLOCKED, _lock == None).update(parked_until=UNPARKED)
    rest = blocked.where(_lock >= "")
    while names := rest.values(_lock):
        name = str(names[0])
        if not store.repo(Lock).where(_name == name).count():
            wake_next(store, name)
        rest = blocked.where(_lock > name)


def _held(store: Store, name: str, token: UUID | None) -> Query[Lock]:
    return store.repo(Lock).where(_name == name, _token == token)


def _leases(store: Store, ids: Collection[int]) -> set[tuple[int, UUID | None]]:
    jobs = store.repo(Job).where(col(Job.id).in_(ids))
    return set(jobs.distinct(col(Job.id), col(Job.lease_token)))


def _free(store: Store, name: str, lock: Query[Lock]) -> None:
    def free() -> None:
        if lock.delete():
            wake_next(store, name)

    atomically(store, free)
