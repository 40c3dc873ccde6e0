"""MySQL's SQL for the functions of time."""

from collections.abc import Callable

from keelstore.spi import plans
from keelstore_sql import Compiler

FUNCTIONS: dict[str, Callable[[Compiler, plans.Call], str]] = {}
