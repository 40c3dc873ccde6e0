"""On an engine without ON DELETE, the core follows references."""

import pytest

import keelstore
import raw
from keelstore import Config, ForeignKeyViolation, Schema
from keelstore_conformance.checks import all_checks
from keelstore_conformance.lab import Target
from keelstore_conformance.tables import RUNS, STEPS, Run, Step
from keelstore_sqlite.dialect import SqliteDialect

pytestmark = pytest.mark.backends("sqlite")
#: The core follows only the references of the schemas that are open.
ACROSS_SCHEMAS = "a_reference_crosses_schemas_and_binds_a_program_that_opens_only_one"


@pytest.fixture(autouse=True)
def no_on_delete(monkeypatch):
    monkeypatch.setattr(SqliteDialect, "cascades", False)


@pytest.mark.parametrize(
    "check",
    [c for c in all_checks() if c.area in ("references", "random_calls")],
    ids=lambda c: c.name,
)
def test_deletes_do_what_they_do_elsewhere_or_are_refused(url, check):
    if check.name.endswith(ACROSS_SCHEMAS):
        with pytest.raises(ForeignKeyViolation):
            check.run(Target(Config(url=url)))
    else:
        check.run(Target(Config(url=url)))


def test_the_engine_is_told_only_to_restrict_and_that_is_no_drift(url):
    with keelstore.open(url, schemas=[Schema("both", version=1, tables=[RUNS, STEPS])]) as store:
        store.repo(Step).add(Step(store.repo(Run).add(Run("a")).id, 1))
        assert store.status()[0].drift == []
    rules = raw.execute(url, "SELECT on_delete FROM pragma_foreign_key_list('steps')")
    assert rules == [("NO ACTION",)]
