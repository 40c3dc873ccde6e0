"""The screens as hand-written SQL on keelstore's own drivers and tables. Rows stay tuples."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from operator import itemgetter

import apsw
import psycopg
import pymysql

from benchmarks.screens.by_python import latencies, midnights, paged, rates
from keelstore import Config

SPAN = "s.id, s.trace_id, s.started_at, s.ended_at, s.tokens, s.failed, s.prompt, s.details"
NEWEST_TRACES = "ORDER BY t.started_at DESC, t.id DESC LIMIT %s"
NEWEST_SPANS = "ORDER BY s.started_at DESC, s.id DESC LIMIT %s"
IN_PERIOD = "FROM spans WHERE started_at >= %s AND started_at < %s"


class ByHand:
    """What all three engines take."""

    name = "by hand"

    def __init__(self, url):
        self.connection = self.connect(Config(url=url).url)
        self.cursor = self.connection.cursor()

    def close(self):
        self.connection.close()

    def rows(self, sql, *params):
        self.cursor.execute(sql, params)
        return list(self.cursor.fetchall())

    def _totals(self, totals, project, size, after):
        total, key = after or (2**62, 0)
        rows = self.rows(
            f"SELECT * FROM ({totals}) AS x WHERE (total, id) < (%s, %s) "
            "ORDER BY total DESC, id DESC LIMIT %s",
            *(project, total, key, size + 1),
        )
        return paged([(row[:4], int(row[4])) for row in rows], size, itemgetter(0))

    def traces_by_tokens(self, project, size, after=None):
        total = "SELECT coalesce(sum(tokens), 0) FROM spans WHERE trace_id = t.id"
        # The limit stops an engine from merging the queries, and so summing twice.
        totals = f"SELECT t.*, ({total}) AS total FROM traces t WHERE project_id = %s LIMIT {2**62}"
        return self._totals(totals, project, size, after)

    def traces_by_tokens_joined(self, project, size, after=None):
        totals = (
            "SELECT t.*, coalesce(sum(tokens), 0) AS total FROM traces t "
            "LEFT JOIN spans s ON s.trace_id = t.id WHERE project_id = %s GROUP BY t.id"
        )
        return self._totals(totals, project, size, after)

    def failed_traces(self, project, limit):
        return self.rows(
            f"SELECT * FROM traces t WHERE project_id = %s AND "
            f"EXISTS (SELECT 1 FROM spans WHERE trace_id = t.id AND failed) {NEWEST_TRACES}",
            *(project, limit),
        )

    def failed_traces_one_by_one(self, project, limit):
        return self.rows(
            f"SELECT * FROM traces t WHERE project_id = %s AND "
            f"(SELECT 1 FROM spans WHERE trace_id = t.id AND failed LIMIT 1) = 1 {NEWEST_TRACES}",
            *(project, limit),
        )

    def spans_with_trace(self, project, limit):
        return self.rows(
            f"SELECT {SPAN}, t.* FROM spans s {self.JOIN_IN_ORDER} traces t ON t.id = s.trace_id "
            f"WHERE t.project_id = %s {NEWEST_SPANS}",
            *(project, limit),
        )

    def traces_with_last_spans(self, project, limit):
        traces = self.rows(
            f"SELECT * FROM traces t WHERE project_id = %s {NEWEST_TRACES}", project, limit
        )
        spans = defaultdict(list)
        for span in self._last_three(", ".join(str(trace[0]) for trace in traces)):
            spans[span[1]].append(span)
        return [(trace, spans[trace[0]]) for trace in traces]

    def _last_three(self, keys):
        return self.rows(
            f"SELECT {SPAN} FROM (SELECT *, row_number() OVER "
            "(PARTITION BY trace_id ORDER BY started_at DESC, id DESC) AS n "
            f"FROM spans WHERE trace_id IN ({keys})) AS s WHERE n <= 3 ORDER BY n"
        )

    def cost_by_model(self):
        return self.rows(
            f"SELECT {self.MODEL}, count(*), sum({self.CENTS}) FROM spans "
            f"WHERE {self.MODEL} IS NOT NULL GROUP BY 1 ORDER BY 3 DESC"
        )

    def _found(self, test, pattern, limit):
        return self.rows(f"SELECT * FROM spans s WHERE {test} {NEWEST_SPANS}", pattern, limit)

    def _midnights(self, zone):
        ends = "SELECT (SELECT min(started_at) FROM spans), (SELECT max(started_at) FROM spans)"
        return midnights(*self.rows(ends)[0], zone)

    def error_rate(self, zone):
        starts = self._midnights(zone)
        cases = " ".join(f"WHEN started_at < %s THEN {n}" for n in range(len(starts) - 1))
        days = self.rows(
            f"SELECT CASE {cases} END, count(*), {self.FAILURES} FROM spans GROUP BY 1 ORDER BY 1",
            *starts[1:],
        )
        return rates((starts[n], *counts) for n, *counts in days)

    def error_rate_day_by_day(self, zone):
        counts = f"SELECT count(*), {self.FAILURES} {IN_PERIOD}"
        days = pairwise(self._midnights(zone))
        return rates((start, *self.rows(counts, start, end)[0]) for start, end in days)

    def latest_scores(self, project):
        return self.rows(
            "SELECT s.* FROM traces t JOIN scores s ON s.id = (SELECT id FROM scores "
            "WHERE trace_id = t.id ORDER BY given_at DESC, id DESC LIMIT 1) "
            "WHERE t.project_id = %s ORDER BY s.given_at DESC, s.id DESC",
            project,
        )

    def latest_scores_ranked(self, project):
        return self.rows(
            "SELECT id, trace_id, given_at, stars FROM (SELECT s.*, row_number() OVER "
            "(PARTITION BY trace_id ORDER BY given_at DESC, s.id DESC) AS n "
            "FROM scores s JOIN traces t ON t.id = trace_id WHERE project_id = %s) AS x "
            "WHERE n = 1 ORDER BY given_at DESC, id DESC",
            project,
        )


def _either_case(words):
    return "".join(f"[{letter.lower()}{letter.upper()}]" for letter in words)


def _login(url):
    return {"host": url.host, "port": url.port, "user": url.user, "password": url.password}


class OnSqlite(ByHand):
    JOIN_IN_ORDER, FAILURES = "CROSS JOIN", "sum(failed)"
    MODEL, CENTS = "details ->> '$.model'", "details ->> '$.usage.cents'"

    def connect(self, url):
        return apsw.Connection(url.path)

    def analyse(self):
        self.cursor.execute("ANALYZE")

    def rows(self, sql, *params):
        params = [f"{p:%Y-%m-%dT%H:%M:%S.%fZ}" if type(p) is datetime else p for p in params]
        return super().rows(sql.replace("%s", "?"), *params)

    def search(self, words, limit):
        return self._found("prompt GLOB %s", f"*{_either_case(words)}*", limit)

    def latency(self, start, end):
        # SQLite's times stop at milliseconds, which is all that these spans' lengths have.
        seconds = "round(unixepoch(ended_at, 'subsec') - unixepoch(started_at, 'subsec'), 3)"
        return self.rows(
            "SELECT strftime('%FT%TZ', n * 300, 'unixepoch'), percentile_cont(x, 0.5), "
            "percentile_cont(x, 0.95) FROM (SELECT unixepoch(substr(started_at, 1, 19)) / 300 "
            f"AS n, {seconds} AS x {IN_PERIOD}) GROUP BY n ORDER BY n",
            *(start, end),
        )

    def latency_in_python(self, start, end):
        times = self.rows(f"SELECT started_at, ended_at {IN_PERIOD}", start, end)
        parse = datetime.fromisoformat
        return latencies(((parse(began), parse(ended)) for began, ended in times), start)


class OnPostgres(ByHand):
    JOIN_IN_ORDER, FAILURES = "JOIN", "count(*) FILTER (WHERE failed)"
    MODEL, CENTS = "details ->> 'model'", "(details #>> '{usage,cents}')::bigint"

    def connect(self, url):
        return psycopg.connect(dbname=url.path, autocommit=True, **_login(url))

    def analyse(self):
        self.cursor.execute("VACUUM ANALYZE")

    def search(self, words, limit):
        return self._found("prompt ~ %s", _either_case(words), limit)

    def latency(self, start, end):
        rows = self.rows(
            "SELECT to_timestamp(floor(date_part('epoch', started_at) / 300) * 300), "
            "percentile_cont(ARRAY[0.5, 0.95]) WITHIN GROUP "
            f"(ORDER BY date_part('epoch', ended_at - started_at)) {IN_PERIOD} "
            "GROUP BY 1 ORDER BY 1",
            *(start, end),
        )
        return [(interval, *both) for interval, both in rows]

    def latest_scores_distinct(self, project):
        return self.rows(
            "SELECT * FROM (SELECT DISTINCT ON (trace_id) s.* FROM scores s "
            "JOIN traces t ON t.id = trace_id WHERE project_id = %s "
            "ORDER BY trace_id DESC, given_at DESC, s.id DESC) x ORDER BY given_at DESC, id DESC",
            project,
        )


class OnMariadb(ByHand):
    JOIN_IN_ORDER, FAILURES = "STRAIGHT_JOIN", "sum(failed)"
    MODEL = "json_value(details, '$.model')"
    CENTS = "CAST(json_value(details, '$.usage.cents') AS SIGNED)"

    def connect(self, url):
        return pymysql.connect(database=url.path, autocommit=True, **_login(url))

    def analyse(self):
        self.rows("ANALYZE TABLE projects, traces, spans, scores")

    def search(self, words, limit):
        return self._found("lower(prompt) LIKE %s", f"%{words.lower()}%", limit)

    def latency(self, start, end):
        each = (
            "SELECT timestampdiff(SECOND, %s, started_at) DIV 300 AS n, "
            f"timestampdiff(MICROSECOND, started_at, ended_at) / 1e6 AS x {IN_PERIOD}"
        )
        at = "percentile_cont({}) WITHIN GROUP (ORDER BY x) OVER (PARTITION BY n)".format
        return self.rows(
            f"SELECT DISTINCT CAST(%s AS DATETIME) + INTERVAL n * 300 SECOND, {at(0.5)}, "
            f"{at(0.95)} FROM ({each}) AS s ORDER BY 1",
            *(start, start, start, end),
        )

    def latency_in_python(self, start, end):
        times = self.rows(f"SELECT started_at, ended_at {IN_PERIOD}", start, end)
        return latencies(times, start.replace(tzinfo=None))


BY_ENGINE = {"sqlite": OnSqlite, "postgres": OnPostgres, "mariadb": OnMariadb}
