"""The tour that `keelstore demo` takes."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

from keelstore import Store
from keelstore.domains.telemetry import Run, Status, Telemetry


def tour(store: Store) -> Iterator[str]:
    """Record, replay, list and purge some runs, and say what happens."""
    telemetry = Telemetry(store)

    def past_run(days: int, items: int) -> Run:
        time = store.now() - timedelta(days=days)
        return Run(
            event_id=uuid4(),
            run_id=f"{days}-days-ago",
            agent_name="seo",
            job_type="crawl",
            status=Status.SUCCESS,
            created_at=time,
            start_time=time,
            items_succeeded=items,
        )

    log = [past_run(60, 40), past_run(45, 80), past_run(2, 120), past_run(1, -1)]
    for verb in ("Recorded", "Replayed"):
        report = telemetry.record_batch(log)
        yield (
            f"{verb} {report.total} agent runs: {report.inserted} new, "
            f"{report.duplicates} known, {len(report.refused)} refused."
        )
    yield f"The run of -1 items: {report.refused[3]}"

    with suppress(TimeoutError), telemetry.track("seo", "crawl", run_id="today") as tracked:
        tracked.event("fetched", {"pages": 7})
        tracked.count(succeeded=7)
        raise TimeoutError("the site stopped answering")
    yield "Tracked a block that raised. The last week's runs:"
    for run in telemetry.list_runs(created_after=store.now() - timedelta(days=7)):
        outcome = f"{run.status}  {run.items_succeeded:3} items  {run.error_summary or ''}"
        yield f"  {run.run_id:10}  {outcome}".rstrip()

    telemetry.log_event("60-days-ago", "archived")
    purged, left = telemetry.purge(timedelta(days=30)), telemetry.events.where().count()
    yield f"Purged {purged} runs older than 30 days, and their events: {left} of 2 is left."
