"""Data in, data out, and from one database to another."""

from keelstore.transfer.copying import Copied, CopiedTable, copy
from keelstore.transfer.errors import BadRow, TransferError
from keelstore.transfer.exporting import as_table, export
from keelstore.transfer.files import File
from keelstore.transfer.filters import select
from keelstore.transfer.importing import Imported, import_files
from keelstore.transfer.keys import last_deleted_key
from keelstore.transfer.originals import IN_UTC, Original
from keelstore.transfer.spellings import Reading
from keelstore.transfer.tables import Progress, find_table

__all__ = [
    "IN_UTC",
    "BadRow",
    "Copied",
    "CopiedTable",
    "File",
    "Imported",
    "Original",
    "Progress",
    "Reading",
    "TransferError",
    "as_table",
    "copy",
    "export",
    "find_table",
    "import_files",
    "last_deleted_key",
    "select",
]
