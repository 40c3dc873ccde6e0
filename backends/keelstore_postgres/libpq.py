"""The settings to connect with: the URL's, then libpq's services and variables, then our own."""

import ssl
from math import ceil
from pathlib import Path
from urllib.parse import quote, urlencode

import attrs
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from keelstore.spi import Config, ConfigError

_OWN_OPTIONS = ("pooler", "schema")
#: libpq takes the last two in a URL, as other spellings of `sslmode`.
_OPTIONS = (*(o.keyword.decode() for o in pq.Conninfo.parse(b"")), "ssl", "requiressl")
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_PATHS = ("sslrootcert", "sslcert", "sslkey", "sslcrl", "sslcrldir", "sslkeylogfile", "passfile")
_DEFAULT_TIMEOUT = attrs.fields(Config).connect_timeout.default
#: The first libpq in which `sslrootcert=system` changes the default of `sslmode`.
_KNOWS_SYSTEM_ROOTS = 160000


def arguments(config: Config) -> dict[str, str]:
    given = _given(config)
    found = _completed(given)
    # psycopg splits the hosts and keeps the time by itself, and does not look in a service.
    chosen = {name: found.get(name, "") for name in ("host", "hostaddr", "port")}
    chosen["connect_timeout"] = found.get("connect_timeout") or str(ceil(config.connect_timeout))
    # A certificate is checked against `host`, which may be an address too.
    chosen["host"] = chosen["host"] or chosen["hostaddr"]
    attributes = found["target_session_attrs"]
    if "," in chosen["host"] and attributes == "any" and not config.read_only:
        chosen["target_session_attrs"] = "read-write"
    places = f"{chosen['host']},{chosen['hostaddr']}".split(",")
    is_verified_by_default = not all(map(config.url.is_local, places))
    mode = found["sslmode"]
    if mode == "prefer" and is_verified_by_default and not _asks_for_prefer(given):
        mode = "verify-full"
    settings = chosen | given | {"host": chosen["host"], "sslmode": mode}
    roots = found.get("sslrootcert")
    has_own_roots = roots != "system" and (
        roots or Path("~/.postgresql/root.crt").expanduser().exists()
    )
    if mode == "verify-full" and not has_own_roots:
        # The OpenSSL inside psycopg's wheel does not know where this system keeps its roots.
        settings["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    return settings | {"client_encoding": "utf8"}


def database(config: Config) -> str:
    url = config.url
    return url.options.get("dbname", url.path) or _completed(_given(config))["dbname"]


def _given(config: Config) -> dict[str, str]:
    url = config.url
    url.allow_options((*_OPTIONS, *_OWN_OPTIONS))
    has_timeout = config.connect_timeout != _DEFAULT_TIMEOUT
    parts = {
        "host": ",".join(host or "" for host, _ in url.hosts),
        "port": ",".join(str(port or "") for _, port in url.hosts),
        "user": url.user,
        "password": config.read_password(),
        "dbname": url.path,
        "connect_timeout": str(ceil(config.connect_timeout)) * has_timeout,
    }
    options = {name: value for name, value in url.options.items() if name not in _OWN_OPTIONS}
    if "sslmode" in options:
        options["sslmode"] = url.choice("sslmode", _SSL_MODES, "")
    if "ssl" in options:
        options["ssl"] = url.choice("ssl", ["true"], "")
    for name in _PATHS:
        if options.get(name) and options[name] != "system":
            options[name] = str(config.resolve(options[name]))
    parsed = conninfo_to_dict(f"postgresql://?{urlencode(options, quote_via=quote)}")
    return {n: v for n, v in parts.items() if v} | {n: str(v) for n, v in parsed.items()}


def _completed(given: dict[str, str]) -> dict[str, str]:
    """These settings, and all that libpq adds to them.

    It has no call for that. But it gathers them all before it checks any, so a connection with
    one bad setting holds the rest, and never opens a socket.
    """
    unusable = given | {"channel_binding": "unusable", "password": "unused"}
    attempt = pq.PGconn.connect_start(make_conninfo("", **unusable).encode())
    try:
        found = {o.keyword.decode(): o.val.decode() for o in attempt.info if o.val is not None}
        if "sslmode" not in found:
            raise ConfigError(f"Cannot read libpq's settings: {attempt.get_error_message()}")
        return found
    finally:
        attempt.finish()


def _asks_for_prefer(given: dict[str, str]) -> bool:
    """`prefer` is also libpq's default, except with the system's roots."""
    mode = _completed(given | {"sslrootcert": "system"})["sslmode"]
    return mode == "prefer" and pq.version() >= _KNOWS_SYSTEM_ROOTS
