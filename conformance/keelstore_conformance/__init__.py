"""The conformance suite, which holds every backend to the same behaviour."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keelstore_conformance.suite import ConformanceSuite

__all__ = ["ConformanceSuite"]


def __getattr__(name: str) -> Any:
    # Every store imports this package for its plugin, and must not pay for pytest.
    if name != "ConformanceSuite":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from keelstore_conformance.suite import ConformanceSuite

    return ConformanceSuite
