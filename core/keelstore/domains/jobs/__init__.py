"""Background jobs that belong to users, and a queue that delivers each at least once."""

from keelstore.domains.jobs.entities import Job, Status, User, schema, schema_for
from keelstore.domains.jobs.leases import JobCancelled, LeaseLost
from keelstore.domains.jobs.repository import Jobs
from keelstore.domains.jobs.worker import Task, Worker

__all__ = [
    "Job",
    "JobCancelled",
    "Jobs",
    "LeaseLost",
    "Status",
    "Task",
    "User",
    "Worker",
    "schema",
    "schema_for",
]
