"""Background jobs, and a queue that delivers each at least once."""

from keelstore.domains.jobs.entities import Job, Schedule, Status, User, schema, schema_for
from keelstore.domains.jobs.leases import JobCancelled, LeaseLost
from keelstore.domains.jobs.repository import Jobs
from keelstore.domains.jobs.task import Task
from keelstore.domains.jobs.worker import Worker

__all__ = [
    "Job",
    "JobCancelled",
    "Jobs",
    "LeaseLost",
    "Schedule",
    "Status",
    "Task",
    "User",
    "Worker",
    "schema",
    "schema_for",
]
