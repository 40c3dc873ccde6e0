"""The forms in which the crawler stores addresses and hosts."""

import posixpath
import re
from urllib.parse import SplitResult, urlsplit

from keelstore import InvalidValue

_DEFAULT_PORTS = {"http": 80, "https": 443}


def canonical_url(url: str) -> str:
    """One spelling for all those of an address: see docs/domains/crawler.md."""
    parts, host = _split(url)
    path = posixpath.normpath("/" + parts.path.lstrip("/"))
    pairs = sorted(filter(None, parts.query.split("&")), key=lambda pair: pair.partition("=")[0])
    return SplitResult(parts.scheme, host, path, "&".join(pairs), "").geturl()


def host_of(url: str) -> str:
    """In lower case, with no trailing dot, and with the port unless it is the default."""
    return _split(url)[1]


def _split(url: str) -> tuple[SplitResult, str]:
    # A colon before a port is not that of a scheme.
    has_scheme = re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?!\d+([/?#]|$))", url := url.strip())
    try:
        parts = urlsplit(url if has_scheme else f"http://{url.removeprefix('//')}")
        name, port = (parts.hostname or "").rstrip("."), parts.port
    except ValueError:
        name = ""
    if not name or parts.scheme not in _DEFAULT_PORTS or re.search(r"\s", name):
        raise InvalidValue("url", "The address must be an http or https URL with a host.")
    host = f"[{name}]" if ":" in name else name
    return parts, host if port in (None, _DEFAULT_PORTS[parts.scheme]) else f"{host}:{port}"
