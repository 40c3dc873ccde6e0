"""Text in a CSV cell.

An empty cell is None, unless it has quotes. A spreadsheet's own mark of text, a leading
apostrophe, goes before text that would pass for an empty cell or a formula, and before text that
would pass for marked.
"""

import re

_NEEDS_MARK = re.compile(r"'*(?:[\t\r\n]|\s*(?:[=+\-@＝＋－＠]|\Z))").match


class QuotedText(str):
    """A cell that would stand for no value, but for its quotes."""


QUOTED_EMPTY = QuotedText()


def to_cell(text: str) -> str:
    return f"'{text}" if _NEEDS_MARK(text) else text


def is_marked(cell: str) -> bool:
    return cell.startswith("'") and bool(_NEEDS_MARK(cell))


def from_cell(cell: str) -> str | None:
    return cell[1:] if is_marked(cell) else cell or None
