"""What MySQL's and MariaDB's errors mean."""

import re
from typing import Any

from keelstore.spi import TableSpec
from keelstore_sql import Fault

_FAULTS = {
    # The second is the trap in `MysqlDialect.on_conflict`.
    **dict.fromkeys((1062, 1242), Fault.UNIQUE),
    **dict.fromkeys((3819, 4025), Fault.CHECK),
    **dict.fromkeys((1216, 1217, 1451, 1452), Fault.FOREIGN_KEY),
    **dict.fromkeys((167, 1048, 1264, 1406, 1467, 1690), Fault.VALUE),
    **dict.fromkeys((1020, 1213), Fault.CONFLICT),
    1205: Fault.LOCK_TIMEOUT,
    **dict.fromkeys((1053, 1152, 1153, 1180, 1927, 2006, 2013, 4031), Fault.LOST),
    **dict.fromkeys((1047, 1290, 1836), Fault.OUTDATED),
    **dict.fromkeys((1021, 1114, 1317), Fault.UNAVAILABLE),
    **dict.fromkeys((1050, 1054, 1146, 3730), Fault.SCHEMA),
}
#: The last quoted name in a message, which MySQL but not MariaDB puts its table before.
_UNIQUE_NAME = re.compile(r"(\w*)'$")
_CHECK_NAME = re.compile(r"[`']([^`']+)[`']")


def diagnose(error: Any, connection: Any, table: TableSpec | None) -> tuple[Fault, str]:
    if not connection.open:
        return Fault.LOST, ""
    fault = _FAULTS.get(error.args[0], Fault.OTHER)
    found = (_UNIQUE_NAME if fault is Fault.UNIQUE else _CHECK_NAME).search(str(error.args[-1]))
    name = found[1] if found else ""
    if fault is Fault.CHECK and "." in name:
        # MariaDB's name for the check inside a column's definition.
        return Fault.VALUE, name
    return fault, table.primary.name if table and name == "PRIMARY" else name
