"""Connecting to PostgreSQL, whatever its defaults."""

import os
import ssl
from math import ceil
from pathlib import Path
from typing import Any

import psycopg

from keelstore.spi import Config, ConfigError, Unavailable

_LIBPQ_OPTIONS = (
    *("host", "application_name", "options", "target_session_attrs", "channel_binding"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl"),
)
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_PATH_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


def connect(config: Config) -> psycopg.Connection[Any]:
    url = config.url
    url.allow_options((*_LIBPQ_OPTIONS, "prepare"))
    prepare = url.choice("prepare", ("true", "false"), "true") == "true"
    try:
        connection = psycopg.connect(
            **_arguments(config),
            autocommit=True,
            client_encoding="utf8",
            # A statement that runs only once is not worth the round trip that prepares it.
            prepare_threshold=1 if prepare else None,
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
        "host": url.host,
        "port": url.port,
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
