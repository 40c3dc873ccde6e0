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


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_MARK(cell) else cell
