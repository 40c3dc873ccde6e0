"""Ready-made schemas with their repositories. Each uses only the public API, as yours would."""

from keelstore.domains.common.domain import AnyStore, Domain, awaitable, repository

__all__ = ["AnyStore", "Domain", "awaitable", "repository"]
