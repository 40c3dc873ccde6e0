"""The functions of time, as arithmetic on whole numbers.

A *count* is the microseconds or seconds since the year 1 began. It is never negative, so an
engine's division, which rounds towards zero, rounds it down.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime

from keelstore.spi import MAX_INT, plans, times
from keelstore_sql.compiler import Compiler
from keelstore_sql.numbers import as_float

MILLION = 1_000_000
_FIRST = datetime.min.replace(tzinfo=UTC)
#: The last microsecond of the year 9999.
LAST = times.elapsed(datetime.max.replace(tzinfo=UTC), _FIRST)
#: In seconds, as are those below.
EPOCH = (times.EPOCH - _FIRST) // times.SECOND
_SETTLED = (times.SETTLED - _FIRST) // times.SECOND
_CYCLE = times.CYCLE // times.SECOND
_DAY = 86_400
_SIGNS = {"later": "+", "earlier": "-"}


class Clock(ABC):
    """How an engine turns times into counts and back."""

    #: The operator that divides whole numbers.
    over = "/"

    @abstractmethod
    def microseconds(self, time: str) -> str: ...

    @abstractmethod
    def seconds(self, time: str) -> str: ...

    @abstractmethod
    def at_microsecond(self, count: str) -> str: ...

    @abstractmethod
    def at_second(self, count: str) -> str: ...

    def within(self, count: str, last: int) -> str:
        """A count, made to overflow unless it is from 0 to `last`."""
        room = MAX_INT - last
        return f"({count} + {room} - {room} - {MAX_INT} - 1 + {MAX_INT} + 1)"

    def between(self, end: str, start: str) -> str:
        """The microseconds from one time to another."""
        return f"({self.microseconds(end)} - {self.microseconds(start)})"

    def functions(self) -> dict[str, Callable[[Compiler, plans.Call], str]]:
        return {
            **dict.fromkeys(_SIGNS, lambda c, call: self.at_microsecond(self._count(c, call))),
            "elapsed": lambda c, call: self.between(*map(c.argument, call.operands)),
            "total_seconds": lambda c, call: f"({as_float(c, call.operands[0])} / 1e6)",
            "bucket": lambda c, call: self.bucket(c.argument(call.operands[0]), *call.constants),
            "start_of": lambda c, call: self.start_of(
                c.argument(call.operands[0]), *call.constants
            ),
        }

    def _count(self, compiler: Compiler, time: plans.Value) -> str:
        """A time in microseconds. A chain of sums stays a count until its end."""
        if isinstance(time, plans.Call) and time.function in _SIGNS and time not in compiler.known:
            start, span = self._count(compiler, time.operands[0]), time.operands[1]
            return self.within(f"({start} {_SIGNS[time.function]} {compiler.argument(span)})", LAST)
        return self.microseconds(compiler.argument(time))

    def bucket(self, time: str, width: int) -> str:
        if width % MILLION:
            return self.at_microsecond(self._floor(self.microseconds(time), width, 1))
        return self.at_second(self._floor(self.seconds(time), width, MILLION))

    def _floor(self, count: str, width: int, unit: int) -> str:
        # How long before the year 1 the first bucket starts.
        early, width = -EPOCH * MILLION % width // unit, width // unit
        if not early:
            return f"({count} {self.over} {width} * {width})"
        return self.within(
            f"(({count} + {early}) {self.over} {width} * {width} - {early})", LAST // unit
        )

    @abstractmethod
    def start_of(self, time: str, unit: str, zone: str) -> str: ...


class TableClock(Clock):
    """For an engine that is sent a zone's rules as tables. Its own may be missing, or older."""

    @abstractmethod
    def look_up(self, second: str, steps: times.Steps) -> str:
        """The value of some steps, which change at least once."""

    @abstractmethod
    def day_of_month(self, days: str) -> str:
        """Of the date that is so many days after 1 January of the year 1."""

    def start_of(self, time: str, unit: str, zone: str) -> str:
        second = self.seconds(time)
        place = f"(greatest({second} - {_SETTLED}, {1 - _CYCLE}) % {_CYCLE})"
        now, then = (
            self.look_up(place, steps) if steps.changes else f"({steps.values[0]})"
            for steps in (times.offsets(zone), times.offsets_at_start(unit, zone))
        )
        # A cycle is added, since the local date may be before the year 1.
        day = f"(({second} + {now} + {_CYCLE}) {self.over} {_DAY})"
        if unit == "week":
            day = f"({day} {self.over} 7 * 7)"
        elif unit == "month":
            day = f"({day} + 1 - {self.day_of_month(f'({day} % {times.CYCLE.days})')})"
        return self.at_second(self.within(f"({day} * {_DAY} - {_CYCLE} - {then})", LAST // MILLION))
