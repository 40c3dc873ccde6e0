"""Any value can be written into a statement as itself."""

from datetime import UTC

import pytest
from hypothesis import HealthCheck, given, settings, strategies
from psycopg.sql import quote

from keelstore import Config, col
from keelstore_conformance.lab import Lab, Target
from keelstore_conformance.tables import SAMPLES, Sample, samples
from keelstore_postgres import literals

AWKWARD = strategies.sampled_from("'\"\\%_{}\n\r\x1a`;-# ")
TEXTS = strategies.text(AWKWARD | strategies.characters(codec="utf-8", min_codepoint=1))


@pytest.mark.backends("mariadb", "mysql")
def test_any_text_round_trips_and_matches_only_itself(url):
    """The server's own mode reads backslashes otherwise."""

    @settings(
        derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(strategies.lists(TEXTS, min_size=1, max_size=8, unique=True))
    def holds(texts):
        repo.where().delete()
        repo.add_many(samples("text", *texts))
        assert repo.where().values(col(Sample.text)) == texts
        assert repo.where(col(Sample.text) == texts[0]).values(col(Sample.id)) == [0]

    with Lab(Target(Config(url=url))) as lab:
        repo = lab.repo(SAMPLES)
        holds()


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(
    TEXTS
    | strategies.binary()
    | strategies.booleans()
    | strategies.integers()
    | strategies.floats(allow_nan=False, allow_infinity=False)
    | strategies.decimals(allow_nan=False, allow_infinity=False)
    | strategies.uuids()
    | strategies.dates()
    | strategies.datetimes(timezones=strategies.just(UTC))
)
def test_a_postgres_constant_is_spelled_as_psycopg_spells_it(value):
    assert literals.constant(value) == quote(value).strip()


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(
    strategies.lists(TEXTS | strategies.sampled_from(["null", "NULL", "a,b"]), min_size=1)
    | strategies.lists(strategies.integers(1 - 2**63, 2**63 - 1), min_size=1)
    | strategies.sampled_from([[s * 2**n + d] for s in (1, -1) for n in (15, 31) for d in (0, -1)])
)
def test_so_is_an_array_of_choices(values):
    assert literals.choices(values) == quote(values).strip()
