from keelstore_conformance import ConformanceSuite


class TestBuiltInBackends(ConformanceSuite):
    pass
