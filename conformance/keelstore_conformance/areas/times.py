"""Times and durations are exact to the microsecond, and zones follow Python's rules."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from itertools import product
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import attrs
from annotated_types import Gt, Le

from keelstore import (
    CheckViolation,
    ConvertField,
    Index,
    InvalidValue,
    SchemaError,
    Table,
    Unsupported,
    UsageError,
    col,
    count,
)
from keelstore_conformance.lab import Lab, expect, ids, matches, refused, table_of
from keelstore_conformance.tables import MAX_INT, NOON, ORDERED, Sample, field, samples, varied

_TICK, _MINUTE, _HOUR, _DAY = (timedelta(seconds=n) for n in (1e-6, 60, 3600, 86_400))
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIMES: list[datetime] = [*ORDERED["time"], _EPOCH, datetime(2199, 12, 31, 23, 59, 59, 999999, UTC)]
_FIRST, _LAST = min(_TIMES), max(_TIMES)
#: A zone, a unit, a time, and the start of its period.
_STARTS = [
    # Midnight was skipped, and later the hour before it came twice.
    ("America/Sao_Paulo", "day", "2018-11-04T02:59:59.999999Z", "2018-11-03T03:00Z"),
    ("America/Sao_Paulo", "day", "2018-11-04T03:00Z", "2018-11-04T03:00Z"),
    ("America/Sao_Paulo", "day", "2018-11-05T02:00Z", "2018-11-05T02:00Z"),
    ("America/Sao_Paulo", "day", "2019-02-17T02:30Z", "2019-02-16T02:00Z"),
    ("America/Sao_Paulo", "month", "2018-11-30T12:00Z", "2018-11-01T03:00Z"),
    # Midnight came twice.
    ("America/Havana", "day", "2020-11-01T04:30Z", "2020-11-01T04:00Z"),
    ("America/Havana", "day", "2020-11-01T05:30Z", "2020-11-01T04:00Z"),
    ("America/Havana", "month", "2020-11-20T00:00Z", "2020-11-01T04:00Z"),
    # The clocks went back from 00:01 into the day before.
    ("America/St_Johns", "day", "2006-10-29T02:30:30Z", "2006-10-29T02:30Z"),
    ("America/St_Johns", "day", "2006-10-29T03:00Z", "2006-10-28T02:30Z"),
    ("America/St_Johns", "day", "2006-10-29T03:30Z", "2006-10-29T02:30Z"),
    # They went from 23:30 to 00:30.
    ("America/Toronto", "day", "1919-03-31T04:40Z", "1919-03-31T04:30Z"),
    # There was no 30 December.
    ("Pacific/Apia", "day", "2011-12-30T09:59:59Z", "2011-12-29T10:00Z"),
    ("Pacific/Apia", "day", "2011-12-30T10:00Z", "2011-12-30T10:00Z"),
    ("Pacific/Apia", "week", "2012-01-01T09:00Z", "2011-12-26T10:00Z"),
    # Summer time is half an hour, also in the far future.
    ("Australia/Lord_Howe", "day", "2024-10-06T12:59Z", "2024-10-05T13:30Z"),
    ("Australia/Lord_Howe", "day", "2024-10-06T13:00Z", "2024-10-06T13:00Z"),
    ("Australia/Lord_Howe", "day", "9999-10-03T12:59Z", "9999-10-02T13:30Z"),
    ("Australia/Lord_Howe", "day", "9999-10-03T13:00Z", "9999-10-03T13:00Z"),
    ("Asia/Kathmandu", "week", "2031-03-02T18:14:59Z", "2031-02-23T18:15Z"),
    ("Asia/Kathmandu", "week", "2031-03-02T18:15Z", "2031-03-02T18:15Z"),
    # Local mean time, and a local date in the year 10000.
    ("Asia/Kathmandu", "month", "1582-10-10T00:00Z", "1582-09-30T18:18:44Z"),
    ("Asia/Kathmandu", "month", "9999-12-31T23:59:59.999999Z", "9999-12-31T18:15Z"),
    ("UTC", "week", "0001-01-07T23:59:59.999999Z", "0001-01-01T00:00Z"),
    ("UTC", "week", "1969-12-31T23:59:59.999999Z", "1969-12-29T00:00Z"),
    ("UTC", "month", "2400-02-29T23:00Z", "2400-02-01T00:00Z"),
]


@attrs.frozen
class Shift:
    id: int
    start: datetime | None = None
    end: datetime | None = None
    length: timedelta | None = None


@attrs.frozen
class Pause:
    length: timedelta


@attrs.frozen
class Timer:
    period: timedelta
    total: timedelta = timedelta(0)
    limit: Annotated[timedelta, Gt(timedelta(0)), Le(_DAY)] = _HOUR
    pauses: list[Pause] = attrs.Factory(list)


_SHIFTS = Table(Shift, "shifts", key="id", indexes=[Index("length")])
_TIMERS = Table(Timer, "timers", key="period")
_START, _END, _LENGTH = col(Shift.start), col(Shift.end), col(Shift.length)
_TIME = col(Sample.time)


def any_two_times_subtract_and_add_back_exactly(lab: Lab) -> None:
    pairs = [*product(_TIMES, repeat=2)]
    shifts = [Shift(n, start, end, end - start) for n, (start, end) in enumerate(pairs)]
    repo = lab.repo(_SHIFTS, *shifts, Shift(len(pairs), NOON), Shift(len(pairs) + 1, length=_DAY))
    for value, name in (
        (_END - _START, "length"),
        (_START + _LENGTH, "end"),
        (_LENGTH + _START, "end"),
        (_END - _LENGTH, "start"),
        (_END - _LENGTH + _LENGTH - (_END - _START), "start"),
    ):
        expect(repo.where().values(value), [*(getattr(s, name) for s in shifts), None, None])
    seconds = [(end - start) // _TICK / 1e6 for start, end in pairs]
    expect(repo.where().values((_END - _START).total_seconds()), [*seconds, None, None])


def arithmetic_on_times_filters_and_updates(lab: Lab) -> None:
    shifts = [Shift(0, NOON, NOON + _HOUR), Shift(1, NOON, NOON + _HOUR + _TICK), Shift(2, NOON)]
    repo = lab.repo(_SHIFTS, *shifts)
    matches(repo, _END - _START > _HOUR, [1])
    matches(repo, _END - _HOUR == NOON, [0])
    matches(repo, (NOON - _END).total_seconds() == -3600, [0])
    repo.where().update(length=_END - _START, end=_END + _DAY)
    expect(repo.get(1), Shift(1, NOON, NOON + _DAY + _HOUR + _TICK, _HOUR + _TICK))
    expect(repo.where().aggregate(whole=_END.max() - _START.min()).whole, _DAY + _HOUR + _TICK)


def a_time_outside_the_calendar_is_invalid(lab: Lab) -> None:
    repo, longest = lab.holding(*samples("time", _FIRST, _LAST)), MAX_INT * _TICK
    first, last = repo.where(col(Sample.id) == 0), repo.where(col(Sample.id) == 1)
    for query, value in (
        (first, _TIME - _TICK),
        (first, _TIME - longest),
        (first, _TIME.bucket(7 * _DAY)),
        (first, _TIME.day("Asia/Kathmandu")),
        (first, _TIME.month("America/Havana")),
        (last, _TIME + _TICK),
        (last, _TIME + longest),
        (last, _TIME + _DAY - _DAY),
    ):
        with refused(InvalidValue, field="time"):
            query.values(value)
        with refused(InvalidValue, field="time"):
            query.update(time=value)


def buckets_are_counted_from_the_epoch(lab: Lab) -> None:
    times = [*sorted(_TIMES)[1:], NOON + 7 * _MINUTE, NOON - _TICK, _FIRST + 40_000 * _DAY]
    repo = lab.holding(*samples("time", *times, None))
    widths = [_TICK, 7 * _TICK, _MINUTE / 40, _MINUTE / 60, _MINUTE, 5 * _MINUTE, 7 * _MINUTE]
    for width in (*widths, _HOUR, _DAY, 7 * _DAY, 36_525 * _DAY - _TICK, 36_525 * _DAY):
        starts = [_EPOCH + (time - _EPOCH) // width * width for time in times]
        expect(repo.where().values(_TIME.bucket(width)), [*starts, None])


def buckets_and_local_days_group_and_filter(lab: Lab) -> None:
    times = [NOON + minutes * _MINUTE for minutes in (-1, 0, 4, 375)]
    repo = lab.holding(*samples("time", *times, None))
    for value, starts in (
        (_TIME.bucket(5 * _MINUTE), {-5: 1, 0: 2, 375: 1}),
        (_TIME.day(ZoneInfo("Asia/Kathmandu")), {375 - 1440: 3, 375: 1}),
    ):
        groups = repo.where().group_by(start=value).aggregate(n=count(), id=field("id").median())
        expected = [(NOON + minutes * _MINUTE, n) for minutes, n in starts.items()]
        expect([(row.start, row.n) for row in groups], [(None, 1), *expected])
        expect(repo.where().distinct(value), [None, *(start for start, _ in expected)])
        matches(repo, value == times[-1], [3])


def a_period_starts_at_its_first_instant_whatever_the_clocks_did(lab: Lab) -> None:
    read = datetime.fromisoformat
    repo = lab.holding(*samples("time", *(read(time) for _, _, time, _ in _STARTS)))
    for zone, unit in dict.fromkeys(case[:2] for case in _STARTS):
        starts = {n: read(case[3]) for n, case in enumerate(_STARTS) if case[:2] == (zone, unit)}
        found = repo.where(col(Sample.id).in_(starts)).values(getattr(_TIME, unit)(zone))
        expect(found, [*starts.values()])


def periods_group_alike_where_an_index_tells_which_there_are(lab: Lab) -> None:
    read, time = datetime.fromisoformat, _TIME
    table = Table(Sample, "samples", key="id", indexes=[Index("time")])
    given = [read(time) for _, _, time, _ in _STARTS]
    given += [each + days * _DAY for each in given if each.year == 2018 for days in (-40, -1, 2)]
    repo = lab.repo(table, *samples("time", *given, None))
    for zone, unit, year in dict.fromkeys((*case[:2], read(case[2]).year) for case in _STARTS):
        start = getattr(time, unit)(zone)
        rows = repo.where(time.between(_FIRST.replace(year=year), _LAST.replace(year=year)))
        expected = sorted(Counter(rows.values(start)).items())
        expect([*map(tuple, rows.group_by(start=start).aggregate(n=count()))], expected)
    repo.where((time < read("2018-01-01T00:00Z")) | (time > read("2019-01-01T00:00Z"))).delete()
    start = time.day("America/Sao_Paulo")
    expect(repo.where().distinct(start), [None, *sorted({*repo.where().values(start)} - {None})])


def functions_of_time_hold_in_a_check_or_are_unsupported(lab: Lab) -> None:
    for test in (
        _TIME - NOON < _DAY,
        _TIME + _HOUR < NOON + _DAY,
        (_TIME - NOON).total_seconds() < 1,
        _TIME.bucket(_HOUR / 7) <= NOON,
        _TIME.bucket(_HOUR) <= NOON,
    ):
        with Lab(lab.target) as own, suppress(Unsupported):
            repo = own.repo(varied(Sample, checks={"soon": test}), *samples("time", NOON, None))
            with refused(CheckViolation, constraint="soon"):
                repo.update(0, time=NOON + _DAY)


def a_check_cannot_depend_on_a_zone(lab: Lab) -> None:
    with refused(SchemaError, "time zone"):
        lab.repo(varied(Sample, checks={"soon": _TIME.day("Asia/Kathmandu") < NOON}))


def functions_of_time_nest_deeply(lab: Lab) -> None:
    repo, value = lab.holding(*samples("time", NOON)), _TIME + _HOUR
    for hours in range(2, 8):
        value = (value + _HOUR).bucket(_HOUR / 8)
        expect(repo.where(value > NOON).values(value), [NOON + hours * _HOUR])


def durations_come_back_and_page_in_order(lab: Lab) -> None:
    lengths = [None, -MAX_INT * _TICK, -_TICK, timedelta(0), _TICK, _DAY, MAX_INT * _TICK]
    shifts = [Shift(-n, length=length) for n, length in enumerate(lengths)]
    query = (repo := lab.repo(_SHIFTS, *shifts)).where().order_by(_LENGTH)
    expect(query.all(), shifts)
    expect(query.page(9, query.page(3).next).items, shifts[3:])
    matches(repo, _LENGTH.in_([_TICK, -_TICK]), [-4, -2])
    expect(ids(repo.where(abs(_LENGTH) == _TICK)), [-4, -2])
    wrong: list[Any] = [timedelta.max, 5, 1.5, "PT5S"]
    for length in wrong:
        with refused(InvalidValue, field="length"):
            repo.add(Shift(1, length=length))


def a_duration_serves_as_a_key_a_counter_and_a_part_of_a_document(lab: Lab) -> None:
    timer = Timer(_MINUTE, _TICK, pauses=[Pause(-_TICK), Pause(timedelta.max)])
    repo = lab.repo(_TIMERS, timer)
    expect(repo.get_many([_HOUR, _MINUTE]), {_MINUTE: timer})
    repo.upsert([attrs.evolve(timer, total=_DAY)], increment=["total"])
    expect(repo.get(_MINUTE), attrs.evolve(timer, total=_DAY + _TICK))
    for limit in (timedelta(0), _DAY + _TICK):
        with refused(CheckViolation):
            repo.update(_MINUTE, limit=limit)


def between_a_number_and_a_duration_is_a_change_of_type(lab: Lab) -> None:
    counted, timed = (table_of("things", took=hint | None) for hint in (int, timedelta))
    lab.repo(counted, counted.entity(1, 90), counted.entity(2, None))
    changes: list[tuple[Table, Callable[[Any], Any], Any]] = [
        (timed, lambda n: n and n * _MINUTE, 1.5 * _HOUR),
        (counted, lambda took: took and took // _HOUR, 1),
    ]
    for version, (table, convert, expected) in enumerate(changes, 2):
        with refused(SchemaError, "has another type"):
            lab.upgrade(table, version=version)
        with refused(SchemaError, "cannot be converted"):
            lab.upgrade(table, steps=[ConvertField("things", "took", lambda v: v)], version=version)
        store = lab.upgrade(table, steps=[ConvertField("things", "took", convert)], version=version)
        expect(
            store.repo(table.entity).where().values(field("took", table.entity)), [expected, None]
        )
    wider = table_of("things", took=int | None, pause=(timedelta, _DAY))
    store = lab.upgrade(wider, version=4)
    expect(store.repo(wider.entity).get(1), wider.entity(1, 1, _DAY))
    expect([status.drift for status in store.status()], [[]])


def times_durations_and_numbers_do_not_mix(lab: Lab) -> None:
    query = lab.repo(_SHIFTS).where()
    start, length, number = (field(name, Shift) for name in ("start", "length", "id"))
    for value in (
        *(start + start, start + 1, start + number, length - start, length + 1, length + number),
        *(length * length, length * 1.5, length / 2, number / length, start / length),
        *(number.total_seconds(), length.bucket(_HOUR), number.week()),
    ):
        with refused(InvalidValue):
            query.values(value)
    with refused(InvalidValue):
        query.update(length=number)


def an_unknown_zone_or_an_empty_bucket_is_refused(lab: Lab) -> None:
    zones: list[Any] = ["Mars/Olympus", "Europe", "", "../UTC", "a\0", timezone(_HOUR), 1]
    for zone in zones:
        with refused(UsageError, "Europe/Berlin"):
            _TIME.week(zone)
    widths: list[Any] = [timedelta(0), -_HOUR, timedelta.max, 300]
    for width in widths:
        with refused(UsageError, "timedelta above 0"):
            _TIME.bucket(width)
