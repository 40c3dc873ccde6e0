"""The file of refused rows, and how to read it as their own files were read."""

from collections.abc import Iterator
from typing import IO

import attrs

from keelstore.transfer.conventions import as_option
from keelstore.transfer.csv_input import CsvInput
from keelstore.transfer.errors import TransferError
from keelstore.transfer.json_input import JsonInput
from keelstore.transfer.reading import Reading, as_options


@attrs.define
class Rejects:
    file: IO[str]
    #: The decimal marks and date formats that were settled in files with refused rows.
    conventions: set[tuple[str, str]] = attrs.Factory(set)
    #: That of the file whose header the rejects have been given.
    _layout: object = None

    def keep(self, name: str, source: CsvInput | JsonInput, row: str) -> None:
        if self._layout is None:
            self._layout = source.layout
            self.file.write(source.preamble)
        if source.layout != self._layout:
            raise TransferError(
                f"{name} has another format or header than the files before it, so one file "
                "cannot hold the rejects of both. Import it by itself."
            )
        self.file.write(source.as_text(row))

    def advice(self, reading: Reading) -> Iterator[str]:
        """The rejects may lack the values that settled `conventions`, so options must stand in."""
        options = list(as_options(reading))
        if len(dict(self.conventions)) < len(self.conventions):
            yield (
                "Numbers or dates were written in more than one way, so no option reads the "
                "rejects as before. Rewrite theirs in one way, such as 1234.5 and 2031-03-04."
            )
        else:
            options += sorted(as_option(*convention) for convention in self.conventions)
        if options:
            yield f"To read the rejects as their file was read, pass `{' '.join(options)}`."
