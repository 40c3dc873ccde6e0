"""The screens on SQLAlchemy's ORM."""

import re
from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from operator import attrgetter

import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql

from benchmarks.screens.by_python import WIDTH, latencies, midnights, paged, rates
from benchmarks.with_sqlalchemy import Time


class Base(orm.DeclarativeBase):
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


class Trace(Base):
    __tablename__ = "traces"
    project_id: orm.Mapped[int]
    name: orm.Mapped[str]
    started_at: orm.Mapped[datetime] = orm.mapped_column(Time)


class Span(Base):
    __tablename__ = "spans"
    trace_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey(Trace.id))
    started_at: orm.Mapped[datetime] = orm.mapped_column(Time)
    ended_at: orm.Mapped[datetime] = orm.mapped_column(Time)
    tokens: orm.Mapped[int]
    failed: orm.Mapped[bool]
    prompt: orm.Mapped[str]
    details = orm.mapped_column(sa.JSON().with_variant(postgresql.JSONB(), "postgresql"))


class Score(Base):
    __tablename__ = "scores"
    trace_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey(Trace.id))
    given_at: orm.Mapped[datetime] = orm.mapped_column(Time)
    stars: orm.Mapped[int]


NEWEST_TRACES = Trace.started_at.desc(), Trace.id.desc()
NEWEST_SPANS = Span.started_at.desc(), Span.id.desc()
NEWEST_SCORES = Score.given_at.desc(), Score.id.desc()
COUNTS = sa.func.count(), sa.func.count(sa.case((Span.failed, 1)))


def in_period(start, end):
    return Span.started_at >= start, Span.started_at < end


def ranked(entity, order):
    """Each row, with its place `n` among those of its trace."""
    place = sa.func.row_number().over(partition_by=entity.trace_id, order_by=order)
    return sa.select(entity, place.label("n"))


class Sqlalchemy:
    """What all three engines take."""

    name = "SQLAlchemy"

    def __init__(self, url, driver):
        url = sa.make_url(url).set(drivername=driver)
        self.engine = sa.create_engine(url, isolation_level="AUTOCOMMIT")
        self.session = orm.Session(self.engine, autoflush=False)

    def close(self):
        self.session.close()
        self.engine.dispose()

    def rows(self, query):
        return self.session.execute(query).all()

    def objects(self, query):
        return self.session.scalars(query).all()

    def _totals(self, totals, size, after):
        totals = totals.subquery()
        trace, total = orm.aliased(Trace, totals), totals.c.total
        query = sa.select(trace, total).order_by(total.desc(), trace.id.desc()).limit(size + 1)
        if after:
            query = query.where(sa.tuple_(total, trace.id) < after)
        return paged(self.rows(query), size, attrgetter("id"))

    def traces_by_tokens(self, project, size, after=None):
        total = sa.select(sa.func.coalesce(sa.func.sum(Span.tokens), 0))
        total = total.where(Span.trace_id == Trace.id).label("total")
        # The limit stops an engine from merging the queries, and so summing twice.
        totals = sa.select(Trace, total).where(Trace.project_id == project).limit(2**31 - 1)
        return self._totals(totals, size, after)

    def traces_by_tokens_joined(self, project, size, after=None):
        total = sa.func.coalesce(sa.func.sum(Span.tokens), 0).label("total")
        totals = sa.select(Trace, total).outerjoin(Span).where(Trace.project_id == project)
        return self._totals(totals.group_by(Trace.id), size, after)

    def failed_traces(self, project, limit):
        failed = sa.exists().where(Span.trace_id == Trace.id, Span.failed)
        traces = sa.select(Trace).where(Trace.project_id == project, failed)
        return self.objects(traces.order_by(*NEWEST_TRACES).limit(limit))

    def spans_with_trace(self, project, limit):
        pairs = sa.select(Span, Trace).join_from(Span, Trace).where(Trace.project_id == project)
        return self.rows(pairs.order_by(*NEWEST_SPANS).limit(limit))

    def spans_with_trace_by_time(self, project, limit):
        # The sum keeps the planner from starting at the project, and sorting all its spans.
        pairs = sa.select(Span, Trace).join_from(Span, Trace, Span.trace_id + 0 == Trace.id)
        return self.rows(
            pairs.where(Trace.project_id == project).order_by(*NEWEST_SPANS).limit(limit)
        )

    def traces_with_last_spans(self, project, limit):
        traces = sa.select(Trace).where(Trace.project_id == project)
        traces = self.objects(traces.order_by(*NEWEST_TRACES).limit(limit))
        theirs = ranked(Span, NEWEST_SPANS).where(Span.trace_id.in_([t.id for t in traces]))
        theirs, spans = theirs.subquery(), defaultdict(list)
        last = sa.select(orm.aliased(Span, theirs)).where(theirs.c.n <= 3).order_by(theirs.c.n)
        for span in self.objects(last):
            spans[span.trace_id].append(span)
        return [(trace, spans[trace.id]) for trace in traces]

    def cost_by_model(self):
        model = Span.details["model"].as_string().label("model")
        cents = sa.func.sum(Span.details["usage", "cents"].as_integer()).label("cents")
        costs = sa.select(model, sa.func.count(), cents).where(model != None)
        return self.rows(costs.group_by("model").order_by(cents.desc()))

    def _found(self, test, limit):
        return self.objects(sa.select(Span).where(test).order_by(*NEWEST_SPANS).limit(limit))

    def search(self, words, limit):
        return self._found(Span.prompt.icontains(words, autoescape=True), limit)

    def search_by_pattern(self, words, limit):
        return self._found(Span.prompt.regexp_match(f"(?i){re.escape(words)}"), limit)

    def latency(self, start, end):
        times = self.rows(sa.select(Span.started_at, Span.ended_at).where(*in_period(start, end)))
        return latencies(times, start.replace(tzinfo=None))

    def _midnights(self, zone):
        ends = [sa.select(f(Span.started_at)).scalar_subquery() for f in (sa.func.min, sa.func.max)]
        return midnights(*self.rows(sa.select(*ends))[0], zone)

    def error_rate(self, zone):
        starts = self._midnights(zone)
        day = sa.case(*[(Span.started_at < end, n) for n, end in enumerate(starts[1:])])
        days = self.rows(sa.select(day.label("n"), *COUNTS).group_by("n").order_by("n"))
        return rates((starts[n], *counts) for n, *counts in days)

    def error_rate_day_by_day(self, zone):
        return rates(
            (start, *self.rows(sa.select(*COUNTS).where(*in_period(start, end)))[0])
            for start, end in pairwise(self._midnights(zone))
        )

    def latest_scores(self, project):
        latest = sa.select(Score.id).where(Score.trace_id == Trace.id).correlate(Trace)
        latest = latest.order_by(*NEWEST_SCORES).limit(1).scalar_subquery()
        scores = sa.select(Score).join_from(Trace, Score, Score.id == latest)
        return self.objects(scores.where(Trace.project_id == project).order_by(*NEWEST_SCORES))

    def latest_scores_ranked(self, project):
        scores = (
            ranked(Score, NEWEST_SCORES).join(Trace).where(Trace.project_id == project).subquery()
        )
        latest = sa.select(orm.aliased(Score, scores)).where(scores.c.n == 1)
        return self.objects(latest.order_by(scores.c.given_at.desc(), scores.c.id.desc()))


class OnSqlite(Sqlalchemy):
    inexact = ("search", "`icontains` folds only ASCII, so a Python pattern is timed")


class OnPostgres(Sqlalchemy):
    def __init__(self, url, driver):
        super().__init__(url, driver)
        self.session.execute(sa.text("SET search_path = peers, public"))

    def latency(self, start, end):
        interval = sa.func.date_bin(WIDTH, Span.started_at, start).label("start")
        seconds = sa.func.date_part("epoch", Span.ended_at - Span.started_at)
        both = [sa.func.percentile_cont(share).within_group(seconds) for share in (0.5, 0.95)]
        query = sa.select(interval, *both).where(*in_period(start, end))
        return self.rows(query.group_by("start").order_by("start"))


BY_ENGINE = {"sqlite": OnSqlite, "postgres": OnPostgres, "mariadb": Sqlalchemy}
