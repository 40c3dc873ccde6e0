"""Connecting to PostgreSQL, whatever its defaults."""

import re

from keelstore.spi import Config, ConfigError
from keelstore_postgres.driver import PostgresDriver

#: The first whose `date_trunc` takes a time zone.
OLDEST = 12


def is_pooled(config: Config) -> bool:
    return config.url.choice("pooler", ("none", "transaction"), "none") == "transaction"


def connect(library: type[PostgresDriver], config: Config) -> PostgresDriver:
    url = config.url
    if not re.fullmatch("[a-z_][a-z0-9_]{0,62}", url.options.get("schema", "public")):
        raise ConfigError("The option `schema` takes lower-case letters, digits and underscores.")
    if (pooled := is_pooled(config)) and "schema" in url.options:
        raise ConfigError(
            "A pooler cannot keep a `schema`. Use `ALTER ROLE ... SET search_path` instead."
        )
    driver = library.connect(config, prepares=not pooled)
    version = driver.setting("server_version")
    if int(re.findall(r"\d+", version)[0]) < OLDEST:
        driver.close()
        raise ConfigError(f"The server is PostgreSQL {version}. Upgrade it to {OLDEST} or later.")
    if (encoding := driver.setting("server_encoding")) != "UTF8":
        driver.close()
        raise ConfigError(
            f"The database is in {encoding}, which cannot hold all text. Create it in UTF8."
        )
    return driver


def check_lent(driver: PostgresDriver) -> None:
    for name, value in (("client_encoding", "UTF8"), ("standard_conforming_strings", "on")):
        if driver.setting(name) != value:
            raise ConfigError(f"The lent connection needs `SET {name} = '{value}'`.")
