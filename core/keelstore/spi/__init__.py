"""Everything that a backend may import."""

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
)
from keelstore.hooks import hookimpl
from keelstore.migrate.shapes import from_shape, to_shape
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
    Inspects,
    LiveColumn,
    LiveIndex,
    LiveRef,
    LiveTable,
    TellsTime,
)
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
from keelstore.store.config import Config
from keelstore.store.plugins import needs_extra
from keelstore.store.url import Url

__all__ = [
    "EXACT",
    "MAX_INT",
    "VIOLATIONS",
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
    "ForeignKeyViolation",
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
    "atomic",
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
    "to_shape",
    "walk_direction",
]
