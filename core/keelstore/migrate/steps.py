"""The steps that a schema lists for changes that keelstore will not guess."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import attrs


@attrs.frozen
class RenameTable:
    table: str
    to: str


@attrs.frozen
class DropTable:
    table: str


@attrs.frozen
class RenameField:
    table: str
    field: str
    to: str


@attrs.frozen
class DropField:
    table: str
    field: str


@attrs.frozen
class AddField:
    """A new field, whose value in each stored row is `fill(row)`. The row is a dict."""

    table: str
    field: str
    fill: Callable[[Mapping[str, Any]], Any]


@attrs.frozen
class ConvertField:
    """Replace each stored value, None included, with `convert(value)`."""

    table: str
    field: str
    convert: Callable[[Any], Any]


Step: TypeAlias = RenameTable | DropTable | RenameField | DropField | AddField | ConvertField
