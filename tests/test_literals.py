"""Any text reaches MySQL as itself, though the server's own mode reads backslashes otherwise."""

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from keelstore import Config, col
from keelstore_conformance.lab import Lab, Target
from keelstore_conformance.tables import SAMPLES, Sample, samples

AWKWARD = strategies.sampled_from("'\"\\%_{}\n\r\x1a`;-# ")
TEXTS = strategies.text(AWKWARD | strategies.characters(codec="utf-8", min_codepoint=1))


@pytest.mark.backends("mariadb", "mysql")
def test_any_text_round_trips_and_matches_only_itself(url):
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
