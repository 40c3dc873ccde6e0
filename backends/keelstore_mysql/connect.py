"""Connecting to MySQL or MariaDB, whatever its defaults."""

import re
import ssl
from contextlib import suppress
from math import ceil

from keelstore.spi import Config, ConfigError, Unavailable
from keelstore_mysql.driver import MysqlDriver

_OPTIONS = ("unix_socket", "sslmode", "sslrootcert", "sslcert", "sslkey")
_SSL_MODES = ("disable", "require", "verify-ca", "verify-full")
#: MySQL has had `DROP CONSTRAINT` since then, and MariaDB `SKIP LOCKED`.
OLDEST = {"MySQL": (8, 0, 19), "MariaDB": (10, 6)}
#: Any of these makes a server refuse writes. Each engine and version has some of them.
_READ_ONLY = """
    SHOW VARIABLES WHERE value NOT IN ('OFF', '0') AND variable_name IN (
        'read_only', 'innodb_read_only', 'innodb_force_recovery', 'transaction_read_only',
        'tx_read_only'
    )
"""
_IN_A_CLUSTER = "SHOW STATUS WHERE variable_name = 'wsrep_cluster_size' AND value <> '0'"
_MIN_PACKET = 16 * 2**20
_SQL_MODE = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
#: With shorter keys, MariaDB sorts long text wrongly without a word.
_SORTING = "max_sort_length = 65536, sort_buffer_size = 2097152"


def connect(library: type[MysqlDriver], config: Config) -> MysqlDriver:
    """A connection to the first host that answers and, if there are several, takes writes."""
    *earlier, last = config.url.hosts
    writable = bool(earlier) and not config.read_only
    for host, port in earlier:
        with suppress(Unavailable):
            return connect_to(library, config, host, port, writable)
    return connect_to(library, config, *last, writable)


def connect_to(
    library: type[MysqlDriver],
    config: Config,
    host: str | None,
    port: int | None,
    writable: bool = False,
) -> MysqlDriver:
    url = config.url
    url.allow_options(_OPTIONS)
    if not url.path:
        raise ConfigError(f"The URL names no database. Add one: {url.scheme}://user@host/database.")

    def check_server(driver: MysqlDriver) -> None:
        # A proxy may greet with a version of its own.
        ((version, packet),) = driver.query("SELECT version(), @@max_allowed_packet", ())
        _check_version(version)
        if writable and driver.query(_READ_ONLY, ()):
            raise Unavailable(f"No host of {url} takes writes.")
        if packet < _MIN_PACKET:
            raise ConfigError(
                f"The server's `max_allowed_packet` is {packet:,}. Raise it to 16M or more."
            )
        if driver.query(_IN_A_CLUSTER, ()):
            # This read, like every later one, waits until the node has caught up.
            driver.command("SET wsrep_sync_wait = 7", ())
            driver.query("SELECT 1", ())

    tls = _tls(config, host)
    failures: tuple[type[Exception], ...] = (*library.errors, OSError)
    try:
        return library.connect(config, host or "localhost", port or 3306, tls, check_server)
    except failures as error:
        raise Unavailable(f"Cannot connect to {url}: {error}") from error


def _check_version(version: str) -> None:
    engine = "MariaDB" if "MariaDB" in version else "MySQL"
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < OLDEST[engine]:
        oldest = ".".join(map(str, OLDEST[engine]))
        raise ConfigError(f"The server is {engine} {version}. Upgrade it to {oldest} or later.")


def _tls(config: Config, host: str | None) -> ssl.SSLContext | None:
    url = config.url
    files = {
        n: config.resolve(url.options[n])
        for n in ("sslrootcert", "sslcert", "sslkey")
        if n in url.options
    }
    is_local = "unix_socket" in url.options or url.is_local(host)
    # To name a certificate is to ask for TLS, as it is with MySQL's own client.
    local_mode = "verify-ca" if "sslrootcert" in files else "require" if files else "disable"
    mode = url.choice("sslmode", _SSL_MODES, local_mode if is_local else "verify-full")
    if mode == "disable":
        return None
    try:
        context = ssl.create_default_context(cafile=files.get("sslrootcert"))
        if "sslcert" in files:
            context.load_cert_chain(files["sslcert"], files.get("sslkey"))
    except OSError as error:
        raise ConfigError(
            f"Cannot load {', '.join(map(str, files.values()))} for TLS: {error}"
        ) from error
    # Python 3.13 added this, and the certificates that MySQL makes for itself fail it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "verify-full"
    if mode == "require" and "sslrootcert" not in files:
        context.verify_mode = ssl.CERT_NONE
    return context


def session_settings(config: Config, collation: str) -> list[str]:
    seconds = ceil(config.lock_timeout)
    return [
        f"SET NAMES utf8mb4 COLLATE {collation}",
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        f"SET sql_mode = '{_SQL_MODE}', {_SORTING}, time_zone = '+00:00', lc_messages = 'en_US', "
        "foreign_key_checks = 1, unique_checks = 1, sql_safe_updates = 0, sql_auto_is_null = 0, "
        "sql_select_limit = 18446744073709551615, completion_type = 0, sql_notes = 1, "
        "sql_quote_show_create = 1, "
        f"innodb_lock_wait_timeout = {seconds}, lock_wait_timeout = {seconds}",
    ]


LENT_STATE = """
    SELECT database(), @@character_set_connection = 'utf8mb4' AND @@foreign_key_checks
        AND @@max_sort_length >= 65536 AND @@sort_buffer_size >= 2097152
        AND @@sql_mode LIKE '%STRICT%' AND @@sql_mode LIKE '%NO_AUTO_VALUE_ON_ZERO%'
        AND @@sql_mode NOT REGEXP 'NO_BACKSLASH_ESCAPES|EMPTY_STRING_IS_NULL|ORACLE'
"""


def check_lent(driver: MysqlDriver, config: Config, database: str, is_set_up: int) -> None:
    if database != config.url.path:
        raise ConfigError("The lent connection is to another database than this store's.")
    if not (is_set_up and driver.counts_matched_rows()):
        raise ConfigError(
            "The lent connection lacks settings that the rules need. Open it with "
            'charset="utf8mb4", client_flag=CLIENT.FOUND_ROWS and '
            f"init_command=\"SET sql_mode = '{_SQL_MODE}', {_SORTING}\"."
        )
