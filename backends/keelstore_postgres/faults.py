"""What PostgreSQL's errors mean."""

from typing import Any

import psycopg

from keelstore_sql import Fault

#: By SQLSTATE, and then by its class.
_FAULTS = {
    "23502": Fault.VALUE,
    "23503": Fault.FOREIGN_KEY,
    "23505": Fault.UNIQUE,
    "23514": Fault.CHECK,
    "25006": Fault.OUTDATED,
    "25P02": Fault.ABORTED,
    "40001": Fault.CONFLICT,
    "40P01": Fault.CONFLICT,
    "55P03": Fault.LOCK_TIMEOUT,
    **dict.fromkeys(("42P01", "42P07", "42703", "42710", "2BP01"), Fault.SCHEMA),
    "22": Fault.VALUE,
    **dict.fromkeys(("53", "57", "58"), Fault.UNAVAILABLE),
}


def diagnose(error: psycopg.Error, connection: psycopg.Connection[Any]) -> tuple[Fault, str]:
    if connection.closed:
        return Fault.LOST, ""
    if error.diag.source_function == "RevalidateCachedQuery":
        # An upgrade has changed what a prepared statement returns.
        return Fault.OUTDATED, ""
    code = error.sqlstate or ""
    fault = _FAULTS.get(code) or _FAULTS.get(code[:2], Fault.OTHER)
    return fault, error.diag.constraint_name or ""
