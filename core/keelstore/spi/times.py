"""The meaning of the functions of time. A duration is a whole number of microseconds."""

from datetime import UTC, datetime, time, timedelta, tzinfo

MICROSECOND = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
WIDEST_BUCKET = timedelta(days=36_525)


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
    day = moment.astimezone(local := zone(name)).date()
    day -= timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[unit])
    return datetime.combine(day, time(), local).astimezone(UTC)
