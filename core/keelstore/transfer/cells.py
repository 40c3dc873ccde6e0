"""Text in a CSV cell.

An empty cell is None, unless it has quotes. A spreadsheet's own mark of text, a leading
apostrophe, goes before text that would pass for an empty cell or a formula, and before text that
would pass for marked.
"""

import re

_NEEDS_MARK = re.compile(r"'*(?:[\t\r\n]|\s*(?:[=+\-@＝＋－＠]|\Z))").match


class _QuotedEmpty(str):
    """Equal to an empty cell, and told from one by identity."""


QUOTED_EMPTY = _QuotedEmpty()


def to_cell(text: str) -> str:
    return f"'{text}" if _NEEDS_MARK(text) else text


def from_cell(cell: str) -> str | None:
    if cell is QUOTED_EMPTY:
        return ""
    return cell[1:] if cell.startswith("'") and _NEEDS_MARK(cell) else cell or None
