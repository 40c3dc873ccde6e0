"""Each engine's idea of a zone is Python's, on both sides of every change of its clocks."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest

import keelstore
from keelstore import Schema, col
from keelstore.spi import times
from keelstore_conformance.tables import SAMPLES, Sample, samples

NEARBY = [timedelta(hours=hours) for hours in (0, 0.3, 0.6, 1, 23, 25, 170, 750)]


@pytest.mark.parametrize("zone", ["America/St_Johns", "America/Havana", "Africa/Casablanca"])
def test_periods_start_alike_round_each_change(url, zone):
    changes = [times.SETTLED + second * times.SECOND for second in times.offsets(zone).changes]
    early = [change for change in changes if change.year < 2110]
    chosen = early + [change + 18 * times.CYCLE for change in changes[len(early) :: 25]]
    moments = [change + gap for change in chosen for gap in (-times.MICROSECOND, *NEARBY)]
    assert len(early) > 50
    schema = Schema("zones", version=1, tables=[SAMPLES])
    with keelstore.open(url, schemas=[schema], prefix=f"z{os.getpid()}_") as store:
        try:
            (repo := store.repo(Sample)).add_many(samples("time", *moments))
            for unit in ("day", "week", "month"):
                found = repo.where().values(getattr(col(Sample.time), unit)(zone))
                assert found == [times.start_of(moment, unit, zone) for moment in moments]
        finally:
            store.drop_schemas()


def test_zones_are_known_on_a_system_that_has_none():
    code = "from keelstore.spi import times; assert times.is_zone('Europe/Berlin')"
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "PYTHONTZPATH": ""}, check=True)
