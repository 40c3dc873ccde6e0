"""The suite as pytest tests."""

from collections.abc import Sequence

import pytest

from keelstore import Config
from keelstore_conformance.checks import Check, all_checks
from keelstore_conformance.lab import Target


class ConformanceSuite:
    """Subclass this under a name that starts with `Test`, and supply a `url` fixture."""

    #: Plugins that are not installed through an entry point.
    plugins: Sequence[object] = ()

    @pytest.mark.parametrize("check", all_checks(), ids=lambda check: check.name)
    def test_rule(self, url: str | Config, check: Check) -> None:
        check.run(Target(Config.of(url, {}), self.plugins))
