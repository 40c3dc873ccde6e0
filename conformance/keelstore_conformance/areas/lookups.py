"""A key finds its row in whatever form it is passed."""

from datetime import UTC, datetime, timedelta, tzinfo

import attrs

from keelstore import Table, col
from keelstore_conformance.lab import Lab, expect


class _RepeatedHour(tzinfo):
    """A zone whose clocks go back. Python finds such a time unequal to any in another zone."""

    def utcoffset(self, time: datetime | None) -> timedelta:
        return timedelta(hours=-5 if time and time.fold else -4)

    def dst(self, time: datetime | None) -> None:
        return None

    def tzname(self, time: datetime | None) -> None:
        return None


_FIRST = datetime(2031, 11, 2, 1, 30, tzinfo=_RepeatedHour())
_SECOND = _FIRST.replace(fold=1)


@attrs.frozen
class _Reading:
    at: datetime
    meter: str = "a"
    n: int = 0


_EARLY, _LATE = _Reading(_FIRST.astimezone(UTC), n=1), _Reading(_SECOND.astimezone(UTC), n=2)


def a_time_in_a_repeated_hour_is_found_under_the_key_that_was_passed(lab: Lab) -> None:
    repo = lab.repo(Table(_Reading, "readings", key="at"), _EARLY, _LATE)
    expect(repo.get_many([_FIRST, _LATE.at]), {_FIRST: _EARLY, _LATE.at: _LATE})
    expect(repo.get_many([_SECOND, _LATE.at]), {_SECOND: _LATE, _LATE.at: _LATE})
    both = repo.get_many([_FIRST, _SECOND, _FIRST])
    expect((len(both), both[_FIRST], both[_SECOND]), (2, _EARLY, _LATE))
    repo.delete(_SECOND)
    one = repo.get_many([_SECOND, _FIRST])
    expect((one.get(_FIRST), one.get(_SECOND)), (_EARLY, None))


def every_call_tells_the_two_times_in_a_repeated_hour_apart(lab: Lab) -> None:
    repo = lab.repo(Table(_Reading, "readings", key=("meter", "at")), _EARLY)
    first, second = ("a", _FIRST), ("a", _SECOND)
    expect(repo.get_or_add(_Reading(_FIRST)), (_EARLY, False))
    expect(repo.add_missing([_Reading(_FIRST), _Reading(_SECOND)]), 1)
    expect(repo.update_many({second: {"n": 1}}), 1)
    repo.upsert([_Reading(_FIRST, n=0), _Reading(_SECOND, n=1)], increment="n")
    both = repo.get_many([first, second])
    expect((both[first], both[second], repo.get(second)), (_EARLY, _LATE, _LATE))
    expect(repo.where(col(_Reading.at).in_([_FIRST, _SECOND])).all(), [_EARLY, _LATE])


class _Tag(str):
    __slots__ = ()

    def __hash__(self) -> int:
        return hash(self.lower())


def a_key_of_a_subclass_is_found_under_the_key_that_was_passed(lab: Lab) -> None:
    stored = attrs.evolve(_EARLY, meter="Hall")
    repo = lab.repo(Table(_Reading, "readings", key="meter"), stored)
    expect(repo.get_many([_Tag("Hall"), _Tag("hall")]), {_Tag("Hall"): stored})
