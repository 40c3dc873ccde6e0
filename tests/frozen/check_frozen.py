"""Backends that were written for an earlier keelstore pass today's suite, unchanged."""

from pathlib import Path

import plain_sql
import pytest

import keelstore_lmdb
from keelstore import hookimpl
from keelstore_conformance import ConformanceSuite


class Offers:
    """Stands for an entry point. Unlike a module, it can be sent to the suite's other processes."""

    @hookimpl
    def keelstore_backends(self):
        return {**keelstore_lmdb.keelstore_backends(), **plain_sql.keelstore_backends()}


@pytest.mark.parametrize("scheme", ["lmdb", "plain"])
class TestFrozen(ConformanceSuite):
    plugins = (Offers(),)

    @pytest.fixture
    def url(self, scheme, tmp_path):
        return f"{scheme}:///{tmp_path}/data"


def test_the_frozen_copy_is_the_one_under_test():
    assert Path(keelstore_lmdb.__file__).parents[1] == Path(__file__).parent
