"""The suite as pytest tests."""

import warnings
from collections.abc import Sequence

import pytest

from keelstore import Config
from keelstore_conformance.checks import Check, all_checks
from keelstore_conformance.lab import Target
from keelstore_conformance.report import not_tried


class ConformanceSuite:
    """Subclass this under a name that starts with `Test`, and supply a `url` fixture."""

    #: Plugins that are not installed through an entry point.
    plugins: Sequence[object] = ()

    @pytest.mark.parametrize("check", all_checks(), ids=lambda check: check.name)
    def test_rule(self, url: str | Config, check: Check) -> None:
        check.run(target := Target(Config.of(url, {}), self.plugins))
        if target.taken:
            warnings.warn(not_tried(target.taken), stacklevel=1)
