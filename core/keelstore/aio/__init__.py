"""keelstore for asyncio: the one implementation, on threads, so that it never blocks the loop."""

from keelstore.aio.repository import AsyncGroups, AsyncQuery, AsyncRepository
from keelstore.aio.store import AsyncStore, open

__all__ = ["AsyncGroups", "AsyncQuery", "AsyncRepository", "AsyncStore", "open"]
