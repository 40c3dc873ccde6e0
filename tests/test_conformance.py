import pytest

from keelstore_conformance import ConformanceSuite


class TestBuiltInBackends(ConformanceSuite):
    pass


@pytest.mark.backends("pgbouncer", "galera")
class TestPastOneMachine(ConformanceSuite):
    pass
