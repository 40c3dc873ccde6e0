"""A DuckDB backend for keelstore."""

from keelstore.spi import hookimpl


@hookimpl
def keelstore_backends() -> dict[str, str]:
    return {"duckdb": "keelstore_duckdb.session:DuckdbBackend"}
