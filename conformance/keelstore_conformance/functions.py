"""The functions of one value, and what they mean. Each is checked, and drawn in random calls."""

from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple


class Function(NamedTuple):
    #: The expression's method.
    method: str
    meaning: Callable[[Any], Any]
    takes: tuple[type, ...]
    #: The type of the result, if it is not that of the argument.
    gives: type | None = None


FUNCTIONS = [
    Function("hour", lambda time: time.replace(minute=0, second=0, microsecond=0), (datetime,)),
    Function("day", datetime.date, (datetime,), date),
    Function("__abs__", abs, (int, float, Decimal)),
    Function("length", len, (str, bytes), int),
]
