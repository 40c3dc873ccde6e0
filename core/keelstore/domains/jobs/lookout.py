"""How an idle worker waits for a job, with one read after each hint and no write."""

from collections.abc import Callable
from datetime import timedelta
from time import monotonic

from keelstore import Listener, col
from keelstore.domains.jobs.claims import Search
from keelstore.domains.jobs.entities import CHANNEL, Job
from keelstore.domains.jobs.repository import Jobs

_parked = col(Job.parked_until)
#: The waits for a job that is due, but that a claim passed over because its row is locked.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25


class Lookout:
    def __init__(self, jobs: Jobs, poll: float) -> None:
        self._jobs, self._poll = jobs, poll
        self._listener: Listener | None = None
        self._pause = 0.0

    def reset(self) -> None:
        """Note that a claim has found a job."""
        self._pause = 0.0

    def interrupt(self) -> None:
        """Make a wait ask `is_needed` again. Any thread or signal handler may call it."""
        if listener := self._listener:
            listener.wake()

    def wait(self, search: Search, is_needed: Callable[[], bool]) -> None:
        """Return once a job may be due, or the worker is needed for something else."""
        # Only now, since a busy worker would pay for a hint from each of its own commits.
        with self._jobs.store.listen(CHANNEL) as self._listener:
            if self._pause and not is_needed():
                self._listener.wait(self._pause)
            self._pause = min(max(2 * self._pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            while not self._watch(search, self._listener, is_needed):
                if self._jobs.needs_sweep:
                    self._jobs.reclaim_expired()
                search.recall()

    def _watch(self, search: Search, listener: Listener, is_needed: Callable[[], bool]) -> bool:
        """False if one poll has passed with nothing to do."""
        now, began = self._jobs.store.database_time(), monotonic()
        seconds, is_coming = self._poll, False
        early = search.due_before(now + timedelta(seconds=seconds))
        while not is_needed():
            if found := early.values(_parked):
                # From here on, only an earlier job is news.
                seconds, is_coming = (found[0] - now).total_seconds(), True
                early = search.due_before(found[0])
            if (left := began + seconds - monotonic()) <= 0:
                return is_coming
            if not found:
                self.reset()
                listener.wait(left)
        return True
