"""A log of cron runs, with their counters and outcome."""

from keelstore.domains.cronlog.entities import CronRun, Origin, Status, schema
from keelstore.domains.cronlog.repository import CronLog, Health
from keelstore.domains.cronlog.tally import Tally

__all__ = ["CronLog", "CronRun", "Health", "Origin", "Status", "Tally", "schema"]
