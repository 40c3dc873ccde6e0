"""Connecting to PostgreSQL, whatever its defaults."""

import os
import re
import ssl
from datetime import UTC, datetime, timedelta
from math import ceil
from pathlib import Path
from typing import Any

import psycopg
from psycopg.adapt import Loader

from keelstore.spi import Config, ConfigError, Unavailable

_LIBPQ_OPTIONS = (
    *("host", "application_name", "options", "target_session_attrs", "channel_binding"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl"),
)
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_PATH_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


def is_pooled(config: Config) -> bool:
    return config.url.choice("pooler", ("none", "transaction"), "none") == "transaction"


def connect(config: Config) -> psycopg.Connection[Any]:
    url = config.url
    url.allow_options((*_LIBPQ_OPTIONS, "pooler", "schema"))
    if not re.fullmatch("[a-z_][a-z0-9_]{0,62}", url.options.get("schema", "public")):
        raise ConfigError("The option `schema` takes lower-case letters, digits and underscores.")
    if (pooled := is_pooled(config)) and "schema" in url.options:
        raise ConfigError(
            "A pooler cannot keep a `schema`. Use `ALTER ROLE ... SET search_path` instead."
        )
    try:
        connection = psycopg.connect(
            **_arguments(config),
            autocommit=True,
            client_encoding="utf8",
            # A statement that runs only once is not worth the round trip that prepares it.
            prepare_threshold=None if pooled else 1,
        )
    except psycopg.Error as error:
        raise Unavailable(f"Cannot connect to {url}: {error}") from error
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise ConfigError(
            f"The database is in {encoding}, which cannot hold all text. Create it in UTF8."
        )
    connection.prepared_max = 256
    return connection


def _arguments(config: Config) -> dict[str, Any]:
    url = config.url
    arguments: dict[str, Any] = {
        "host": ",".join(host or "" for host, _ in url.hosts) or None,
        "port": ",".join(str(port or "") for _, port in url.hosts) or None,
        "target_session_attrs": "read-write" if url.hosts[1:] and not config.read_only else None,
        "user": url.user,
        "password": config.read_password(),
        "dbname": url.path or None,
        "connect_timeout": ceil(config.connect_timeout),
        **{name: value for name, value in url.options.items() if name in _LIBPQ_OPTIONS},
    }
    for name in _PATH_OPTIONS:
        if arguments.get(name, "system") != "system":
            arguments[name] = str(config.resolve(arguments[name]))
    # libpq fills in a missing host from the environment.
    hosts = [
        *(arguments["host"] or os.environ.get("PGHOST", "")).split(","),
        os.environ.get("PGHOSTADDR"),
    ]
    is_local = all(map(url.is_local, hosts))
    arguments["sslmode"] = url.choice(
        "sslmode", _SSL_MODES, "prefer" if is_local else "verify-full"
    )
    has_own_roots = (
        "PGSSLROOTCERT" in os.environ or Path("~/.postgresql/root.crt").expanduser().exists()
    )
    if arguments["sslmode"] == "verify-full" and not has_own_roots:
        # The OpenSSL inside psycopg's wheel does not know where this system keeps its roots.
        arguments.setdefault("sslrootcert", ssl.get_default_verify_paths().cafile or "system")
    return arguments


def check_lent(connection: Any, config: Config) -> None:
    if not isinstance(connection, psycopg.Connection) or connection.closed:
        raise ConfigError(
            f"This store takes an open psycopg 3 connection, got {type(connection).__name__}."
        )
    if config.url.path and connection.info.dbname != config.url.path:
        raise ConfigError("The lent connection is to another database than this store's.")
    for name, value in (("client_encoding", "UTF8"), ("standard_conforming_strings", "on")):
        if connection.info.parameter_status(name) != value:
            raise ConfigError(f"The lent connection needs `SET {name} = '{value}'`.")


class UtcLoader(Loader):
    """Reads times in UTC, whatever the zone of the host's session."""

    format = psycopg.pq.Format.BINARY

    def load(self, data: Any) -> datetime:
        return _EPOCH + timedelta(microseconds=int.from_bytes(data, signed=True))
