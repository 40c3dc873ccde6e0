"""What the benchmarks share: databases with their default durability, a stopwatch, and tables."""

import gc
import tempfile
import time
from contextlib import contextmanager

import servers

ENGINES = ("sqlite", "postgres", "mariadb")


@contextmanager
def database(engine):
    if engine == "memory":
        yield "memory://"
    elif engine == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/bench.db"
    else:
        with servers.running(engine, awkward=False) as server:
            yield server.url


def for_apsw(url):
    """The peers use `sqlite3`, which cannot share a file with apsw in one process."""
    return url.replace("bench.db", "apsw.db")


def timed(call):
    gc.collect()
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells):
    print()
    line(*cells)
    print(f"|---|{'--:|' * (len(cells) - 1)}")
