"""How a worker learns that a job is no longer its own."""

from keelstore import StoreError


class LeaseLost(StoreError):
    """The job was taken back, finished or deleted. The call changed nothing."""

    problem = "is no longer held under this lease"

    def __init__(self, job_id: int) -> None:
        super().__init__(f"Job {job_id} {self.problem}. Stop working on it.")
        self.job_id = job_id


class JobCancelled(LeaseLost):
    problem = "was cancelled"
