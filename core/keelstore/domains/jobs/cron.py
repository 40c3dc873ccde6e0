"""When a cron line next fires. cronsim reads the line, and this file sees to clock changes."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from keelstore import InvalidValue

_DAY = timedelta(days=1)


def next_tick(cron: str, tz: str, after: datetime) -> datetime:
    """The first tick after a time, in UTC.

    A time that the clocks jump over is read by the clock before the jump. One that they repeat
    fires only the first time, unless the line fires in every hour.
    """
    # Imported late, since most programs have no schedule.
    from cronsim import CronSim, CronSimError

    zone, best = _zone(tz), None
    if not isinstance(cron, str):
        raise InvalidValue("cron", f"`cron` takes text such as '*/5 * * * *', got {cron!r}.")
    try:
        # Given no zone, it yields every matching reading of the clock, each once.
        readings = CronSim(cron, min(_readings_near(after, zone)))
    except (CronSimError, ValueError) as error:
        raise InvalidValue(
            "cron",
            f"{cron!r} is not a cron line: {error}. "
            "Give the minute, hour, day of the month, month and day of the week.",
        ) from error
    is_hourly = len(readings.hours) == 24
    for reading in readings:
        # Round a change, a later reading can be an earlier time.
        if best and reading > max(_readings_near(best, zone)):
            break
        first, second = (reading.replace(tzinfo=zone, fold=n).astimezone(UTC) for n in (0, 1))
        for time in (first, second) if is_hourly and second > first else (first,):
            if time > after and not (best and best <= time):
                best = time
    if best is None:
        raise InvalidValue("cron", f"The cron line {cron!r} never fires.")
    return best


def _readings_near(time: datetime, zone: ZoneInfo) -> list[datetime]:
    """What the clock would read at a time, as it was set a day before and a day after."""
    offsets = ((time + shift).astimezone(zone).utcoffset() for shift in (-_DAY, _DAY))
    return [time.replace(tzinfo=None) + (offset or timedelta()) for offset in offsets]


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError) as error:
        raise InvalidValue(
            "tz", f"`tz` takes a `ZoneInfo`, or a name such as 'Europe/Berlin', got {name!r}."
        ) from error
