"""Times every method of every domain on a small and a large table, and counts its store calls."""

import argparse
import inspect
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from uuid import UUID

import keelstore
from benchmarks.timing import ENGINES, database, heading, line
from keelstore.domains import crawler, cronlog, jobs, telemetry, timetrack

NOW = datetime(2031, 3, 4, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
BATCH = 1_000


def ago(minutes):
    """Rows come one a minute, so a period holds as many at either size."""
    return NOW - timedelta(minutes=minutes)


def uuid(number):
    return UUID(int=number + 1)


def within(manager):
    with manager:
        pass


def fill(repo, make, rows):
    # A database that is used again keeps its rows.
    if not repo.where().exists():
        entities = map(make, range(rows))
        while repo.add_many(islice(entities, 50_000)):
            pass


def telemetry_calls(store, rows, fresh):
    it, status = telemetry.Telemetry(store), telemetry.Status

    def run(n):
        return telemetry.Run(
            event_id=uuid(n),
            run_id=f"run-{n:07}",
            created_at=ago(rows - n),
            start_time=ago(rows - n),
            agent_name=f"agent-{n % 20}",
            job_type=f"type-{n % 7}",
            status=status.SUCCESS if n % 99 else status.RUNNING,
            api_posted=n % 10 > 0,
        )

    def event(n):
        run_id = f"run-{rows - 1 - n % rows // 10:07}"
        return telemetry.RunEvent(
            run_id=run_id, event_type="step", timestamp=NOW, event_key=uuid(n)
        )

    fill(it.runs, run, rows)
    fill(it.events, event, rows)
    one = it.get(f"run-{rows - 5:07}")
    return it, {
        "record": lambda: it.record(run(next(fresh))),
        "record_batch": lambda: it.record_batch(map(run, islice(fresh, BATCH))),
        "start": lambda: it.start("agent-1", "type-1"),
        "end": lambda: it.end(one),
        "track": lambda: within(it.track("agent-1", "type-1")),
        "log_event": lambda: it.log_event(one.run_id, "step"),
        "record_events": lambda: it.record_events(map(event, islice(fresh, BATCH))),
        "update": lambda: it.update(one.run_id, product="x"),
        "patch": lambda: it.patch(one.event_id, duration_ms=5),
        "count_items": lambda: it.count_items(one.run_id, failed=1),
        "associate_commit": lambda: it.associate_commit(
            one.run_id, "abcdef0", telemetry.CommitSource.CI
        ),
        "record_commit": lambda: it.record_commit(telemetry.Commit(commit_hash="abcdef1")),
        "mark_posted": lambda: it.mark_posted(one.run_id),
        "count_retry": lambda: it.count_retry(one.run_id),
        "get": lambda: it.get(one.event_id),
        "list_runs": it.list_runs,
        "list_runs by agent": lambda: it.list_runs(agent_name="agent-3"),
        "list_runs by status": lambda: it.list_runs(status="success"),
        "list_runs by type": lambda: it.list_runs(job_type="type-3"),
        "list_runs by start": lambda: it.list_runs(start_time_from=ago(99), start_time_to=ago(9)),
        "events_of": lambda: it.events_of(f"run-{rows - 900:07}"),
        "commits_of": lambda: it.commits_of(one.run_id),
        "pending_exports": it.pending_exports,
        "metadata": it.metadata,
        "metrics": it.metrics,
        "statistics": it.statistics,
        "audit": it.audit,
        "close_stale": lambda: it.close_stale("agent-3"),
        "purge": lambda: it.purge(NOW - ago(rows - BATCH)),
    }


def crawler_calls(store, rows, fresh):
    it, runs = crawler.Crawler(store), rows // 5_000

    def run(n):
        return crawler.Run(id=uuid(n), seed_url="http://a.test", created_at=NOW - (runs - n) * DAY)

    def of_run(n):
        return uuid(min(n // 5_000, runs - 1))

    def page(n):
        url, host = f"http://h{n % 50}.test/{n}", f"h{n % 50}.test"
        return crawler.Page(
            run_id=of_run(n),
            url=url,
            canonical_url=url,
            host=host,
            depth=1,
            discovered_at=ago(rows - n),
            fetched_at=ago(rows - n),
        )

    def error(n):
        return crawler.CrawlError(run_id=of_run(n), class_=crawler.ErrorClass.DNS)

    def edge(n):
        return crawler.Edge(run_id=of_run(n), src_host=f"h{n % 50}.test", dst_host=f"d{n}.test")

    def host(n):
        return crawler.Host(run_id=of_run(n), host=f"h{n}.test")

    def stats(n):
        counts = dict.fromkeys(["req_count", "err_count", "p50_ms", "p95_ms", "bytes"], 1)
        return crawler.HostStats(
            run_id=of_run(n), host="h1.test", bucket_start=ago(rows - n), reuse_rate=0.5, **counts
        )

    fill(it.runs, run, runs)
    fill(it.pages, page, rows)
    for repo, make in [(it.errors, error), (it.edges, edge), (it.hosts, host), (it.stats, stats)]:
        fill(repo, lambda n, make=make: make(10 * n), rows // 10)
    last = uuid(runs - 1)
    return it, {
        "create_run": lambda: it.create_run("http://a.test"),
        "update_run_status": lambda: it.update_run_status(last, crawler.Status.CREATED),
        "start_run": lambda: it.start_run(last),
        "stop_run": lambda: it.stop_run(last),
        "get_run": lambda: it.get_run(last),
        "list_runs": it.list_runs,
        "list_pages": lambda: it.list_pages(last),
        "find_page": lambda: it.find_page(last, page(rows - 1).canonical_url),
        "list_errors": lambda: it.list_errors(uuid(0)),
        "get_host": lambda: it.get_host(last, host(rows - 10).host),
        "list_hosts": lambda: it.list_hosts(last),
        "run_summary": lambda: it.run_summary(last),
        "pages_per_run": lambda: it.pages_per_run([last]),
        "top_error_classes": lambda: it.top_error_classes(last),
        "busiest_hosts": lambda: it.busiest_hosts(last),
        "link_graph": lambda: it.link_graph(last),
        "host_stats": lambda: it.host_stats(last, start=ago(600), end=NOW),
        "add_page": lambda: it.add_page(page(rows)),
        "add_pages": lambda: it.add_pages(map(page, range(rows, rows + BATCH))),
        "add_error": lambda: it.add_error(error(rows)),
        "add_errors": lambda: it.add_errors([error(rows)] * BATCH),
        "add_edge": lambda: it.add_edge(last, "a.test", "b.test"),
        "add_edges": lambda: it.add_edges(map(edge, range(rows, rows + BATCH))),
        "put_host_stats": lambda: it.put_host_stats(*map(stats, range(rows, rows + BATCH))),
        "put_hosts": lambda: it.put_hosts(*map(host, range(rows, rows + BATCH))),
        "add_inflight": lambda: it.add_inflight(last, "a.test", 1),
        "purge": lambda: it.purge((runs - 0.5) * DAY),
        "delete_run": lambda: it.delete_run(uuid(1)),
    }


def timetrack_calls(store, rows, fresh):
    it, streams = timetrack.TimeTrack(store), rows // 100
    user, inferred = timetrack.AssignmentSource.USER, timetrack.AssignmentSource.INFERRED

    def stream(n):
        first, last = ago(rows - 100 * n), ago(rows - 100 * n - 99)
        return timetrack.Stream(
            id=f"s{n:07}-x", name=f"n{n}", updated_at=last, first_event_at=first, last_event_at=last
        )

    def event(n):
        return timetrack.Event(
            id=f"e{n:07}",
            timestamp=ago(rows - n),
            type=timetrack.EventType.TMUX_SCROLL,
            source=f"source-{n % 4}",
            stream_id=stream(n // 100).id if 100 <= n < rows else None,
            assignment_source=inferred if 100 <= n < 100 + BATCH else user,
        )

    def session(n):
        start = ago(rows - 100 * n)
        return timetrack.AgentSession(
            session_id=f"a{n}",
            project_path="/p",
            project_name="p",
            start_time=start,
            end_time=start + HOUR,
            message_count=1,
        )

    fill(it.streams, stream, streams)
    fill(it.tags, lambda n: timetrack.StreamTag(stream(n).id, f"tag-{n % 30}"), streams)
    fill(it.sessions, session, streams)
    fill(it.events, event, rows)
    one, some = stream(streams - 1).id, [stream(streams - n).id for n in range(1, 50)]
    pairs = [(f"e{rows - n:07}", one) for n in range(1, BATCH)]
    return it, {
        "get_events": lambda: it.get_events(ago(100), NOW),
        "get_events_in_range": lambda: it.get_events_in_range(ago(100), NOW),
        "get_events_by_stream": lambda: it.get_events_by_stream(some[30]),
        "get_events_without_stream": it.get_events_without_stream,
        "get_last_event_per_source": it.get_last_event_per_source,
        "insert_event": lambda: it.insert_event(event(next(fresh))),
        "insert_events": lambda: it.insert_events(map(event, islice(fresh, BATCH))),
        "insert_stream": lambda: it.insert_stream(timetrack.Stream(id=str(next(fresh)))),
        "get_stream": lambda: it.get_stream(one),
        "get_streams": it.get_streams,
        "get_streams limited to 20": lambda: it.get_streams(20),
        "streams_in_range": lambda: it.streams_in_range(ago(1_000), NOW),
        "resolve_stream": lambda: it.resolve_stream(one[:-2]),
        "assign_event_to_stream": lambda: it.assign_event_to_stream(*pairs[0], user),
        "assign_events_to_stream": lambda: it.assign_events_to_stream(pairs, user),
        "mark_streams_for_recompute": lambda: it.mark_streams_for_recompute(some),
        "get_streams_needing_recompute": it.get_streams_needing_recompute,
        "update_stream_times": lambda: it.update_stream_times(
            timetrack.StreamTimes(key, 1, 2) for key in some
        ),
        "add_tag": lambda: it.add_tag(one, "new"),
        "get_tags": lambda: it.get_tags(one),
        "delete_tag": lambda: it.delete_tag(one, "new"),
        "get_all_tags": it.get_all_tags,
        "get_streams_with_tags": it.get_streams_with_tags,
        "upsert_agent_session": lambda: it.upsert_agent_session(session(1)),
        "agent_sessions_in_range": lambda: it.agent_sessions_in_range(ago(1_000), NOW),
        "clear_inferred_assignments": it.clear_inferred_assignments,
        "delete_orphaned_streams": it.delete_orphaned_streams,
    }


def jobs_calls(store, rows, fresh):
    it, status = jobs.Jobs(store), jobs.Status
    users = [it.user(f"user-{n}").id for n in range(101)]

    def job(n):
        """The latest tenth are a backlog."""
        return jobs.Job(
            job_type=f"type-{n % 5}",
            user_id=users[n % 101],
            status=status.COMPLETED if n < 0.9 * rows else status.PENDING,
            total=10,
            created_at=ago(rows - n),
            run_after=ago(rows - n),
        )

    fill(it.rows, job, rows)
    held, user = it.claim(limit=50), users[0]
    waiting = it.recent(user, status=status.PENDING).jobs[:8]
    return it, {
        "user": it.user,
        "enqueue": lambda: it.enqueue("type-0", user, idempotency_key=str(next(fresh))),
        "enqueue_many": lambda: it.enqueue_many([job(rows)] * BATCH),
        "cancel": lambda: it.cancel(waiting.pop().id, user),
        "claim": it.claim,
        "claim by type": lambda: it.claim(["type-1"]),
        "retry": lambda: it.retry(held[0].id),
        "schedule": lambda: it.schedule(str(next(fresh)), "0 3 * * *", "type-9"),
        "schedules": it.schedules,
        "unschedule": lambda: it.unschedule("none"),
        "start": lambda: it.start(waiting.pop().id),
        "require_lease": lambda: it.require_lease(held[0]),
        "reclaim_expired": it.reclaim_expired,
        "heartbeat": lambda: it.heartbeat(held[0]),
        "set_total": lambda: it.set_total(held[0], 20),
        "report_progress": lambda: it.report_progress(held[0], 5),
        "complete": lambda: it.complete(held.pop()),
        "complete_many": lambda: it.complete_many([held.pop() for _ in range(10)]),
        "fail": lambda: it.fail(held.pop(), "no"),
        "release": lambda: it.release(held.pop()),
        "get": lambda: it.get(waiting[0].id, user),
        "recent": lambda: it.recent(user),
        "recent by status": lambda: it.recent(user, status=status.RUNNING),
        "recent of all users": it.recent,
        "of_user": lambda: it.of_user(users[1]),
        "active": lambda: it.active(users[1]),
        "of_type": lambda: it.of_type("type-1", status.RUNNING),
        "finished_before": lambda: it.finished_before(ago(rows - BATCH)),
        "counts": it.counts,
        "fail_abandoned": it.fail_abandoned,
        "purge": lambda: it.purge(NOW - ago(rows - BATCH)),
    }


def cronlog_calls(store, rows, fresh):
    it, origins, status = cronlog.CronLog(store), list(cronlog.Origin), cronlog.Status

    def row(n):
        return cronlog.CronRun(
            origin=origins[n % 5],
            cron_code=f"code-{n % 12}",
            run_uuid=uuid(n // 2),
            status=status.COMPLETED if n % (rows // 10) else status.RUNNING,
            started_at=ago(rows - n),
            date_modified=ago(rows - n),
        )

    fill(it.rows, row, rows)
    one = it.start(origins[0], "code-0")
    return it, {
        "run": lambda: within(it.run(origins[0], "code-0")),
        "start": lambda: it.start(origins[0], "code-0"),
        "finish": lambda: it.finish(one, cronlog.Tally()),
        "invocation": lambda: it.invocation(uuid(rows // 4)),
        "recent": it.recent,
        "recent by origin": lambda: it.recent(origin=origins[1]),
        "recent by code": lambda: it.recent(cron_code="code-3"),
        "recent by status": lambda: it.recent(status=status.COMPLETED),
        "overview": it.overview,
        "daily_figures": lambda: it.daily_figures(NOW - 3 * DAY),
        "long_running": it.long_running,
        "ran_within": lambda: it.ran_within("code-3", HOUR),
        "purge": lambda: it.purge(NOW - ago(rows - BATCH)),
    }


DOMAINS = {
    "jobs": jobs_calls,
    "cronlog": cronlog_calls,
    "timetrack": timetrack_calls,
    "crawler": crawler_calls,
    "telemetry": telemetry_calls,
}
#: A second call would find nothing left to do.
ONCE = (
    "purge",
    "delete_run",
    "close_stale",
    "clear_inferred_assignments",
    "delete_orphaned_streams",
)


class Counter:
    calls = 0

    @keelstore.hookimpl(wrapper=True)
    def keelstore_operation(self, operation):
        self.calls += 1
        return (yield)


def measure(url, domain, rows):
    """Each call's best time of three, and how many calls of the store it makes."""
    counter, results = Counter(), {}
    settings = {"schemas": [domain], "prefix": f"n{rows}_", "plugins": [counter]}
    with keelstore.open(url, clock=lambda: NOW, **settings) as store:
        # Numbers that no row has.
        fresh = count(2 * rows)
        repository, calls = DOMAINS[domain](store, rows, fresh)
        methods = {name for name, _ in inspect.getmembers(repository, inspect.ismethod)}
        assert not (missed := {m for m in methods if m[0] != "_"} - calls.keys()), missed
        if url.startswith("postgres"):
            # Gathers the statistics that autovacuum would have, had the rows come over time.
            store.compact()
        for name, call in calls.items():
            times = []
            for _ in range(1 if name in ONCE else 3):
                counter.calls, start = 0, time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
            results[name] = (min(times), counter.calls)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--domains", nargs="+", choices=DOMAINS, default=DOMAINS)
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 1_000_000])
    options = parser.parse_args()
    for domain in options.domains:
        cells, calls = defaultdict(list), defaultdict(set)
        for engine in options.engines:
            with database(engine) as url:
                sizes = [measure(url, domain, rows) for rows in options.rows]
            for name in sizes[0]:
                cells[name].append(" / ".join(f"{1000 * size[name][0]:,.1f}" for size in sizes))
                calls[name].update(size[name][1] for size in sizes)
        heading(domain, "Calls", *options.engines)
        for name, times in cells.items():
            method, space, variant = name.partition(" ")
            line(f"`{method}`{space}{variant}", " or ".join(map(str, sorted(calls[name]))), *times)


if __name__ == "__main__":
    main()
