"""The errors of moving data."""

from keelstore import StoreError


class TransferError(StoreError):
    """A file, a filter or a database cannot be used as it is."""


class BadRow(TransferError):
    """One row cannot be stored."""

    def __init__(self, source: str, place: object, field: str | None, cause: str) -> None:
        where = f"line {place}" if isinstance(place, int) else place
        super().__init__(f"{source}, {where}: {cause}")
        #: The file, or the table of a copy's source.
        self.source = source
        #: The line on which the row starts, or else words that name it.
        self.place = place
        self.field = field
        self.cause = cause


class Unreadable(ValueError):
    """Why a row or a value has no one reading. For a value, it is worded to follow it."""

    def __init__(self, cause: str, option: str = "") -> None:
        super().__init__(cause)
        #: An option that would read it, for the commands that have that option.
        self.option = option
