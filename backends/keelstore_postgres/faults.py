"""What PostgreSQL's errors mean."""

from keelstore_sql import Fault

#: By SQLSTATE, and then by its class.
_FAULTS = {
    "23502": Fault.VALUE,
    # From version 18, the first is for a row that another refers to.
    **dict.fromkeys(("23001", "23503"), Fault.FOREIGN_KEY),
    "23505": Fault.UNIQUE,
    "23514": Fault.CHECK,
    # Read-only; the server's prepared statements are not those that the driver remembers.
    **dict.fromkeys(("25006", "26000", "42P05"), Fault.OUTDATED),
    "25P02": Fault.ABORTED,
    **dict.fromkeys(("40001", "40P01", "72000"), Fault.CONFLICT),
    "55P03": Fault.LOCK_TIMEOUT,
    # Something is missing; its name is taken; it is of another type; another depends on it.
    **dict.fromkeys(("3F000", "42P01", "42703", "42704", "42P10"), Fault.SCHEMA),
    **dict.fromkeys(("42P07", "42701", "42710"), Fault.SCHEMA),
    **dict.fromkeys(("42804", "42809", "42883", "2BP01"), Fault.SCHEMA),
    **dict.fromkeys(("08", "40003"), Fault.LOST),
    "22": Fault.VALUE,
    **dict.fromkeys(("53", "57", "58"), Fault.UNAVAILABLE),
}


def from_report(sqlstate: str, function: str | None) -> Fault:
    """`function` is the one in the server's source that raised the error."""
    if function == "RevalidateCachedQuery":
        # An upgrade has changed what a prepared statement returns.
        return Fault.OUTDATED
    return _FAULTS.get(sqlstate) or _FAULTS.get(sqlstate[:2], Fault.OTHER)
