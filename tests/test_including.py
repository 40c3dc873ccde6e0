"""`including` makes a fixed number of statements, and they see one state of the database."""

import logging
import re

import pytest

from keelstore import Config, children, col, hookimpl, parent
from keelstore_conformance.lab import Lab, Target
from keelstore_conformance.tables import Run, Step


def filled(lab, count, **settings):
    runs, steps = lab.repos(Run, Step, **settings)
    runs.add_many(Run(f"run {n}", id=n) for n in range(count))
    steps.add_many(Step(n, number) for n in range(count) for number in range(3))
    return runs, steps


@pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize("count", [1, 300])
def test_there_is_a_statement_for_the_rows_the_values_and_each_table(url, count, caplog):
    with Lab(Target(Config(url=url))) as lab:
        runs, steps = filled(lab, count)
        own = children(Step)
        with caplog.at_level(logging.DEBUG, "keelstore"):
            assert (
                len(runs.where().including(own.count(), own.limit(2), own.count() * 2).all())
                == count
            )
            assert len(steps.where().including(parent(Run)).all()) == 3 * count
    reads = [text for text in caplog.messages if re.search(r"FROM \S+_(runs|steps)", text)]
    assert len(reads) == 3 + 2


@pytest.mark.backends("memory", "sqlite-wal", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize("read", ["all", "stream"])
def test_a_write_between_the_statements_does_not_show(url, read):
    class Rival:
        @hookimpl(wrapper=True)
        def keelstore_operation(self, operation):
            result = yield
            if (operation.name, operation.table) == (read, "runs"):
                lab.start(lambda: steps.add(Step(0, steps.where().count()))).outcome()
            return result

    with Lab(Target(Config(url=url), plugins=[Rival()])) as lab:
        runs, steps = filled(lab, 1)
        listing = runs.where().including(children(Step).count(), children(Step))
        ((_, counted, own),) = getattr(listing, read)()
        assert (counted, len(own), steps.where().count() > 3) == (3, 3, True)


def test_a_whole_parent_or_a_bare_path_says_what_it_needs():
    with pytest.raises(AttributeError, match=r"no `name`. Name one of its fields"):
        parent(Run).name  # noqa: B018
    with pytest.raises(AttributeError, match=r"no `contains`. Add .*as_"):
        col(Run.id).at("a").contains("b")
