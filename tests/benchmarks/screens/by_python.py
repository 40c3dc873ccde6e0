"""What a contender works out in Python where its engine cannot, or is slower."""

from collections import defaultdict
from datetime import UTC, datetime, time, timedelta

from keelstore import Page

WIDTH = timedelta(minutes=5)


def aware(moment):
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def paged(rows, size, id_of):
    """Takes up to one more row than the page holds, each a trace and its total."""
    if len(rows) <= size:
        return Page(rows, None)
    trace, total = rows[size - 1]
    return Page(rows[:size], (total, id_of(trace)))


def percentile(ordered, share):
    below, part = divmod(share * (len(ordered) - 1), 1)
    low = ordered[int(below)]
    return low + (ordered[int(below) + 1] - low) * part if part else low


def latencies(times, start):
    """From each span's start and end, which must be all aware or all naive, as `start` is."""
    intervals = defaultdict(list)
    for began, ended in times:
        intervals[(began - start) // WIDTH].append((ended - began).total_seconds())
    ordered = sorted((n, sorted(seconds)) for n, seconds in intervals.items())
    return [(start + n * WIDTH, percentile(s, 0.5), percentile(s, 0.95)) for n, s in ordered]


def midnights(first, last, zone):
    """From that which starts the first time's day to that which ends the last's, in UTC."""
    first, last = (aware(moment).astimezone(zone).date() for moment in (first, last))
    days = [first + timedelta(days=n) for n in range((last - first).days + 2)]
    return [datetime.combine(day, time(), zone).astimezone(UTC) for day in days]


def rates(days):
    return [(day, total, int(failures) / total) for day, total, failures in days if total]
