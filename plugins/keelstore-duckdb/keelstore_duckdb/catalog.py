"""Reading DuckDB's catalogue. A table's comment lists its references."""

from keelstore_duckdb.driver import KEYS
from keelstore_sql import Catalog

_HERE = "database_name = current_database() AND schema_name = 'main'"
_CHECK = r"""(?s)^CASE +WHEN \(\(NOT (.*)\)\) THEN \("error"\(''(\w+)''\)\) ELSE true END$"""
_PAIRS = f"""(
    SELECT table_name, unnest(comment[13:]::JSON::VARCHAR[][]) AS r FROM duckdb_tables()
    WHERE {_HERE} AND comment LIKE 'References: [%'
)"""
CATALOG = Catalog(
    tables=f"SELECT table_name FROM duckdb_tables() WHERE {_HERE} AND table_name <> '{KEYS}'",
    columns=f"""
        SELECT column_name, data_type, is_nullable FROM duckdb_columns()
        WHERE {_HERE} AND table_name = $1 ORDER BY column_index
    """,
    indexes=f"""
        SELECT NULL, true, unnest(constraint_column_names), false FROM duckdb_constraints()
        WHERE {_HERE} AND table_name = $1 AND constraint_type = 'PRIMARY KEY'
        UNION ALL SELECT index_name, is_unique, unnest(expressions::VARCHAR[]), false
        FROM duckdb_indexes() WHERE {_HERE} AND table_name = $1
    """,
    refs=f"SELECT r[1], r[2], r[3], r[4], r[5] FROM {_PAIRS} WHERE table_name = $1",
    referrers=f"SELECT table_name FROM {_PAIRS} WHERE r[3] = $1",
    checks=f"""
        SELECT regexp_replace(expression, '{_CHECK}', '\\2'),
            regexp_replace(expression, '{_CHECK}', '\\1')
        FROM duckdb_constraints() WHERE {_HERE} AND table_name = $1 AND constraint_type = 'CHECK'
    """,
    name_taken="SELECT 1 FROM sqlite_master WHERE lower(name) = lower($1)",
)
