"""The screens of a service that watches AI agents. Set KEELSTORE_URL to choose its database."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import attrs
from annotated_types import MaxLen

import keelstore
from keelstore import Index, Page, Ref, Schema, Store, Table, children, col, count, parent

Name = Annotated[str, MaxLen(64)]


@attrs.frozen
class Project:
    id: int
    name: Name


@attrs.frozen
class Trace:
    id: int
    project_id: int
    name: Name
    started_at: datetime


@attrs.frozen
class Span:
    id: int
    trace_id: int
    started_at: datetime
    ended_at: datetime
    tokens: int
    failed: bool
    prompt: str
    details: dict[str, Any]


@attrs.frozen
class Score:
    id: int
    trace_id: int
    given_at: datetime
    stars: int


of_trace = [Ref("trace_id", Trace, on_delete="cascade")]
observability = Schema(
    "observability",
    version=1,
    tables=[
        Table(Project, "projects", key="id"),
        Table(
            Trace,
            "traces",
            key="id",
            refs=[Ref("project_id", Project, on_delete="cascade")],
            indexes=[Index("project_id", "started_at")],
        ),
        Table(
            Span,
            "spans",
            key="id",
            refs=of_trace,
            indexes=[Index("trace_id", "started_at"), Index("started_at")],
        ),
        Table(Score, "scores", key="id", refs=of_trace, indexes=[Index("trace_id", "given_at")]),
    ],
)

started, failed = col(Span.started_at), col(Span.failed) == True


class Screens:
    """Each screen is one query."""

    def __init__(self, store: Store) -> None:
        self.traces = store.repo(Trace)
        self.spans = store.repo(Span)
        self.scores = store.repo(Score)

    def traces_by_tokens(
        self, project: int, size: int, after: str | None = None
    ) -> Page[tuple[Trace, int]]:
        tokens = children(Span).aggregate(col(Span.tokens).sum())
        traces = self.traces.where(col(Trace.project_id) == project)
        return traces.order_by(tokens.desc()).including(tokens).page(size, after)

    def failed_traces(self, project: int, limit: int) -> list[Trace]:
        traces = self.traces.where(
            col(Trace.project_id) == project, children(Span).where(failed).exists()
        )
        return traces.order_by(col(Trace.started_at).desc()).limit(limit).all()

    def spans_with_trace(self, project: int, limit: int) -> list[tuple[Span, Trace | None]]:
        spans = self.spans.where(parent(Trace.project_id) == project)
        return spans.order_by(started.desc()).limit(limit).including(parent(Trace)).all()

    def traces_with_last_spans(self, project: int, limit: int) -> list[tuple[Trace, list[Span]]]:
        last_three = children(Span).order_by(started.desc()).limit(3)
        traces = self.traces.where(col(Trace.project_id) == project)
        newest = traces.order_by(col(Trace.started_at).desc()).limit(limit)
        return newest.including(last_three).all()

    def cost_by_model(self) -> list[Any]:
        model = col(Span.details).at("model").as_(str)
        cents = col(Span.details).at("usage", "cents").as_(int)
        models = self.spans.where(model != None).group_by(model=model)
        return models.aggregate(calls=count(), cents=cents.sum()).order_by("-cents").all()

    def search(self, words: str, limit: int) -> list[Span]:
        found = self.spans.where(col(Span.prompt).contains(words, ignore_case=True))
        return found.order_by(started.desc()).limit(limit).all()

    def latency(self, start: datetime, end: datetime) -> list[Any]:
        seconds = (col(Span.ended_at) - started).total_seconds()
        spans = self.spans.where(started >= start, started < end)
        intervals = spans.group_by(start=started.bucket(timedelta(minutes=5)))
        return intervals.aggregate(p50=seconds.median(), p95=seconds.percentile(0.95)).all()

    def error_rate(self, zone: ZoneInfo) -> list[Any]:
        days = self.spans.where().group_by(day=started.day(zone))
        return days.aggregate(spans=count(), rate=count(where=failed) / count()).all()

    def latest_scores(self, project: int) -> list[Score]:
        scores = self.scores.where(parent(Trace.project_id) == project)
        return scores.order_by(col(Score.given_at).desc()).first_per(col(Score.trace_id)).all()


# Made-up data: three days in Berlin, of which the second is an hour short.

BERLIN = ZoneInfo("Europe/Berlin")
START = datetime(2031, 3, 29, tzinfo=BERLIN).astimezone(UTC)
PERIOD = timedelta(hours=71)
PROJECTS = HELPDESK, SHOP, WIKI = Project(1, "helpdesk"), Project(2, "shop"), Project(3, "wiki")
PROMPTS = ["Sum up the thread", "Find the order", "Draft a reply", "Check 100% of the links"]
GERMAN = ["Übersetze den Brief", "Bitte übersetzen", "ÜBERSICHT DER KOSTEN", "Ubers and taxis"]
CENTS_PER_THOUSAND = {"small": 2, "medium": 10, "large": 45}


def made_up_traces(number: int) -> Iterator[Trace]:
    for n in range(number):
        name = ("answer", "triage", "translate", "review")[n % 4]
        yield Trace(n + 1, PROJECTS[n % 3].id, name, START + PERIOD * n / number)


def made_up_spans(traces: int) -> Iterator[Span]:
    """Five for each trace on average, and for some none."""
    chance = random.Random(1)
    for trace in made_up_traces(traces):
        end = trace.started_at
        for step in range(trace.id % 11):
            start, end = end, end + timedelta(milliseconds=chance.randrange(100, 9_000, 100))
            tokens, model = chance.randrange(4_000), chance.choice([*CENTS_PER_THOUSAND, None])
            details: dict[str, Any] = {"tool": "browser"}
            if model:
                cents = tokens * CENTS_PER_THOUSAND[model] // 1_000
                details = {"model": model, "usage": {"cents": cents}}
            prompt = chance.choice(GERMAN if chance.random() < 0.02 else PROMPTS)
            has_failed = chance.random() < 0.04
            yield Span(
                trace.id * 10 + step, trace.id, start, end, tokens, has_failed, prompt, details
            )


def made_up_scores(traces: int) -> Iterator[Score]:
    chance = random.Random(2)
    for trace in made_up_traces(traces):
        for n in range(trace.id % 4):
            given_at = trace.started_at + timedelta(seconds=chance.randrange(3_600))
            yield Score(trace.id * 10 + n, trace.id, given_at, chance.randint(1, 5))


def fill(store: Store, traces: int) -> None:
    store.repo(Project).add_missing(PROJECTS)
    store.repo(Trace).add_missing(made_up_traces(traces))
    store.repo(Span).add_missing(made_up_spans(traces))
    store.repo(Score).add_missing(made_up_scores(traces))


def show(screens: Screens) -> None:
    print("Traces by total tokens")
    first = screens.traces_by_tokens(SHOP.id, 2)
    second = screens.traces_by_tokens(SHOP.id, 2, after=first.next)
    for number, page in enumerate([first, second], 1):
        for trace, tokens in page.items:
            print(f"  page {number}: trace {trace.id}, {tokens:,} tokens")

    print("Traces with a failed span")
    for trace in screens.failed_traces(SHOP.id, 3):
        print(f"  trace {trace.id}, {trace.name}")

    print("Spans of a project, with their trace")
    for span, owner in screens.spans_with_trace(WIKI.id, 3):
        print(f"  span {span.id} of {owner and owner.name}: {span.prompt}")

    print("Each trace with its last three spans")
    for trace, spans in screens.traces_with_last_spans(WIKI.id, 3):
        print(f"  trace {trace.id}: {[span.id for span in spans]}")

    print("Cost by model")
    for model, calls, cents in screens.cost_by_model():
        print(f"  {model}: {calls} calls, ${cents / 100:,.2f}")

    print('Search for "übers"')
    for span in screens.search("übers", 5):
        print(f"  span {span.id}: {span.prompt}")

    print("Latency by five minutes")
    for start, p50, p95 in screens.latency(START, START + timedelta(hours=1)):
        print(f"  {start.astimezone(BERLIN):%H:%M}: p50 {p50:.3f} s, p95 {p95:.3f} s")

    print("Error rate by day in Berlin")
    for day, total, rate in screens.error_rate(BERLIN):
        print(f"  {day.astimezone(BERLIN)}: {rate:.1%} of {total} spans")

    print("The latest score of each trace")
    for score in screens.latest_scores(HELPDESK.id)[:3]:
        print(f"  trace {score.trace_id}: {'*' * score.stars}")


def main(url: str | None = None) -> None:
    with keelstore.open(url, schemas=[observability]) as store:
        fill(store, traces=300)
        show(Screens(store))


if __name__ == "__main__":
    main()
