"""`children`, `parent` and `including` follow declared references."""

from decimal import Decimal
from typing import Annotated, Any

import attrs
from annotated_types import MaxLen

from keelstore import (
    Digits,
    Index,
    InvalidValue,
    Ref,
    Repository,
    Table,
    UsageError,
    children,
    coalesce,
    col,
    count,
    parent,
)
from keelstore_conformance.lab import Lab, expect, ids, matches, refused
from keelstore_conformance.tables import MAX_INT, Level


@attrs.frozen
class Team:
    id: int
    name: Annotated[str, MaxLen(9)]
    level: Level = Level.LOW


@attrs.frozen
class Job:
    id: int
    team_id: int | None = None
    after_id: int | None = None
    total: int | None = None


@attrs.frozen
class Task:
    id: int
    job_id: int
    size: int | None = None
    price: Annotated[Decimal, Digits(6, 2)] | None = None


@attrs.frozen
class Move:
    """Two references to one table, and a composite key."""

    source: int
    target: int


@attrs.frozen
class Note:
    id: int
    source: int | None
    target: int | None


TEAMS = [Team(1, "red", Level.HIGH), Team(2, "blue"), Team(3, "idle")]
JOBS = [Job(1, 1), Job(2, 1, after_id=1), Job(3, 2, after_id=2), Job(4)]
TASKS = [
    Task(1, 1, 5, Decimal("0.10")),
    Task(2, 1, 7, Decimal("0.20")),
    Task(3, 1),
    Task(4, 2, 1),
    Task(5, 4, 9),
]
_TABLES = (
    Table(Team, "teams", key="id"),
    Table(Job, "jobs", key="id", refs=[Ref("team_id", Team), Ref("after_id", Job)]),
    Table(Task, "tasks", key="id", refs=[Ref("job_id", Job, on_delete="cascade")]),
)
_BY_SIZE = Table(
    Task, "tasks", key="id", refs=[Ref("job_id", Job)], indexes=[Index("job_id", "size")]
)
_MOVES = (
    Table(Move, "moves", key=("source", "target"), refs=[Ref("source", Team), Ref("target", Team)]),
    Table(Note, "notes", key="id", refs=[Ref(("source", "target"), Move)]),
)
_tasks, _size = children(Task), col(Task.size)
_total = _tasks.aggregate(_size.sum())


def _repos(lab: Lab, *more: Table) -> list[Repository[Any]]:
    repos = lab.repos(*_TABLES, *more)
    contents: list[list[Any]] = [TEAMS, JOBS, TASKS]
    for repo, entities in zip(repos, contents, strict=False):
        repo.add_many(entities)
    return repos


def children_filter_by_whether_there_are_any_and_by_aggregates(lab: Lab) -> None:
    teams, jobs, _ = _repos(lab)
    matches(jobs, _tasks.exists(), [1, 2, 4])
    matches(jobs, _tasks.where(_size == None).exists(), [1])
    matches(jobs, _tasks.where(_size.in_([])).exists(), [])
    matches(jobs, _tasks.count() > 1, [1])
    matches(jobs, _total == 0, [3])
    matches(jobs, _tasks.aggregate(_size.min()) < 6, [1, 2])
    matches(teams, children(Job).where(_total > 9).exists(), [1])
    matches(jobs, _tasks.where(_size > parent(Job.id) * 3).exists(), [1])


def a_limit_takes_the_first_matches_however_far_apart_they_lie(lab: Lab) -> None:
    teams, jobs, tasks = lab.repos(*_TABLES[:2], _BY_SIZE)
    teams.add_many(TEAMS)
    jobs.add_many(Job(n, 1 + n % 2, total=n) for n in range(400))
    every = [Task(n, n * 7 % 400, n // 3) for n in range(1_200)]
    tasks.add_many(every)
    for most, limit, offset in ((200, 9, 0), (9, 9, 0), (9, 4, 3), (1, 2, 0), (1, 9, 0), (0, 1, 0)):
        some = jobs.where(col(Job.total) < most).select(col(Job.id))
        for condition in (parent(Job.total) < most, col(Task.job_id).in_(some)):
            found = tasks.where(condition).order_by(col(Task.id).desc()).limit(limit)
            expected = [task.id for task in reversed(every) if task.job_id < most]
            expect(ids(found.offset(offset)), expected[offset:][:limit])
        with_small = jobs.where(_tasks.where(_size < most).exists())
        expected = sorted({task.job_id for task in every if task.id // 3 < most})
        expect(ids(with_small.limit(limit).offset(offset)), expected[offset:][:limit])
        first = with_small.page(limit)
        later = with_small.page(limit, first.next).items if first.next else []
        expect([job.id for job in [*first.items, *later]], expected[: 2 * limit])


def a_write_to_one_row_may_ask_about_others_in_its_table(lab: Lab) -> None:
    _, jobs, _ = _repos(lab)
    followed = children(Job).count() == 1
    expect([jobs.where(col(Job.id) == n, followed).update(total=1) for n in (2, 3)], [1, 0])


def first_per_gives_the_same_rows_through_an_index(lab: Lab) -> None:
    teams, jobs, tasks = lab.repos(*_TABLES[:2], _BY_SIZE)
    teams.add_many(TEAMS)
    jobs.add_many(JOBS)
    tasks.add_many([*TASKS, Task(6, 4, 9)])
    for conditions, largest in (
        ((), [6, 2, 4]),
        ((_size != 7,), [6, 1, 4]),
        ((parent(Job.team_id) == 1, col(Task.price) == None), [4, 3]),
    ):
        firsts = tasks.where(*conditions).order_by(_size.desc()).first_per(col(Task.job_id))
        expect((ids(firsts), firsts.count()), (largest, len(largest)))
        matches(tasks, col(Task.id).in_(firsts.select(col(Task.id))), sorted(largest))


def each_aggregate_of_children_stands_alone_and_has_a_value_for_none(lab: Lab) -> None:
    teams, jobs, _ = _repos(lab)
    measures: list[Any] = [_size.max(), _size.avg(), _size.count(distinct=True), _size.median()]
    measures += [col(Task.price).sum(), count(where=_size > 5) * 2 + _size.sum()]
    expect(
        jobs.where(col(Job.id).in_([1, 3])).values(_total, *map(_tasks.aggregate, measures)),
        [(12, 7, 6.0, 2, 6.0, Decimal("0.30"), 14), (0, None, None, 0, None, Decimal("0.00"), 0)],
    )
    expect(teams.where().values(children(Job).aggregate(_total.sum())), [13, 0, 0])


def a_sum_of_children_is_exact_and_must_fit(lab: Lab) -> None:
    _, jobs, tasks = _repos(lab)
    tasks.add_many([Task(6, 3, MAX_INT), Task(7, 3, MAX_INT), Task(8, 3, -MAX_INT)])
    expect(jobs.where(col(Job.id) == 3).values(_total), [MAX_INT])
    tasks.add(Task(9, 3, 1))
    with refused(InvalidValue):
        jobs.where().values(_total)


def a_limit_on_children_is_for_each_row(lab: Lab) -> None:
    _, jobs, _ = _repos(lab)
    largest = _tasks.order_by(_size.desc()).limit(1)
    expect(jobs.where().values(largest.aggregate(_size.sum())), [7, 1, 0, 9])
    expect(jobs.where().values(_tasks.limit(2).count()), [2, 1, 0, 1])
    matches(jobs, largest.exists(), [1, 2, 4])
    matches(jobs, _tasks.limit(0).exists(), [])


def a_parents_field_is_none_where_there_is_no_parent(lab: Lab) -> None:
    _, jobs, tasks = _repos(lab)
    name = parent(Team.name)
    expect(tasks.where().values(name, parent(Team.level))[3:], [("red", Level.HIGH), (None, None)])
    for repo, red, none in ((jobs, [1, 2], [4]), (tasks, [1, 2, 3, 4], [5])):
        matches(repo, name == "red", red)
        matches(repo, name.in_(["red", None]), red + none)
        matches(repo, name.contains("E", ignore_case=True) & (name > "c"), red)
        matches(repo, name == None, none)
        matches(repo, coalesce(name, "") == "", none)
    matches(tasks, (parent(Job.team_id) == 2) | (_size > 8), [5])


def related_values_order_page_and_group(lab: Lab) -> None:
    _, jobs, tasks = _repos(lab)
    largest = jobs.where().order_by(_total.desc())
    first = largest.page(2)
    expect([job.id for job in first.items + largest.page(2, first.next).items], [1, 4, 2, 3])
    expect([job.id for job in largest.stream()], [1, 4, 2, 3])
    expect(ids(jobs.where().order_by(parent(Team.name))), [4, 3, 1, 2])
    by_team = tasks.where().group_by(parent(Team.name)).aggregate(size=_size.sum())
    expect([(row.name, row.size) for row in by_team], [(None, 9), ("red", 13)])
    expect(jobs.where().distinct(_tasks.count()), [0, 1, 3])


def a_table_may_refer_to_itself(lab: Lab) -> None:
    _, jobs, _ = _repos(lab)
    grandparent = parent(Job.id, via=("after_id", "after_id"))
    expect(
        jobs.where().values(parent(Job.id), grandparent),
        [(None,) * 2, (1, None), (2, 1), (None,) * 2],
    )
    expect(jobs.where().values(parent(Team.id, via="after_id")), [None, 1, 1, None])
    matches(jobs, children(Job).where(children(Job).exists()).exists(), [1])
    row = jobs.where(col(Job.id) == 2).including(parent(Job), children(Job)).first()
    expect(row, (JOBS[1], JOBS[0], [JOBS[2]]))


def changes_and_deletes_see_related_rows_as_they_were(lab: Lab) -> None:
    _, jobs, tasks = _repos(lab)
    expect(jobs.where(_tasks.exists()).update(total=_total + 1), 3)
    expect(jobs.where().values(col(Job.total)), [13, 2, None, 10])
    expect(jobs.where().update(total=parent(Job.total)), 4)
    expect(jobs.where().values(col(Job.total)), [None, 13, 2, None])
    expect([jobs.update(key, total=_tasks.count(), team_id=3) for key in (1, 9)], [True, False])
    expect(jobs.get(1), Job(1, 3, total=3))
    expect(tasks.where(parent(Team.name) == "idle").delete(), 3)
    expect(jobs.where(~children(Job).exists()).delete(), 2)
    with refused(InvalidValue, field="job_id"):
        tasks.where().update(job_id=parent(Job.total, via=("job_id", "after_id", "after_id")))


def including_adds_values_children_and_parents_to_each_row(lab: Lab) -> None:
    _, jobs, tasks = _repos(lab)
    last = _tasks.where(col(Task.id) != 3).order_by(col(Task.id).desc()).limit(1)
    rows = jobs.where().including(_total * 2, last, parent(Team), _tasks)
    expected = [
        (JOBS[0], 24, [TASKS[1]], TEAMS[0], TASKS[:3]),
        (JOBS[1], 2, [TASKS[3]], TEAMS[0], [TASKS[3]]),
        (JOBS[2], 0, [], TEAMS[1], []),
        (JOBS[3], 18, [TASKS[4]], None, [TASKS[4]]),
    ]
    expect(rows.all(), expected)
    expect(list(rows.stream()), expected)
    expect(rows.page(1, rows.page(2).next).items, expected[2:3])
    expect(rows.order_by(_total).first(), expected[2])
    expect(rows.where(_total > 99).all(), [])
    with lab.store.transaction():
        expect(rows.offset(1).limit(2).all(), expected[1:3])
    teams = [team for _, team in tasks.where().including(parent(Team)).all()]
    expect(teams, [*[TEAMS[0]] * 4, None])


def a_long_stream_includes_each_rows_own(lab: Lab) -> None:
    _, jobs, tasks = _repos(lab)
    jobs.add_many(Job(n) for n in range(10, 1_110))
    tasks.add_many(Task(n, n, n) for n in range(10, 1_110, 2))
    expected = [(n, [n] * (n % 2 == 0)) for n in range(10, 1_110)]
    rows = jobs.where(col(Job.id) >= 10).including(_tasks)
    for order in (col(Job.id), col(Job.total)):
        found = rows.order_by(order).stream()
        expect([(job.id, [task.size for task in own]) for job, own in found], expected)


def a_long_stream_of_rows_that_are_all_key_includes_each_rows_own(lab: Lab) -> None:
    teams, _, _, moves, _ = _repos(lab, *_MOVES)
    teams.add_many(Team(n, "") for n in range(4, 40))
    moves.add_many(Move(a, b) for a in range(1, 40) for b in range(1, 40))
    found = moves.where().including(parent(Team.id, via="target")).stream()
    expect([move.target == target for move, target in found], [True] * 39**2)


def via_chooses_among_references_which_may_have_several_fields(lab: Lab) -> None:
    teams, _, _, moves, notes = _repos(lab, *_MOVES)
    moves.add_many([Move(1, 2), Move(1, 3), Move(2, 3)])
    notes.add_many([Note(1, 1, 3), Note(2, 1, None), Note(3, 2, 3)])
    counts = [children(Move, via=via).count() for via in ("source", "target")]
    expect(teams.where().values(*counts), [(2, 0), (1, 1), (0, 2)])
    matches(notes, parent(Team.name, via=("target", "source")) == "red", [1])
    expect(moves.where().including(children(Note)).all()[1], (Move(1, 3), [Note(1, 1, 3)]))
    found = notes.where().including(parent(Move)).all()
    expect([move for _, move in found], [Move(1, 3), None, Move(2, 3)])
    with refused(UsageError, "Pass `via='source'` or `via='target'`"):
        teams.where(children(Move).exists()).all()
    with refused(UsageError, "Pass `via='source'` or `via='target'`"):
        moves.where().values(parent(Team.name, via="sauce"))


def a_missing_reference_or_a_misplaced_value_is_an_error_that_names_the_fix(lab: Lab) -> None:
    teams, jobs, tasks = _repos(lab)
    with refused(UsageError, "Declare a `Ref` in the `Table` of `Task`"):
        teams.where().including(_tasks).stream()
    with refused(UsageError, "use `children`"):
        jobs.where(parent(Task.size) == 1).all()
    with refused(UsageError, "Add `.sum()`"):
        jobs.where().values(_tasks.aggregate(_size))
    with refused(UsageError, "`children(...).aggregate(...)`"):
        tasks.where(_size.sum() > 1).all()
    with refused(InvalidValue, field="size"):
        jobs.where(_total > "1").all()  # type: ignore[operator]
    with refused(UsageError, "Add `.exists()`"):
        jobs.where(_tasks)  # type: ignore[arg-type]
    with refused(UsageError, "cannot be read here"):
        jobs.upsert(JOBS, where=_tasks.exists())
