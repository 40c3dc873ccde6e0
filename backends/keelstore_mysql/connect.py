"""Connecting to MySQL or MariaDB, whatever its defaults."""

import ssl
from math import ceil
from typing import Any

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE

from keelstore.spi import Config, ConfigError, Unavailable

_OPTIONS = ("unix_socket", "sslmode", "sslrootcert", "sslcert", "sslkey")
_SSL_MODES = ("disable", "require", "verify-ca", "verify-full")
#: Everything else stays text, as it is inside JSON_ARRAY, so that one codec reads both.
_CONVERSIONS: dict[Any, Any] = {
    **dict.fromkeys((FIELD_TYPE.TINY, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG), int),
    FIELD_TYPE.DOUBLE: float,
}


def connect(config: Config) -> Any:
    url = config.url
    url.allow_options(_OPTIONS)
    if not url.path:
        raise ConfigError(f"The URL names no database. Add one: {url.scheme}://user@host/database.")
    context = _tls(config)
    try:
        connection: Any = pymysql.connect(
            host=url.host or "localhost",
            port=url.port or 3306,
            unix_socket=url.options.get("unix_socket"),
            user=url.user,
            # As text, PyMySQL would send it in Latin-1.
            password=(config.read_password() or "").encode(),
            database=url.path,
            charset="utf8mb4",
            autocommit=True,
            client_flag=CLIENT.FOUND_ROWS,
            conv=_CONVERSIONS,
            connect_timeout=config.connect_timeout,
            # `connect_timeout` alone does not cover a server that accepts and then says nothing.
            read_timeout=config.connect_timeout,
            ssl=context,
            ssl_disabled=context is None,
        )
    except pymysql.Error as error:
        raise Unavailable(f"Cannot connect to {url}: {error}") from error
    connection._read_timeout = None
    return connection


def _tls(config: Config) -> ssl.SSLContext | None:
    url = config.url
    is_local = "unix_socket" in url.options or url.is_local(url.host)
    mode = url.choice("sslmode", _SSL_MODES, "disable" if is_local else "verify-full")
    if mode == "disable":
        return None
    files = {
        n: config.resolve(url.options[n])
        for n in ("sslrootcert", "sslcert", "sslkey")
        if n in url.options
    }
    try:
        context = ssl.create_default_context(cafile=files.get("sslrootcert"))
        if "sslcert" in files:
            context.load_cert_chain(files["sslcert"], files.get("sslkey"))
    except OSError as error:
        raise ConfigError(
            f"Cannot load {', '.join(map(str, files.values()))} for TLS: {error}"
        ) from error
    context.check_hostname = mode == "verify-full"
    if mode == "require" and "sslrootcert" not in files:
        context.verify_mode = ssl.CERT_NONE
    return context


def session_settings(config: Config, collation: str) -> list[str]:
    seconds = ceil(config.lock_timeout)
    return [
        f"SET NAMES utf8mb4 COLLATE {collation}",
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', "
        "time_zone = '+00:00', lc_messages = 'en_US', foreign_key_checks = 1, unique_checks = 1, "
        "sql_safe_updates = 0, sql_auto_is_null = 0, sql_select_limit = 18446744073709551615, "
        "completion_type = 0, "
        # Shorter, and MariaDB would sort long text wrongly without a word.
        "max_sort_length = 65536, sort_buffer_size = 2097152, "
        f"innodb_lock_wait_timeout = {seconds}, lock_wait_timeout = {seconds}",
    ]
