"""Reading and changing MySQL's table definitions."""

import re
from collections.abc import Collection

from keelstore.spi import Row, TableChange, fit_name
from keelstore_mysql.dialect import MysqlDialect
from keelstore_sql import Catalog, Difference, ddl

_HERE = "table_schema = database() AND table_name = {0}"
DEFINITION = "SHOW CREATE TABLE {0}"
#: A host's session may quote names in the standard way.
_NAME = r"""`(?:[^`]|``)+`|"(?:[^"]|"")+\""""
_NAMES = rf"(?:(?:{_NAME})(?:, ?)?)+"
_REFERENCE = re.compile(
    rf"^  CONSTRAINT ({_NAME}) FOREIGN KEY \(({_NAMES})\) "
    rf"REFERENCES (?:(?:{_NAME})\.)?({_NAME}) \(({_NAMES})\)"
    r"(?: ON DELETE (CASCADE|SET NULL|SET DEFAULT))?",
    re.M,
)

CATALOG = Catalog(
    tables="""
        SELECT table_name FROM information_schema.tables
        WHERE table_schema = database() AND table_type = 'BASE TABLE'
    """,
    columns=f"""
        SELECT column_name,
            concat(
                replace(CAST(column_type AS CHAR), 'bigint(20)', 'bigint'),
                coalesce(concat(' COLLATE ', collation_name), ''),
                IF(extra LIKE '%auto_increment%', ' AUTO_INCREMENT', '')
            ),
            is_nullable = 'YES'
        FROM information_schema.columns WHERE {_HERE} ORDER BY ordinal_position
    """,
    indexes=f"""
        SELECT nullif(index_name, 'PRIMARY'), non_unique = 0,
            concat_ws('', coalesce(column_name, 'an expression'), concat('(', sub_part, ')')),
            collation <=> 'D'
        FROM information_schema.statistics WHERE {_HERE} ORDER BY index_name, seq_in_index
    """,
    # MariaDB's `information_schema` hides references from a user with rights on tables alone.
    refs=DEFINITION,
    referrers="""
        SELECT table_name FROM information_schema.referential_constraints
        WHERE constraint_schema = database() AND referenced_table_name = {0}
    """,
    name_taken=f"SELECT 1 FROM information_schema.tables WHERE {_HERE}",
)


def references(definition: str) -> list[Row]:
    """The references in the output of SHOW CREATE TABLE, as the rows of `Catalog.refs`."""

    def names(text: str) -> list[str]:
        return [name[1:-1].replace(name[0] * 2, name[0]) for name in re.findall(_NAME, text)]

    return [
        (name, column, *names(target), other, rule or "restrict")
        for name, columns, target, others, rule in _REFERENCE.findall(definition)
        for column, other in zip(names(columns), names(others), strict=True)
    ]


def checks(table: str, definition: str) -> dict[str, str]:
    """The checks in the output of SHOW CREATE TABLE."""
    found = re.findall(r"^  CONSTRAINT `(.+?)` CHECK (.*?),?$", definition, re.M)
    inline = re.findall(r"^  `(.+?)` (?:[^'\n]|'[^'\n]*')*? CHECK (.*?),?$", definition, re.M)
    found += [(fit_name(f"{table}__{column}"), condition) for column, condition in inline]
    return {name: without_character_sets(condition) for name, condition in found}


def without_character_sets(sql: str) -> str:
    """MySQL marks each text with the character set of the session that last changed the table."""
    return re.sub(r"\b_(utf8mb[34]|ascii|latin1)'", "'", sql)


def alter_table(
    dialect: MysqlDialect, change: TableChange, live_checks: Collection[str]
) -> str | None:
    """One statement, because each commits."""
    difference, quote = Difference(dialect, change), dialect.quote
    clauses = [
        *(f"DROP FOREIGN KEY {quote(name)}" for name in difference.old_refs),
        *(
            f"DROP CONSTRAINT {quote(name)}"
            for name in difference.old_checks
            if name in live_checks
        ),
        *(f"DROP INDEX {quote(name)}" for name in difference.old_indexes),
        *(f"DROP COLUMN {quote(column.name)}" for column in change.dropped),
        *(
            f"CHANGE {quote(old.name)} {ddl.column_definition(dialect, change.new, new)}"
            for old, new in difference.changed
        ),
        *(
            f"ADD COLUMN {ddl.column_definition(dialect, change.new, column)}"
            for column in change.added
        ),
        *(
            f"ADD {sql}"
            for part in (difference.new_indexes, difference.new_checks, difference.new_refs)
            for sql in part.values()
        ),
        *[f"RENAME TO {quote(change.new.name)}"] * (change.old.name != change.new.name),
    ]
    return f"ALTER TABLE {quote(change.old.name)} {', '.join(clauses)}" if clauses else None
