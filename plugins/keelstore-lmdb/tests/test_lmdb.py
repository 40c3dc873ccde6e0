import pytest

from keelstore_conformance import ConformanceSuite


class TestLmdb(ConformanceSuite):
    @pytest.fixture
    def url(self, tmp_path):
        return f"lmdb:///{tmp_path}/data"
