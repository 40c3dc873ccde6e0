"""Times the example's screens beside two ORMs and hand-written SQL, and checks every result.

A contender's forms of a screen are its methods whose names start with the screen's. All are timed,
in turns, and the best counts.
"""

import argparse
import json
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from decimal import Decimal
from math import inf, isclose

import attrs
import observability
from observability import BERLIN, HELPDESK, SHOP, START, WIKI

import keelstore
from benchmarks.screens import by_hand, in_django, in_sqlalchemy
from benchmarks.screens.by_python import aware
from benchmarks.timing import ENGINES, database, for_apsw, heading, line, timed
from benchmarks.with_sqlalchemy import DRIVERS

SPANS_PER_TRACE = 5
ORMS = ("SQLAlchemy", "Django")


def two_pages(screen):
    first = screen(SHOP.id, 50)
    return [*first.items, *screen(SHOP.id, 50, first.next).items]


#: How each screen is called.
SCREENS = {
    "traces_by_tokens": two_pages,
    "failed_traces": lambda screen: screen(SHOP.id, 100),
    "spans_with_trace": lambda screen: screen(WIKI.id, 1_000),
    "traces_with_last_spans": lambda screen: screen(WIKI.id, 200),
    "cost_by_model": lambda screen: screen(),
    "search": lambda screen: screen("übers", 100),
    "latency": lambda screen: screen(START, START + timedelta(days=1)),
    "error_rate": lambda screen: screen(BERLIN),
    "latest_scores": lambda screen: screen(HELPDESK.id),
}


class Keelstore(observability.Screens):
    name = "keelstore"


def flat(value):
    """The plain values in any contender's result."""
    if type(value).__name__ in ("Trace", "Span", "Score"):
        fields = attrs.fields(getattr(observability, type(value).__name__))
        value = [getattr(value, field.name) for field in fields]
    if isinstance(value, datetime) or (isinstance(value, str) and value.endswith("Z")):
        yield aware(value)
    elif isinstance(value, str):
        yield json.loads(value) if value.startswith("{") else value
    elif isinstance(value, Sequence):
        for part in value:
            yield from flat(part)
    else:
        yield int(value) if isinstance(value, Decimal) else value


def agree(found, expected):
    return len(found) == len(expected) and all(
        isclose(a, b) if type(a) is float else a == b for a, b in zip(found, expected, strict=True)
    )


def prepare_for_the_orms(engine, url, hand):
    """They read keelstore's tables, but for those where they would choose other types."""
    if engine == "sqlite":
        path = url.removeprefix("sqlite:///")
        shutil.copy(for_apsw(path), path)
        times = {
            "traces": ["started_at"],
            "spans": ["started_at", "ended_at"],
            "scores": ["given_at"],
        }
        with closing(sqlite3.connect(path, isolation_level=None)) as copy:
            copy.executescript("PRAGMA ignore_check_constraints = ON; PRAGMA journal_mode = OFF")
            for table, columns in times.items():
                changes = [f"{c} = replace(rtrim({c}, 'Z'), 'T', ' ')" for c in columns]
                copy.execute(f"UPDATE {table} SET {', '.join(changes)}")
            copy.execute("VACUUM")
    if engine == "postgres":
        hand.cursor.execute("""
            CREATE SCHEMA peers;
            CREATE TABLE peers.spans (LIKE spans INCLUDING INDEXES);
            ALTER TABLE peers.spans ALTER details TYPE jsonb;
            ALTER TABLE peers.spans ALTER prompt TYPE text COLLATE "und-x-icu";
            INSERT INTO peers.spans SELECT * FROM spans
        """)
        hand.cursor.execute("VACUUM ANALYZE peers.spans")


def contenders(stack, engine, spans):
    url = stack.enter_context(database(engine))
    own_url, schemas = for_apsw(url), [observability.observability]
    with keelstore.open(own_url, schemas=schemas) as store:
        observability.fill(store, spans // SPANS_PER_TRACE)
    hand = stack.enter_context(closing(by_hand.BY_ENGINE[engine](own_url)))
    hand.analyse()
    prepare_for_the_orms(engine, url, hand)
    store = stack.enter_context(keelstore.open(own_url, schemas=schemas))
    orms = [in_sqlalchemy.BY_ENGINE[engine](url, d) for d in DRIVERS[url.partition(":")[0]]]
    orms.append(in_django.BY_ENGINE[engine](url))
    return [Keelstore(store), *[stack.enter_context(closing(orm)) for orm in orms], hand]


def best_times(screen, entrants, rounds):
    """The screen's rows, each contender's best time, and a note for each form that is wrong."""
    call, best, notes = SCREENS[screen], {each.name: inf for each in entrants}, {}
    expected = call(getattr(entrants[-1], screen))
    rows, expected = len(expected), list(flat(expected))
    assert rows, screen
    forms = [(each, name) for each in entrants for name in dir(each) if name.startswith(screen)]
    for contender, form in forms * rounds:
        seconds, found = timed(lambda: call(getattr(contender, form)))  # noqa: B023
        # An ORM that still holds these objects would not build them again.
        found = list(flat(found))
        if agree(found, expected):
            best[contender.name] = min(seconds, best[contender.name])
        else:
            inexact, why = getattr(contender, "inexact", (None, None))
            assert form == inexact, f"{contender.name} has a different answer to {form}"
            notes[contender.name] = f"{why}. The wrong answer takes {seconds * 1000:,.1f} ms."
    return rows, best, notes


def report(title, screens, entrants, rounds):
    names, footnotes = dict.fromkeys(each.name for each in entrants), []
    heading(title, "rows", *names, "keelstore / by hand", "best ORM / keelstore")
    for screen in screens:
        rows, best, notes = best_times(screen, entrants, rounds)
        cells = [f"{best[name] * 1000:,.1f}{' †' * (name in notes)}" for name in names]
        ours, orm = best["keelstore"], min(best[name] for name in ORMS)
        ratios = [f"**{ratio:.2f}**" for ratio in (ours / best["by hand"], orm / ours)]
        line(f"`{screen}`", f"{rows:,}", *cells, *ratios)
        footnotes += [f"† {name}: {note}" for name, note in notes.items()]
    for footnote in footnotes:
        print(f"\n{footnote}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--spans", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--only", nargs="+", default=[""], help="words in the screens' names")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    screens = [name for name in SCREENS if any(word in name for word in options.only)]
    if not screens:
        parser.error(f"--only takes parts of these names: {', '.join(SCREENS)}")
    if options.rounds < 1 or min(options.spans) < 2_000:
        parser.error("--rounds takes 1 or more, and --spans 2000 or more")
    for engine in options.engines:
        for spans in options.spans:
            with ExitStack() as stack:
                entrants = contenders(stack, engine, spans)
                report(f"{engine}, {spans:,} spans, ms", screens, entrants, options.rounds)


if __name__ == "__main__":
    main()
