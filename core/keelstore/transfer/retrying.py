"""Saying how to read rejected rows as their own file was read."""

from collections.abc import Collection, Iterator

from keelstore.transfer.conventions import as_option
from keelstore.transfer.reading import Reading, as_options


def advice(reading: Reading, conventions: Collection[tuple[str, str]]) -> Iterator[str]:
    """The rejects may lack the values that settled `conventions`, so options must stand in."""
    options = list(as_options(reading))
    if len(dict(conventions)) < len(conventions):
        yield (
            "Numbers or dates were written in more than one way, so no option reads the rejects "
            "as before. Rewrite theirs in one way, such as 1234.5 and 2031-03-04."
        )
    else:
        options += sorted(as_option(*convention) for convention in conventions)
    if options:
        yield f"To read the rejects as their file was read, pass `{' '.join(options)}`."
