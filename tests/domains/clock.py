"""A clock that moves only when a test moves it."""

from datetime import UTC, datetime, timedelta

START = datetime(2031, 3, 4, 8, 15, 20, 700001, tzinfo=UTC)
TICK = timedelta(microseconds=1)
SECOND, MINUTE = timedelta(seconds=1), timedelta(minutes=1)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


class Clock:
    now = START

    def __call__(self):
        return self.now
