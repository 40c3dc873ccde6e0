"""The SQL toolkit. A SQL backend is a `Dialect` and a `SqlSession` on top of it."""

from keelstore_sql.alter import Difference
from keelstore_sql.backend import SqlBackend
from keelstore_sql.batches import SetSession
from keelstore_sql.catalog import Catalog, InspectingSession
from keelstore_sql.compiler import Compiler, Total
from keelstore_sql.dialect import Dialect
from keelstore_sql.faults import Fault
from keelstore_sql.guards import GuardedSession
from keelstore_sql.session import SAVEPOINT, Frame, SqlSession
from keelstore_sql.statements import Statement

__all__ = [
    "SAVEPOINT",
    "Catalog",
    "Compiler",
    "Dialect",
    "Difference",
    "Fault",
    "Frame",
    "GuardedSession",
    "InspectingSession",
    "SetSession",
    "SqlBackend",
    "SqlSession",
    "Statement",
    "Total",
]
