"""Cutting lines of text into rows of cells.

The `csv` module cannot: it does not say which cells had quotes, and its limit on a cell's size
belongs to the whole process.
"""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import repeat

from keelstore.transfer.cells import QUOTED_EMPTY, QuotedText
from keelstore.transfer.errors import Unreadable
from keelstore.transfer.files import LONGEST_ROW, TOO_LONG

#: A row as it was written, and its cells.
Record = tuple[str, list[str]]

_NULL = "\\N"
_ESCAPES = dict(zip("bfnrtv0Z", "\b\f\n\r\t\v\0\x1a", strict=True))
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


class Quoted:
    """CSV: a cell in quotes may hold anything, with its own quotes doubled."""

    def __init__(self, delimiter: str, padded: bool, nulls: Collection[str] = ()) -> None:
        self._kept = {null: QuotedText(null) for null in nulls} | {"": QUOTED_EMPTY}
        self._delimiter = delimiter
        self._cut: Callable[[str, str], list[str]] = _cut_padded if padded else str.split
        edge = re.escape(delimiter)
        # The look behind comes second where it can, since a search for a literal is much faster.
        opening = rf'(?<![^{edge}\r\n]) *+"' if padded else rf'"(?<![^{edge}\r\n]")'
        self._split = re.compile(rf'{opening}([^"]*+(?:""[^"]*+)*+)("?)').split
        self._likely = _escapes_search(edge, "" if delimiter in ",;" else rf"\\bfnrtv0{edge}\n")
        self._possible = _escapes_search(edge, rf'\\bfnrtv0Z"{edge}\r\n', _NULL not in nulls)

    def read(self, line: str, more: Iterator[str]) -> Record:
        """The row that starts with `line`, and takes `more` lines while a quote is open."""
        delimiter, cut = self._delimiter, self._cut
        # Plain text, and then for each quoted cell: its text, its closing quote, plain text.
        parts = self._split(line)
        if len(parts) > 1 and not parts[-2]:
            line = self._close(line, parts, more)
        parts[-1] = parts[-1].rstrip("\r\n")
        pieces = iter(parts)
        cells = cut(next(pieces), delimiter)
        for text in pieces:
            cells[-1] = self._kept.get(cell := text.replace('""', '"'), cell)
            next(pieces)
            if (plain := next(pieces)) == delimiter:
                cells.append("")
            elif plain:
                if plain[0] != delimiter:
                    raise Unreadable("The quotes of this row do not pair up: text follows one.")
                cells += cut(plain, delimiter)[1:]
        return line, cells

    def columns(self, lines: list[str], end: str, width: int) -> list[list[str]] | None:
        """What `read` gives, much faster, if each line is a whole row with nothing unusual."""
        delimiter, parts = self._delimiter, self._split("".join(lines))
        plain, quoted = "\0".join(parts[::3]), parts[1::3]
        *rows, rest = plain.split(end)
        if rest or len(rows) != len(lines) or plain.count("\0") != len(quoted):
            return None
        text = delimiter.join(rows)
        widths = set(map(str.count, rows, repeat(delimiter)))
        if widths != {width - 1} or any(unusual in text for unusual in "\r\n\\"):
            return None
        cells = self._cut(text, delimiter)
        if quoted:
            quoted = [cell.replace('""', '"') for cell in quoted]
            texts = map(self._kept.get, quoted, quoted)
            cells = [next(texts) if cell == "\0" else cell for cell in cells]
            if next(texts, None) is not None:
                return None
        return [cells[position::width] for position in range(width)]

    def _close(self, line: str, parts: list[str], more: Iterator[str]) -> str:
        lines, size, cell = [line], len(line), [parts[-3]]
        for line in more:
            lines.append(line)
            if (size := size + len(line)) >= LONGEST_ROW:
                raise Unreadable(TOO_LONG)
            _, text, closing, *rest = self._split(f'"{line}')
            cell.append(text)
            if closing:
                parts[-3:] = "".join(cell), closing, *rest
                if parts[-2]:
                    return "".join(lines)
                cell = [parts[-3]]
        raise Unreadable("The quotes of this row do not pair up: one is never closed.")

    def escaped_cell(self, row: str, *, likely: bool) -> str | None:
        """A cell that a database may have written with backslash escapes, or likely has."""
        parts = self._split(row)
        # Only CSV doubles a quote. Other quotes may be a value's own, unless it needs them.
        signs = f'"{self._delimiter}\r\n' if likely else '"'
        parts[1::3] = ['"' if any(s in text for s in signs) else f'"{text}' for text in parts[1::3]]
        found = (self._likely if likely else self._possible)("".join(parts))
        return found[0].strip("\r\n") if found else None


class Escaped:
    """The text format of Postgres and MySQL: a backslash goes before whatever is special."""

    def __init__(self, delimiter: str, header: str, on_quotes: Callable[[], object]) -> None:
        self._on_quotes = on_quotes
        # MySQL leaves a carriage return in a cell as it is, so only the header's line end counts.
        self._end = header[len(header.rstrip("\r\n")) :] or "\n"
        self._delimiter = delimiter
        edge = re.escape(delimiter)
        # With commas, MySQL is mostly told to enclose text. With tabs, a quote is just a quote.
        enclosed = r'"((?:[^"\\]++|\\.)*+)"' if delimiter in ",;" else "((?!))"
        self._cells = re.compile(rf"(?:{enclosed}|((?:[^\\{edge}]++|\\.)*+)){edge}", re.DOTALL)

    def read(self, line: str, more: Iterator[str]) -> Record:
        lines, size = [line], len(line)
        while self._goes_on(lines[-1]) and (line := next(more, "")):
            lines.append(line)
            if (size := size + len(line)) >= LONGEST_ROW:
                raise Unreadable(TOO_LONG)
        text = "".join(lines)
        if _ends_in_escape(row := text.removesuffix(self._end)):
            raise Unreadable("This row ends in a backslash, so the file may be cut short.")
        cells = self._cells.findall(row + self._delimiter) if row != "\\." else []
        if '"' in row and any(inner for inner, _ in cells):
            self._on_quotes()
        return text, [_unescaped(inner) if inner else _bare(bare) for inner, bare in cells]

    def _goes_on(self, line: str) -> bool:
        return not line.endswith(self._end) or _ends_in_escape(line.removesuffix(self._end))


def _escapes_search(
    edge: str, escaped: str, null: bool = True
) -> Callable[[str], re.Match[str] | None]:
    """Finds a cell that is a null, or has one of the `escaped` characters after each backslash."""
    cells = [re.escape(_NULL)] if null else []
    if escaped:
        cells.append(rf"(?:[^\\{edge}]*+\\[{escaped}])++[^\\{edge}]*+")
    return re.compile(rf"(?<![^{edge}])(?:{'|'.join(cells)})(?![^{edge}\r\n])").search


def _cut_padded(text: str, delimiter: str) -> list[str]:
    return [cell.lstrip(" ") for cell in text.split(delimiter)]


def _ends_in_escape(text: str) -> bool:
    return (len(text) - len(text.rstrip("\\"))) % 2 == 1


def _bare(cell: str) -> str:
    if cell == _NULL:
        return ""
    return _unescaped(cell) if "\\" in cell else cell or QUOTED_EMPTY


def _unescaped(cell: str) -> QuotedText:
    return QuotedText(_ESCAPE.sub(lambda found: _ESCAPES.get(found[1], found[1]), cell))
