"""`claim` hands each row to one taker, in order."""

from datetime import datetime
from typing import Literal

import attrs

from keelstore import CheckViolation, Index, Query, Repository, Store, Table, UsageError, col
from keelstore_conformance.lab import Lab, expect, ids, refused, schema_of, undone
from keelstore_conformance.tables import NOON, at


@attrs.frozen
class _Job:
    id: int
    due: datetime = NOON
    priority: int = 0
    state: Literal["waiting", "taken"] = "waiting"
    attempts: int = 0


_ATTEMPTS, _PRIORITY = col(_Job.attempts), col(_Job.priority)
_BY_TURN = Index("state", "-priority", "due")
_JOBS = Table(_Job, "jobs", key="id", indexes=[_BY_TURN], checks={"tries": _ATTEMPTS < 9})


def _waiting(repo: Repository[_Job]) -> Query[_Job]:
    return repo.where(col(_Job.state) == "waiting").order_by(_PRIORITY.desc(), col(_Job.due))


def a_claim_returns_the_changed_rows_in_order(lab: Lab) -> None:
    repo = lab.repo(_JOBS, _Job(1, at(2)), _Job(2, at(1)), _Job(3, at(3), 5), _Job(4, at(2)))
    taken = _waiting(repo).limit(3).claim(state="taken", priority=0, attempts=_ATTEMPTS + 1)
    expect(taken, [_Job(n, at(due), 0, "taken", 1) for n, due in ((3, 3), (2, 1), (1, 2))])
    expect([job.id for job in _waiting(repo).limit(3).claim(state="taken")], [4])
    expect(_waiting(repo).limit(3).claim(state="taken"), [])


def work_that_is_due_by_a_fraction_of_a_second_is_claimed(lab: Lab) -> None:
    repo = lab.repo(_JOBS, _Job(1, at(0.700001)), _Job(2, at(0.800001)))
    taken = _waiting(repo).where(col(_Job.due) <= at(0.8)).limit(5).claim(state="taken")
    expect(taken, [_Job(1, at(0.700001), state="taken")])


def a_claim_among_an_empty_list_takes_nothing(lab: Lab) -> None:
    repo = lab.repo(_JOBS, _Job(1))
    expect(_waiting(repo).where(col(_Job.id).in_([])).limit(1).claim(state="taken"), [])


def a_claim_needs_a_limit_and_an_index_and_no_run(lab: Lab) -> None:
    repo = lab.repo(_JOBS, _Job(1))
    for query in (_waiting(repo), repo.where().order_by(col(_Job.due)).limit(1)):
        with refused(UsageError):
            query.claim(state="taken")
    with refused(UsageError):
        lab.store.run(lambda _: _waiting(repo).limit(1).claim(state="taken"))
    expect(ids(_waiting(repo)), [1])


def a_claim_that_fails_or_is_rolled_back_takes_nothing(lab: Lab) -> None:
    repo = lab.repo(_JOBS, _Job(1), _Job(2, attempts=8))
    with refused(CheckViolation):
        _waiting(repo).limit(2).claim(state="taken", attempts=_ATTEMPTS + 1)
    with undone(lab.store):
        _waiting(repo).limit(2).claim(state="taken")
    expect(ids(_waiting(repo)), [1, 2])


def a_claim_in_an_open_block_leaves_the_next_row_to_a_rival(lab: Lab) -> None:
    repo = lab.repo(_JOBS, *map(_Job, range(3)))
    with lab.store.transaction():
        (mine,) = _waiting(repo).limit(1).claim(state="taken")
        rival = lab.start(lambda: _waiting(repo).limit(1).claim(state="taken")).settle()
    expect([job.id for job in (mine, *rival.outcome())], [0, 1])


def a_claim_with_no_changes_holds_its_rows_for_the_block(lab: Lab) -> None:
    repo = lab.repo(_JOBS, *map(_Job, range(3)))
    with lab.store.transaction():
        expect(_waiting(repo).limit(1).claim(), [_Job(0)])
        rival = lab.start(lambda: _waiting(repo).limit(1).claim(state="taken")).settle()
        repo.update(0, state="taken")
    expect([job.id for job in rival.outcome()], [1])


def _drain(store: Store, number: int) -> list[int]:
    repo, taken = store.with_schemas(schema_of(_JOBS)).repo(_Job), []
    while jobs := _waiting(repo).limit(1 + number % 3).claim(state="taken"):
        taken += [job.id for job in jobs]
    return taken


def six_processes_take_300_rows_once_each(lab: Lab) -> None:
    lab.repo(_JOBS, *(_Job(n, priority=n % 5) for n in range(300)))
    expect(sorted(key for taken in lab.in_processes(6, _drain) for key in taken), list(range(300)))
