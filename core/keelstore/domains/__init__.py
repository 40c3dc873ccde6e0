"""Ready-made schemas with their repositories. Each uses only the public API, as yours would."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keelstore.domains.common.domain import AnyStore, Domain, awaitable, repository
else:
    # Imported on first use, since every `open` imports this package for its plugin.
    def __getattr__(name):
        if name in __all__:
            return pkgutil.resolve_name(f"{__name__}.common.domain:{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["AnyStore", "Domain", "awaitable", "repository"]
