"""A database of each stored format opens whole."""

import shutil
from pathlib import Path

import attrs
import pytest

import keelstore
import raw
from format_1 import HIGHEST_KEY, RUNS, SCHEMA, STEPS, Run, Step
from keelstore import Schema

FORMAT_1 = Path(__file__).parent / "formats/1"


@pytest.mark.backends("sqlite", "sqlite-stdlib", "postgres", "mariadb", "mysql")
def test_a_format_1_database_opens_whole_and_still_upgrades(backend, url, tmp_path):
    if backend.startswith("sqlite"):
        shutil.copy(FORMAT_1 / "sqlite.data", tmp_path / "test.db")
    else:
        raw.execute(url, *(FORMAT_1 / f"{backend}.sql").read_text("utf-8").split(";\n")[:-1])
    with keelstore.open(url, schemas=[SCHEMA]) as store:
        try:
            runs, steps = store.repo(Run), store.repo(Step)
            assert repr((runs.where().all(), steps.where().all())) == repr((RUNS, STEPS))
            assert [(status.ok, status.drift) for status in store.status()] == [(True, [])]
            assert store.migrate(Schema("kept", version=5, tables=SCHEMA.tables)) == []
            assert runs.add(Run(name="next")).id > HIGHEST_KEY
            runs.delete(2)
            assert steps.where().all() == [attrs.evolve(STEPS[0], run_name=None)]
        finally:
            store.drop_schemas()
