"""PostgreSQL's SQL for the functions of time.

It gives the parts of a time, and multiplies an interval, as doubles. Those hold any whole second
exactly, but microseconds only over some decades.
"""

from keelstore.spi import plans, times
from keelstore_sql import Compiler
from keelstore_sql.times import EPOCH, MILLION, TableClock

_FIRST = "timestamptz '0001-01-01 00:00+00'"
_EPOCH = "timestamptz '1970-01-01 00:00+00'"


class _Clock(TableClock):
    def between(self, end: str, start: str) -> str:
        seconds = f"date_part('epoch', {(span := f'{end} - {start}')})"
        whole = f"date_part('epoch', date_trunc('second', {span}))::bigint"
        return (
            f"CASE WHEN abs({seconds}) < 2e9 THEN ({seconds} * 1e6)::bigint "
            f"ELSE {whole} * {MILLION} + date_part('microseconds', {span})::bigint % {MILLION} END"
        )

    def microseconds(self, time: str) -> str:
        return f"({self.between(time, _EPOCH)} + {EPOCH * MILLION})"

    def seconds(self, time: str) -> str:
        near = f"{time} BETWEEN {_EPOCH} AND timestamptz '2200-01-01 00:00+00'"
        far = f"date_trunc('second', {time} - {_FIRST})"
        return (
            f"CASE WHEN {near} THEN floor(date_part('epoch', {time} - {_EPOCH}))::bigint + {EPOCH} "
            f"ELSE date_part('epoch', {far})::bigint END"
        )

    def at_microsecond(self, count: str) -> str:
        whole = f"{count} / {MILLION} * interval '1 second'"
        rest = f"{count} % {MILLION} * interval '1 microsecond'"
        return f"((timestamp '0001-01-01' + {whole} + {rest}) AT TIME ZONE 'UTC')"

    def at_second(self, count: str) -> str:
        return f"to_timestamp({count} - {EPOCH})"

    def look_up(self, second: str, steps: times.Steps) -> str:
        changes, values = (f"'{{{','.join(map(str, each))}}}'::bigint[]" for each in steps)
        return f"({values})[width_bucket({second}, {changes}) + 1]"

    def day_of_month(self, days: str) -> str:
        return f"date_part('day', date '0001-01-01' + {days}::int)::int"


FUNCTIONS = _Clock().functions()


def binned(compiler: Compiler, call: plans.Call) -> str:
    """A quicker `bucket`, for a server that has `date_bin`."""
    (width,) = call.constants
    # A definition must suit any server, and the first bucket must not start before the year 1.
    if compiler.defining or EPOCH * MILLION % width:
        return FUNCTIONS["bucket"](compiler, call)
    days, rest = divmod(width, 86_400 * MILLION)
    stride = f"interval '{days} days {rest // MILLION}.{rest % MILLION:06} seconds'"
    return f"date_bin({stride}, {compiler.argument(call.operands[0])}, {_FIRST})"
