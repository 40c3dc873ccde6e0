"""MySQL's and MariaDB's SQL for the functions of time."""

from keelstore.spi import times
from keelstore_sql.times import TableClock

_FIRST = "TIMESTAMP '0001-01-01 00:00:00.000000'"


class _Clock(TableClock):
    over = "DIV"

    def between(self, end: str, start: str) -> str:
        return f"TIMESTAMPDIFF(MICROSECOND, {start}, {end})"

    def microseconds(self, time: str) -> str:
        return self.between(time, _FIRST)

    def seconds(self, time: str) -> str:
        return f"TIMESTAMPDIFF(SECOND, {_FIRST}, {time})"

    def at_microsecond(self, count: str) -> str:
        return f"({_FIRST} + INTERVAL {count} MICROSECOND)"

    def at_second(self, count: str) -> str:
        return f"({_FIRST} + INTERVAL {count} SECOND)"

    def look_up(self, second: str, steps: times.Steps) -> str:
        changes, values = (",".join(map(str, each)) for each in steps)
        # A double is quicker to search for than an integer, which is compared as a decimal.
        return f"CAST(ELT(INTERVAL({second} + 0e0, {changes}) + 1, {values}) AS SIGNED)"

    def day_of_month(self, days: str) -> str:
        return f"DAYOFMONTH({_FIRST} + INTERVAL {days} DAY)"


FUNCTIONS = _Clock().functions()
