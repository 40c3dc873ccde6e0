"""How an idle worker waits for a job, with one read after each hint and no write."""

from collections.abc import Callable
from datetime import timedelta
from time import monotonic

from keelstore import Listener, col
from keelstore.domains.jobs.claims import Search
from keelstore.domains.jobs.entities import Job
from keelstore.domains.jobs.repository import Jobs

_parked = col(Job.parked_until)
#: The waits for a job that is due, but that a claim passed over because its row is locked.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25


class Lookout:
    def __init__(self, jobs: Jobs, search: Search, listener: Listener) -> None:
        self._jobs, self._search, self._listener = jobs, search, listener
        self._pause = 0.0

    def reset(self) -> None:
        """Note that a claim has found a job."""
        self._pause = 0.0

    def wait(self, poll: float, is_needed: Callable[[], bool]) -> None:
        """Return once a job may be due, or the worker is needed for something else."""
        if self._pause:
            self._listener.wait(self._pause)
        self._pause = min(max(2 * self._pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        while not self._watch(poll, is_needed):
            if self._jobs.needs_sweep:
                self._jobs.reclaim_expired()

    def _watch(self, seconds: float, is_needed: Callable[[], bool]) -> bool:
        """False if the time has passed with nothing to do."""
        now, began, is_coming = self._jobs.store.database_time(), monotonic(), False
        early = self._search.due_before(now + timedelta(seconds=seconds))
        while not is_needed():
            if found := early.values(_parked):
                # From here on, only an earlier job is news.
                seconds, is_coming = (found[0] - now).total_seconds(), True
                early = self._search.due_before(found[0])
            if (left := began + seconds - monotonic()) <= 0:
                return is_coming
            if not found:
                self.reset()
                self._listener.wait(left)
        return True
