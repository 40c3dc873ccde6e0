"""Everything that a backend may import."""

from keelstore.config.settings import Config
from keelstore.config.url import Url
from keelstore.errors import (
    CheckViolation,
    CommitUnknown,
    ConfigError,
    ForeignKeyViolation,
    InvalidValue,
    LockTimeout,
    SchemaError,
    StoreError,
    TransactionAborted,
    TransactionConflict,
    Unavailable,
    UniqueViolation,
    UsageError,
)
from keelstore.hooks import hookimpl
from keelstore.plugins import needs_extra
from keelstore.schema.limits import declared_length, fits_an_index
from keelstore.spi import plans
from keelstore.spi.access import conjuncts, pinned, walk_direction
from keelstore.spi.attempts import VIOLATIONS, atomic, in_order
from keelstore.spi.backend import Backend, Codec, Mode, Params, Row, Session
from keelstore.spi.evaluate import Evaluator, sort_rows
from keelstore.spi.optional import (
    Borrows,
    Compacts,
    CountsKeys,
    Explains,
    Fences,
    Holds,
    Inspects,
    LiveColumn,
    LiveIndex,
    LiveRef,
    LiveTable,
    TellsTime,
)
from keelstore.spi.shapes import from_shape, to_shape
from keelstore.spi.tables import (
    EXACT,
    MAX_INT,
    CheckSpec,
    Column,
    IndexSpec,
    IndexTerm,
    Kind,
    RefSpec,
    TableChange,
    TableSpec,
    fit_name,
)
from keelstore.spi.waiting import WAIT_STEP, cancellation, stop_if_cancelled, wait_for_lock

SPI_VERSION = 2

__all__ = [
    "EXACT",
    "MAX_INT",
    "SPI_VERSION",
    "VIOLATIONS",
    "WAIT_STEP",
    "Backend",
    "Borrows",
    "CheckSpec",
    "CheckViolation",
    "Codec",
    "Column",
    "CommitUnknown",
    "Compacts",
    "Config",
    "ConfigError",
    "CountsKeys",
    "Evaluator",
    "Explains",
    "Fences",
    "ForeignKeyViolation",
    "Holds",
    "IndexSpec",
    "IndexTerm",
    "Inspects",
    "InvalidValue",
    "Kind",
    "LiveColumn",
    "LiveIndex",
    "LiveRef",
    "LiveTable",
    "LockTimeout",
    "Mode",
    "Params",
    "RefSpec",
    "Row",
    "SchemaError",
    "Session",
    "StoreError",
    "TableChange",
    "TableSpec",
    "TellsTime",
    "TransactionAborted",
    "TransactionConflict",
    "Unavailable",
    "UniqueViolation",
    "Url",
    "UsageError",
    "atomic",
    "cancellation",
    "conjuncts",
    "declared_length",
    "fit_name",
    "fits_an_index",
    "from_shape",
    "hookimpl",
    "in_order",
    "needs_extra",
    "pinned",
    "plans",
    "sort_rows",
    "stop_if_cancelled",
    "to_shape",
    "wait_for_lock",
    "walk_direction",
]
