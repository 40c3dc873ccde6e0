"""The meaning of the functions of time. A duration is a whole number of microseconds."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

MICROSECOND = timedelta(microseconds=1)
SECOND = timedelta(seconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
WIDEST_BUCKET = timedelta(days=36_525)
#: After 400 years the calendar repeats, weekdays and all.
CYCLE = timedelta(days=146_097)
#: From here on, so does every zone. A cycle before it, none had yet changed its clocks.
SETTLED = datetime(2100, 1, 1, tzinfo=UTC)

_NONE, _DAY = timedelta(0), timedelta(days=1)
_DAYS_IN: dict[str, Callable[[date], int]] = {
    "day": lambda _: 0,
    "week": date.weekday,
    "month": lambda day: day.day - 1,
}
_LONGEST_DAYS = {"day": 1, "week": 7, "month": 31}
#: No zone has changed its clocks twice within this many seconds.
_QUIET = 3 * 86_400


class Steps(NamedTuple):
    """A number of seconds that depends on the time."""

    #: When it changes, in seconds from `SETTLED`.
    changes: list[int]
    #: What it is before the first change, and from each one on.
    values: list[int]


def zone(name: str) -> tzinfo:
    # Imported late, since it is slow to load.
    from zoneinfo import ZoneInfo

    return UTC if name == "UTC" else ZoneInfo(name)


def is_zone(name: str) -> bool:
    try:
        return bool(zone(name))
    except (KeyError, ValueError, OSError):
        return False


def elapsed(end: datetime, start: datetime) -> int:
    return (end - start) // MICROSECOND


def bucket(moment: datetime, width: int) -> datetime:
    return moment - elapsed(moment, EPOCH) % width * MICROSECOND


def start_of(moment: datetime, unit: str, name: str) -> datetime:
    """The first instant of the day, week or month that a time is in, by a zone's clocks."""
    # At the ends of the calendar, the local date may be one that Python lacks.
    if shift := {date.min.year: CYCLE, date.max.year: -CYCLE}.get(moment.year):
        return start_of(moment + shift, unit, name) - shift
    midnight = _midnight(moment, unit, local := zone(name))
    start, other = (midnight.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
    if start <= other:
        return start
    # The clocks skipped midnight, at some time between its two readings.
    seconds = range((start - other) // SECOND)
    has_begun = lambda n: (other + n * SECOND).astimezone(local) >= midnight  # noqa: E731
    return other + bisect_left(seconds, True, key=has_begun) * SECOND


def starts(first: datetime, last: datetime, unit: str, name: str) -> Iterator[datetime]:
    """The periods from `first` to the one after `last`, while each time has the latest before it.

    That fails if the clocks go back over the midnight that begins one.
    """
    local, start = zone(name), first
    while True:
        now, later = (t.astimezone(local).utcoffset() or _NONE for t in (start, start + _DAY))
        if start_of(start + max(now - later - MICROSECOND, _NONE), unit, name) != start:
            return
        yield start
        following = start_of(start + (_LONGEST_DAYS[unit] + 0.5) * _DAY, unit, name)
        if start > last or start_of(following - MICROSECOND, unit, name) != start:
            return
        start = following


def _midnight(moment: datetime, unit: str, local: tzinfo) -> datetime:
    day = moment.astimezone(local).date()
    return datetime.combine(day - timedelta(_DAYS_IN[unit](day)), time(), local)


# A zone's rules as tables, for an engine to look up. They cover a cycle each side of `SETTLED`.


@lru_cache(64)
def offsets(name: str) -> Steps:
    """How far a zone's clocks are ahead of UTC."""
    local, end = zone(name), CYCLE // SECOND

    def offset(second: int) -> int:
        return ((SETTLED + second * SECOND).astimezone(local).utcoffset() or _NONE) // SECOND

    def change(start: int, before: int) -> int:
        return start + bisect_left(
            range(start, end), True, 0, _QUIET, key=lambda s: offset(s) != before
        )

    # `zoneinfo` does not list its changes, so they are searched for.
    probes = ((second, offset(second)) for second in range(-end, end + 1, _QUIET))
    return _steps(
        offset, (change(at, old) for (at, old), (_, new) in pairwise(probes) if old != new)
    )


@lru_cache(64)
def offsets_at_start(unit: str, name: str) -> Steps:
    """What to take from the local midnight that begins a time's period, to get its `start_of`."""
    local, longest = zone(name), _LONGEST_DAYS[unit]

    def offset(second: int) -> int:
        midnight = _midnight(moment := SETTLED + second * SECOND, unit, local)
        return (midnight.replace(tzinfo=UTC) - start_of(moment, unit, name)) // SECOND

    def candidates() -> Iterable[int]:
        """Each change of the clocks, and the two periods that begin after it."""
        changes, values = offsets(name)
        for change, ahead in zip(changes, values[1:], strict=True):
            yield change
            midnight = _midnight(SETTLED + (change + ahead) * SECOND, unit, UTC)
            for _ in range(2):
                midnight = _midnight(midnight + timedelta(longest), unit, UTC)
                yield (midnight - SETTLED) // SECOND - ahead

    return _steps(offset, sorted(candidates()))


def _steps(function: Callable[[int], int], candidates: Iterable[int]) -> Steps:
    steps = Steps([], [function(-CYCLE // SECOND)])
    for second in candidates:
        if (value := function(second)) != steps.values[-1]:
            steps.changes.append(second)
            steps.values.append(value)
    return steps
