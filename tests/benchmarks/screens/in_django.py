"""The screens on Django's ORM."""

import re
from itertools import pairwise
from operator import attrgetter

from django.db import models
from django.db.models import Count, Exists, F, OuterRef, Q, Subquery, Sum, Value, functions
from django.db.models.fields.json import KT

from benchmarks import with_django
from benchmarks.screens.by_python import WIDTH, latencies, midnights, paged, rates


class Model(models.Model):
    id = models.BigIntegerField(primary_key=True)

    class Meta:
        abstract = True


class Project(Model):
    name = models.TextField()

    class Meta(Model.Meta):
        db_table = "projects"


class Trace(Model):
    project = models.ForeignKey(Project, models.CASCADE)
    name = models.TextField()
    started_at = models.DateTimeField()

    class Meta(Model.Meta):
        db_table = "traces"


class Span(Model):
    trace = models.ForeignKey(Trace, models.CASCADE)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField()
    tokens = models.BigIntegerField()
    failed = models.BooleanField()
    prompt = models.TextField()
    details = models.JSONField()

    class Meta(Model.Meta):
        db_table = "spans"


class Score(Model):
    trace = models.ForeignKey(Trace, models.CASCADE)
    given_at = models.DateTimeField()
    stars = models.BigIntegerField()

    class Meta(Model.Meta):
        db_table = "scores"


NEWEST, NEWEST_SCORES = ("-started_at", "-id"), ("-given_at", "-id")
COUNTS = {"total": Count("*"), "failures": Count("id", filter=Q(failed=True))}


def in_period(start, end):
    return Span.objects.filter(started_at__gte=start, started_at__lt=end)


class Django:
    """What all three engines take."""

    name = "Django"

    def __init__(self, url):
        self.connection = with_django.Django(url).connection

    def close(self):
        self.connection.close()

    def _totals(self, total, project, size, after):
        traces = Trace.objects.filter(project=project)
        traces = traces.annotate(total=functions.Coalesce(total, 0))
        if after:
            traces = traces.filter(Q(total__lt=after[0]) | Q(total=after[0], id__lt=after[1]))
        found = traces.order_by("-total", "-id")[: size + 1]
        return paged([(trace, trace.total) for trace in found], size, attrgetter("id"))

    def traces_by_tokens(self, project, size, after=None):
        spans = Span.objects.filter(trace=OuterRef("id")).values("trace")
        total = Subquery(spans.annotate(total=Sum("tokens")).values("total"))
        return self._totals(total, project, size, after)

    def traces_by_tokens_joined(self, project, size, after=None):
        return self._totals(Sum("span__tokens"), project, size, after)

    def failed_traces(self, project, limit):
        failed = Exists(Span.objects.filter(trace=OuterRef("id"), failed=True))
        return list(Trace.objects.filter(failed, project=project).order_by(*NEWEST)[:limit])

    def spans_with_trace(self, project, limit):
        spans = Span.objects.filter(trace__project=project).select_related("trace")
        return [(span, span.trace) for span in spans.order_by(*NEWEST)[:limit]]

    def spans_with_trace_by_time(self, project, limit):
        # The subquery keeps the planner from starting at the project, and sorting all its spans.
        owner = Subquery(Trace.objects.filter(id=OuterRef("trace")).values("project"))
        spans = Span.objects.alias(owner=owner).filter(owner=project)
        spans = list(spans.order_by(*NEWEST)[:limit])
        traces = Trace.objects.in_bulk({span.trace_id for span in spans})
        return [(span, traces[span.trace_id]) for span in spans]

    def traces_with_last_spans(self, project, limit):
        traces = Trace.objects.filter(project=project).order_by(*NEWEST)[:limit]
        # This is quicker than `Prefetch`, which makes a queryset for each trace.
        found = {trace.id: (trace, []) for trace in traces}
        place = models.Window(functions.RowNumber(), partition_by="trace", order_by=NEWEST)
        spans = Span.objects.filter(trace__in=list(found)).annotate(n=place)
        for span in spans.filter(n__lte=3).order_by("n"):
            found[span.trace_id][1].append(span)
        return list(found.values())

    def cost_by_model(self):
        cents = functions.Cast(KT("details__usage__cents"), models.BigIntegerField())
        spans = Span.objects.filter(details__has_key="model").values(model=KT("details__model"))
        costs = spans.annotate(calls=Count("*"), cents=Sum(cents)).order_by("-cents")
        return list(costs.values_list("model", "calls", "cents"))

    def search(self, words, limit):
        return list(Span.objects.filter(prompt__icontains=words).order_by(*NEWEST)[:limit])

    def search_by_pattern(self, words, limit):
        pattern = f"(?i){re.escape(words)}"
        return list(Span.objects.filter(prompt__iregex=pattern).order_by(*NEWEST)[:limit])

    def latency(self, start, end):
        return latencies(in_period(start, end).values_list("started_at", "ended_at"), start)

    def _midnights(self, zone):
        times = Span.objects.order_by("started_at").values_list("started_at", flat=True)
        return midnights(times.first(), times.last(), zone)

    def error_rate(self, zone):
        starts = self._midnights(zone)
        cases = [models.When(started_at__lt=end, then=n) for n, end in enumerate(starts[1:])]
        days = Span.objects.values(n=models.Case(*cases)).annotate(**COUNTS).order_by("n")
        return rates((starts[n], *counts) for n, *counts in days.values_list("n", *COUNTS))

    def error_rate_day_by_day(self, zone):
        days = pairwise(self._midnights(zone))
        return rates((day[0], *in_period(*day).aggregate(**COUNTS).values()) for day in days)

    def latest_scores(self, project):
        latest = Score.objects.filter(trace=OuterRef("id")).order_by(*NEWEST_SCORES)
        traces = Trace.objects.filter(project=project)
        keys = traces.values(latest=Subquery(latest.values("id")[:1]))
        return list(Score.objects.filter(id__in=keys).order_by(*NEWEST_SCORES))

    def latest_scores_ranked(self, project):
        place = models.Window(functions.RowNumber(), partition_by="trace", order_by=NEWEST_SCORES)
        scores = Score.objects.filter(trace__project=project).annotate(n=place)
        return list(scores.filter(n=1).order_by(*NEWEST_SCORES))


class OnSqlite(Django):
    inexact = ("search", "`icontains` folds only ASCII, so a Python pattern is timed")


class Percentile(models.Aggregate):
    template = "percentile_cont(%(share)s) WITHIN GROUP (ORDER BY %(expressions)s)"
    output_field = models.FloatField()


class OnPostgres(Django):
    def __init__(self, url):
        super().__init__(url)
        self.connection.cursor().execute("SET search_path = peers, public")

    def search(self, words, limit):
        # The server would raise the needle's case by the database's locale, which may be C.
        return super().search(words.upper(), limit)

    def latency(self, start, end):
        interval = models.Func(
            *(Value(WIDTH), "started_at", Value(start)),
            function="date_bin",
            output_field=models.DateTimeField(),
        )
        seconds = models.Func(Value("epoch"), F("ended_at") - F("started_at"), function="date_part")
        both = {"p50": Percentile(seconds, share=0.5), "p95": Percentile(seconds, share=0.95)}
        intervals = in_period(start, end).values(start=interval).annotate(**both)
        return list(intervals.order_by("start").values_list("start", *both))


class OnMariadb(Django):
    def search(self, words, limit):
        # `icontains` leaves case to the collation, and this column's is binary.
        spans = Span.objects.alias(lower=functions.Lower("prompt"))
        return list(spans.filter(lower__contains=words.lower()).order_by(*NEWEST)[:limit])


BY_ENGINE = {"sqlite": OnSqlite, "postgres": OnPostgres, "mariadb": OnMariadb}
