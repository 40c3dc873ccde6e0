"""A database of each stored format opens whole."""

import shutil
from pathlib import Path

import attrs
import pytest

import format_1
import format_2
import keelstore
import raw
from format_1 import HIGHEST_KEY, RUNS, STEPS, Run, Step
from keelstore import CheckViolation, Schema, Table, coalesce, col
from keelstore.spi.shapes import FORMAT

SCHEMAS = {1: format_1.SCHEMA, 2: format_2.SCHEMA}


@pytest.mark.backends("sqlite", "sqlite-stdlib", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_database_opens_whole_and_still_upgrades(backend, url, tmp_path, number):
    folder, schema = Path(__file__).parent / f"formats/{number}", SCHEMAS[number]
    if backend.startswith("sqlite"):
        shutil.copy(folder / "sqlite.data", tmp_path / "test.db")
    else:
        raw.execute(url, *(folder / f"{backend}.sql").read_text("utf-8").split(";\n")[:-1])
    with keelstore.open(url, schemas=[schema]) as store:
        try:
            runs, steps = store.repo(Run), store.repo(Step)
            assert repr((runs.where().all(), steps.where().all())) == repr((RUNS, STEPS))
            assert [(status.ok, status.drift) for status in store.status()] == [(True, [])]
            assert store.migrate(Schema("kept", version=5, tables=schema.tables)) == []
            assert runs.add(Run(name="next")).id > HIGHEST_KEY
            with pytest.raises(CheckViolation, match="named"):
                runs.update(1, name="plain!")
            runs.delete(2)
            assert steps.where().all() == [attrs.evolve(STEPS[0], run_name=None)]
        finally:
            store.drop_schemas()


def test_a_constant_factor_is_recorded_second_as_in_format_1(tmp_path):
    for product in (col(Step.number) * 2, 2 * col(Step.number)):
        table = Table(Step, "steps", key="run_id", checks={"small": product < 9})
        schema = Schema("kept", version=1, tables=[table])
        keelstore.open(f"sqlite:///{tmp_path}/db", schemas=[schema]).close()
        assert '("number" * 2)' in keelstore.schema_sql([schema], "sqlite")


def test_the_none_that_pads_a_coalesce_is_no_change(tmp_path):
    for padding in ([None], [None, None]):
        checks = {"small": coalesce(col(Step.number), *padding) < 9}
        schema = Schema("kept", version=1, tables=[Table(Step, "s", key="run_id", checks=checks)])
        with keelstore.open(f"sqlite:///{tmp_path}/db", schemas=[schema]) as store:
            assert [status.drift for status in store.status()] == [[]]
