"""Lengths of time as people type them."""

import re
from datetime import timedelta

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_age(text: str) -> timedelta | None:
    """`90s`, `15m`, `2h`, `30d` or `1w`, or None for anything else."""
    match = re.fullmatch(r"(\d{1,8}) ?([smhdw])", text.strip())
    return timedelta(**{_UNITS[match[2]]: int(match[1])}) if match else None
