"""Web crawls: their pages, errors, hosts and links."""

from keelstore.domains.crawler.entities import (
    CircuitState,
    CrawlError,
    Edge,
    ErrorClass,
    Host,
    HostStats,
    Page,
    RobotsState,
    Run,
    Status,
    StopReason,
    schema,
)
from keelstore.domains.crawler.repository import Crawler
from keelstore.domains.crawler.urls import canonical_url, host_of

__all__ = [
    "CircuitState",
    "CrawlError",
    "Crawler",
    "Edge",
    "ErrorClass",
    "Host",
    "HostStats",
    "Page",
    "RobotsState",
    "Run",
    "Status",
    "StopReason",
    "canonical_url",
    "host_of",
    "schema",
]
