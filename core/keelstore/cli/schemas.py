"""The schemas that a command works on."""

from keelstore import Config, ConfigError, Schema


def schemas_of(config: Config) -> tuple[Schema | str, ...]:
    if not config.schemas:
        raise ConfigError("No schema is given. Pass --schema, or set `schemas` in keelstore.toml.")
    return config.schemas
