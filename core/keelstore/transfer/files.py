"""Opening files and streams as text, through gzip where they have it."""

import gzip
import io
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TypeAlias

from keelstore import Store
from keelstore.transfer.batches import BATCH_ROWS
from keelstore.transfer.errors import BadRow, TransferError

#: A path, or a binary stream that the caller closes.
File: TypeAlias = str | os.PathLike[str] | IO[bytes]

#: A row holds 7 MB, and JSON may spend six characters on a byte.
LONGEST_ROW = 43_000_000
TOO_LONG = (
    "This row is far longer than the 7 MB that a row holds. Check its quotes and line ends. "
    'From pandas, write so large a table with `to_json(orient="records")`.'
)
#: A batch of long rows ends early, after this many.
BATCH_CHARACTERS = 2_000_000
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_HEAD = 65_536
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "csv"}


def listed(files: File | Iterable[File]) -> list[File]:
    is_one = isinstance(files, str | os.PathLike) or hasattr(files, "read")
    return [files] if is_one else list(files)  # type: ignore[list-item, arg-type]


def path_of(file: File | None) -> Path | None:
    return Path(file) if isinstance(file, str | os.PathLike) else None


def name_of(file: File) -> str:
    if isinstance(file, str | os.PathLike):
        return os.fspath(file)
    return str(getattr(file, "name", "<stream>"))


def is_same(file: File | None, other: File) -> bool:
    path, other_path = path_of(file), path_of(other)
    return bool(path and other_path and path.resolve() == other_path.resolve())


def refuse_database(store: Store, file: File | None) -> None:
    """Writing to the file that the store is in would destroy it."""
    database = store.config.resolve(store.config.url.path)
    if is_same(file, database) and database.is_file():
        raise TransferError(f"{file} is the database itself. Name another file.")


def suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def format_by_name(name: str) -> str | None:
    return _FORMATS.get(suffix(name))


class Input:
    """A text, with its start at hand for telling what it holds."""

    def __init__(self, name: str, stream: IO[str]) -> None:
        self.name = name
        self.stream = stream
        self.head = stream.read(_HEAD).removeprefix("\N{BYTE ORDER MARK}")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line, after its number."""
        read = partial(self.stream.readline, LONGEST_ROW)
        # The head may end within a line, or within a line end.
        start = _LINE.findall(self.head + read())
        for number, line in enumerate(chain(start, iter(read, "")), 1):
            if len(line) >= LONGEST_ROW:
                raise BadRow(self.name, number, None, TOO_LONG)
            yield number, line


def in_batches(placed: Iterator[tuple[Any, str]]) -> Iterator[tuple[list[Any], list[str]]]:
    """Places and texts, a batch at a time. It reads no further than the batch that it gives."""
    while True:
        places, texts, size = [], [], 0
        for place, text in islice(placed, BATCH_ROWS):
            places.append(place)
            texts.append(text)
            if (size := size + len(text)) > BATCH_CHARACTERS:
                break
        if not texts:
            return
        yield places, texts


@contextmanager
def opened(file: File, encoding: str, errors: str = "strict") -> Iterator[Input]:
    name = name_of(file)
    with _explained("read", name, encoding), ExitStack() as stack:
        binary: Any
        if isinstance(file, str | os.PathLike):
            binary = stack.enter_context(Path(file).open("rb"))
        else:
            binary = io.BufferedReader(file)
            stack.callback(binary.detach)
        if binary.peek(1).startswith(b"\x1f"):
            binary = stack.enter_context(gzip.open(binary))
        text = io.TextIOWrapper(binary, encoding, errors, newline="")
        stack.callback(text.detach)
        yield Input(name, text)


@contextmanager
def created(file: File, encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    name = name_of(file)
    with _explained("write", name, encoding), ExitStack() as stack:
        binary: Any = file
        if isinstance(file, str | os.PathLike):
            binary = stack.enter_context(_replacing(Path(file)))
            if name.lower().endswith(".gz"):
                binary = stack.enter_context(gzip.GzipFile(name, "wb", 6, binary))
        text = io.TextIOWrapper(binary, encoding, errors, newline="")
        stack.callback(text.detach)
        yield text


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Writes beside a file and then takes its place, so that a failure leaves it as it was."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _explained(verb: str, name: str, encoding: str) -> Iterator[None]:
    try:
        "".encode(encoding)
    except LookupError:
        raise TransferError(f"`{encoding}` is not an encoding. Try cp1252 or utf-16.") from None
    try:
        yield
    except BrokenPipeError:
        raise
    except UnicodeError as error:
        raise TransferError(
            f"Cannot {verb} {name} as {encoding.upper()} text. "
            "Pass `--encoding`, such as cp1252, utf-16 or utf-8."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TransferError(f"Cannot {verb} {name}: {cause}.") from error
