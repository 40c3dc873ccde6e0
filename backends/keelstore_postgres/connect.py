"""Connecting to PostgreSQL, whatever its defaults."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg.adapt import Loader
from psycopg.conninfo import make_conninfo

from keelstore.spi import Config, ConfigError, Unavailable
from keelstore_postgres import libpq

#: The first whose `date_trunc` takes a time zone.
OLDEST = 12
_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


def is_pooled(config: Config) -> bool:
    return config.url.choice("pooler", ("none", "transaction"), "none") == "transaction"


def connect(config: Config) -> psycopg.Connection[Any]:
    url = config.url
    if not re.fullmatch("[a-z_][a-z0-9_]{0,62}", url.options.get("schema", "public")):
        raise ConfigError("The option `schema` takes lower-case letters, digits and underscores.")
    if (pooled := is_pooled(config)) and "schema" in url.options:
        raise ConfigError(
            "A pooler cannot keep a `schema`. Use `ALTER ROLE ... SET search_path` instead."
        )
    try:
        connection = psycopg.connect(
            make_conninfo("", **libpq.arguments(config)),
            autocommit=True,
            # A statement that runs only once is not worth the round trip that prepares it.
            prepare_threshold=None if pooled else 1,
        )
    except psycopg.Error as error:
        raise Unavailable(f"Cannot connect to {url}: {error}") from error
    if connection.info.server_version < OLDEST * 10_000:
        version = connection.info.parameter_status("server_version")
        connection.close()
        raise ConfigError(f"The server is PostgreSQL {version}. Upgrade it to {OLDEST} or later.")
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise ConfigError(
            f"The database is in {encoding}, which cannot hold all text. Create it in UTF8."
        )
    connection.prepared_max = 256
    return connection


def check_lent(connection: Any, config: Config) -> None:
    if not isinstance(connection, psycopg.Connection) or connection.closed:
        raise ConfigError(
            f"This store takes an open psycopg 3 connection, got {type(connection).__name__}."
        )
    if connection.info.dbname != libpq.database(config):
        raise ConfigError("The lent connection is to another database than this store's.")
    for name, value in (("client_encoding", "UTF8"), ("standard_conforming_strings", "on")):
        if connection.info.parameter_status(name) != value:
            raise ConfigError(f"The lent connection needs `SET {name} = '{value}'`.")


class UtcLoader(Loader):
    """Reads times in UTC, whatever the zone of the host's session."""

    format = psycopg.pq.Format.BINARY

    def load(self, data: Any) -> datetime:
        return _EPOCH + timedelta(microseconds=int.from_bytes(data, signed=True))
