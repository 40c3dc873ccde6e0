"""Crawls: runs, what they record, and the dashboard's figures."""

from uuid import uuid4

import attrs
import pytest

from domains.clock import DAY, HOUR, START, TICK
from keelstore import ForeignKeyViolation, InvalidValue
from keelstore.domains.crawler import (
    CircuitState,
    Crawler,
    CrawlError,
    Edge,
    ErrorClass,
    Host,
    HostStats,
    Page,
    Status,
    StopReason,
    canonical_url,
    host_of,
)


@pytest.fixture
def crawler(open_store):
    return Crawler(open_store("crawler"))


@pytest.fixture
def run_id(crawler):
    return crawler.create_run("https://a.test/").id


def page(run_id, url, **fields):
    usual = {"host": "a.test", "depth": 0, "discovered_at": START}
    return Page(run_id=run_id, url=url, canonical_url=url, **(usual | fields))


def stats(run_id, host, start, value=1):
    counts = dict.fromkeys(["req_count", "err_count", "p50_ms", "p95_ms", "bytes"], value)
    return HostStats(run_id=run_id, host=host, bucket_start=start, reuse_rate=value / 4, **counts)


def test_a_run_gets_defaults_for_its_zero_limits_and_needs_a_web_address(crawler):
    run = crawler.create_run("http://a.test", max_depth=0, max_pages=9, respect_robots=False)
    assert attrs.astuple(run)[2:4] == (Status.CREATED, START)
    assert attrs.astuple(run)[7:] == (3, 9, 600, 200, 64, 4, "WebCrawler/1.0", False)
    assert (crawler.get_run(run.id), crawler.get_run(uuid4())) == (run, None)
    with pytest.raises(InvalidValue):
        crawler.create_run("ftp://a.test")


def test_a_run_starts_once_and_keeps_the_times_that_are_not_given(crawler, run_id, clock, at_once):
    assert sum(at_once(lambda: crawler.start_run(run_id))) == 1
    clock.now += HOUR
    assert crawler.stop_run(run_id, StopReason.MAX_PAGES)
    assert crawler.update_run_status(run_id, Status.FINISHED)
    assert not crawler.update_run_status(uuid4(), Status.FINISHED)
    run = crawler.get_run(run_id)
    assert (run.started_at, run.stopped_at, run.stop_reason) == (START, clock.now, "max_pages")
    later = crawler.create_run("http://b.test")
    assert (crawler.list_runs(), crawler.list_runs(Status.FINISHED)) == ([later, run], [run])


def test_zero_and_empty_text_are_stored_as_none(crawler, run_id):
    blank = {"status_code": 0, "fetch_ms": 0, "size_bytes": 0, "content_type": ""}
    added = crawler.add_page(page(run_id, "u", error_message="", **blank))
    assert crawler.list_pages(run_id) == [page(run_id, "u", id=added.id)]
    crawler.add_error(CrawlError(run_id=run_id, class_=ErrorClass.DNS, host="", url="", message=""))
    (error,) = crawler.list_errors(run_id)
    assert (error.host, error.url, error.message, error.at) == (None, None, None, START)
    with pytest.raises(ForeignKeyViolation):
        crawler.add_page(page(uuid4(), "u"))


def test_pages_list_by_latest_fetch_with_the_unfetched_last(crawler, run_id):
    crawler.add_pages(
        [
            page(run_id, "never", discovered_at=START + DAY),
            page(run_id, "found later", fetched_at=START, discovered_at=START + TICK),
            page(run_id, "found first", fetched_at=START),
            page(run_id, "latest", fetched_at=START + TICK),
        ]
    )
    urls = [found.url for found in crawler.list_pages(run_id, 500)]
    assert urls == ["latest", "found later", "found first", "never"]
    assert len(crawler.list_pages(run_id, 1)) == 1
    for limit in (0, 501):
        with pytest.raises(InvalidValue):
            crawler.list_pages(run_id, limit)


def test_addresses_of_8000_characters_are_told_apart_by_their_ends(crawler, run_id):
    stem = "http://a.test/" + "".join(chr(0x4E00 + n * n % 9973) for n in range(7985))
    crawler.add_pages(page(run_id, stem + end, depth=n) for n, end in enumerate("abb"))
    found = crawler.find_page(run_id, stem + "b")
    assert (len(found.url), found.depth, crawler.find_page(run_id, stem + "B")) == (8000, 1, None)


def test_edge_counts_add(crawler, run_id, at_once):
    at_once(lambda: crawler.add_edge(run_id, "a", "b"))
    pairs = [("a", "b", 2), ("b", "a", 30), ("a", "b", 5), ("a", "a", 1)]
    crawler.add_edges(Edge(run_id=run_id, src_host=a, dst_host=b, count=n) for a, b, n in pairs)
    graph = [attrs.astuple(edge)[1:] for edge in crawler.link_graph(run_id, same_host=True)]
    assert graph == [("b", "a", 30), ("a", "b", 15), ("a", "a", 1)]
    assert len(crawler.link_graph(run_id)) == 2


def test_host_statistics_replace_and_are_read_over_an_inclusive_range(crawler, run_id):
    crawler.put_host_stats(*(stats(run_id, "a", START + n * TICK) for n in range(4)))
    new = [stats(run_id, "a", START + TICK, 3), stats(run_id, "b", START + TICK)]
    crawler.put_host_stats(stats(run_id, "a", START + TICK, 2), *new)
    found = crawler.host_stats(run_id, start=START + TICK, end=START + 2 * TICK)
    assert found == [new[0], stats(run_id, "a", START + 2 * TICK), new[1]]
    assert crawler.host_stats(run_id, "b") == [new[1]]


def test_hosts_keep_their_state_while_requests_are_counted(crawler, run_id, at_once):
    opened = Host(run_id=run_id, host="b", circuit_state=CircuitState.OPEN, last_429_at=START)
    crawler.put_hosts(Host(run_id=run_id, host="b", inflight=5), opened)
    at_once(lambda: crawler.add_inflight(run_id, "b", 1))
    crawler.add_inflight(run_id, "b", -1)
    crawler.add_inflight(run_id, "a", 1)
    assert crawler.get_host(run_id, "b") == attrs.evolve(opened, inflight=7)
    assert [host.host for host in crawler.list_hosts(run_id)] == ["b", "a"]


def test_the_dashboard_counts_one_run(crawler, run_id):
    other = crawler.create_run("http://b.test").id
    assert attrs.astuple(crawler.run_summary(run_id)) == (0, 0, 0, 0, None)
    crawler.add_pages(
        [
            page(run_id, "1", size_bytes=2**40, fetch_ms=10, fetched_at=START, host="b"),
            page(run_id, "2", size_bytes=1, fetch_ms=15, fetched_at=START + HOUR, host="b"),
            page(run_id, "3", error_class=ErrorClass.TLS, host="a"),
            page(other, "4", size_bytes=7),
        ]
    )
    classes = [ErrorClass.TLS, ErrorClass.DNS, ErrorClass.PARSE, ErrorClass.TLS]
    crawler.add_errors(CrawlError(run_id=run_id, class_=name) for name in classes)
    assert attrs.astuple(crawler.run_summary(run_id)) == (2, 1, 2, 2**40 + 1, START + HOUR)
    assert list(crawler.top_error_classes(run_id, 2).items()) == [("tls", 2), ("dns", 1)]
    loads = [attrs.astuple(load) for load in crawler.busiest_hosts(run_id)]
    assert loads == [("b", 2, 0, 2**40 + 1, 12.5), ("a", 1, 1, 0, None)]
    assert crawler.pages_per_run([run_id, other]) == {run_id: 3, other: 1}
    assert len(crawler.list_errors(run_id, ErrorClass.TLS)) == 2


def test_deleting_or_purging_a_run_empties_the_other_five_tables(crawler, run_id, clock):
    old, running = (crawler.create_run("http://a.test").id for _ in range(2))
    for key in (run_id, old, running):
        crawler.add_page(page(key, "u"))
        crawler.add_error(CrawlError(run_id=key, class_=ErrorClass.DNS))
        crawler.add_edge(key, "a", "b")
        crawler.put_hosts(Host(run_id=key, host="a"))
        crawler.put_host_stats(stats(key, "a", START))
    crawler.start_run(running)
    assert (crawler.delete_run(run_id), crawler.delete_run(run_id)) == (True, False)
    clock.now += DAY
    assert crawler.purge(DAY) == 0
    assert crawler.purge(DAY - TICK, dry_run=True) == crawler.purge(DAY - TICK) == 1
    for repo in (crawler.pages, crawler.errors, crawler.edges, crawler.hosts, crawler.stats):
        assert [row.run_id for row in repo.where().all()] == [running]


@pytest.mark.parametrize(
    ("url", "canonical", "host"),
    [
        ("A.Test", "http://a.test/", "a.test"),
        ("a.test:8080/x/", "http://a.test:8080/x", "a.test:8080"),
        ("HTTPS://A.test.:443//x/./y/../Z//#top", "https://a.test/x/Z", "a.test"),
        ("http://a.test:443/?b=2&a=%20&b=1", "http://a.test:443/?a=%20&b=2&b=1", "a.test:443"),
        ("http://[::1]:80/../x", "http://[::1]/x", "[::1]"),
    ],
)
def test_an_address_has_one_canonical_form(url, canonical, host):
    assert (canonical_url(url), canonical_url(canonical), host_of(url)) == (
        canonical,
        canonical,
        host,
    )


@pytest.mark.parametrize(
    "url", ["", "mailto:a@b.test", "http://", "http://a:port", "a b", "http://["]
)
def test_what_is_not_a_web_address_is_refused(url):
    with pytest.raises(InvalidValue):
        canonical_url(url)
