"""A SQL backend over the standard `sqlite3`, on the toolkit's documented names."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

from keelstore.spi import (
    EXACT,
    Codec,
    ConfigError,
    ForeignKeyViolation,
    Kind,
    Mode,
    Unavailable,
    hookimpl,
)
from keelstore_sql import (
    Catalog,
    Dialect,
    Fault,
    Frame,
    InspectingSession,
    SqlBackend,
    Statement,
    Total,
)

TYPES = {
    Kind.INT: "INTEGER",
    Kind.BOOL: "INTEGER",
    Kind.DECIMAL: "INTEGER",
    Kind.FLOAT: "REAL",
    Kind.BYTES: "BLOB",
}
CODECS = {
    Kind.BOOL: Codec(decode=bool),
    Kind.UUID: Codec(str, UUID),
    Kind.DATE: Codec(date.isoformat, date.fromisoformat),
    Kind.DATETIME: Codec(lambda t: t.isoformat(timespec="microseconds"), datetime.fromisoformat),
}
#: JSON cannot carry these exactly, so in a list they travel as hexadecimal text.
HEX = {Kind.FLOAT: float.fromhex, Kind.BYTES: bytes.fromhex}
OVERFLOW = "abs(-9223372036854775807 - 1)"


class PlainDialect(Dialect):
    float_type = "REAL"
    explain = "EXPLAIN QUERY PLAN"
    lock = skip_locked = ""
    table_options = " STRICT"
    now = "strftime('%Y-%m-%dT%H:%M:%f000+00:00', 'now')"

    def codec(self, column):
        if column.kind is Kind.DECIMAL:
            return Codec(
                lambda value: int(EXACT.scaleb(value, column.scale)),
                lambda number: EXACT.scaleb(Decimal(number), -column.scale),
            )
        return CODECS.get(column.kind, Codec())

    def placeholder(self, number, column):
        return f"?{number + 1}"

    def literal(self, value, column):
        encode = self.codec(column).encode
        value = encode(value) if encode else value
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        return f"X'{value.hex()}'" if isinstance(value, bytes) else repr(value + 0)

    def column_type(self, column):
        if column.generated:
            return "INTEGER PRIMARY KEY AUTOINCREMENT"
        return TYPES.get(column.kind, "TEXT")

    def among(self, compiler, values, param):
        kinds = [value.column.kind for value in values]

        def to_json(items):
            rows = items if len(kinds) > 1 else zip(items)
            return json.dumps(
                [[v.hex() if k in HEX else v for v, k in zip(r, kinds, strict=True)] for r in rows]
            )

        members = []
        for at, kind in enumerate(kinds):
            member = f"json_extract(value, '$[{at}]')"
            members.append(f"from_hex_{kind.name}({member})" if kind in HEX else member)
        listed = self.placeholder(compiler.number(param.index, to_json), param.column)
        row = ", ".join(compiler.value(value) for value in values)
        return f"({row}) IN (SELECT {', '.join(members)} FROM json_each({listed}))"

    def bucket(self, sql, unit):
        if unit == "day":
            return f"substr({sql}, 1, 10)"
        return f"(substr({sql}, 1, 13) || ':00:00.000000+00:00')"

    def position(self, text, needle):
        return f"instr({text}, {needle})"

    def prefix(self, sql, length, column):
        # A part of an empty blob is NULL.
        return f"coalesce({super().prefix(sql, length, column)}, {sql})"

    def length(self, sql, column):
        return f"length({sql})"

    def within_64_bits(self, sql, scale):
        return sql

    def no_overflow(self, sql, operands, column):
        # An integer that overflows turns into a float. A float turns infinite, and then NULL.
        if column.kind is not Kind.FLOAT:
            return f"CASE typeof({sql}) WHEN 'real' THEN {OVERFLOW} ELSE {sql} END"
        absent = " OR ".join(f"{operand} IS NULL" for operand in operands)
        return (
            f"CASE WHEN abs({sql}) < 9e999 THEN {sql} WHEN {absent} THEN NULL ELSE {OVERFLOW} END"
        )

    def total(self, sql, column):
        if column.kind is Kind.FLOAT:
            summed = f"coalesce(total({sql}), 9e999)"
            return Total(summed, [summed])
        # A plain sum fails at 64 bits, so the halves are summed apart.
        low = f"coalesce(sum({sql} & 4294967295), 0)"
        halves = [f"(coalesce(sum({sql} >> 32), 0) + ({low} >> 32))", f"({low} & 4294967295)"]
        finish = self.codec(column).decode or int

        def decode(text):
            high, low = map(int, text.split())
            return finish((high << 32) + low)

        return Total(" || ' ' || ".join(halves), halves, decode)

    def on_conflict(self, compiler, plan):
        sql, table = super().on_conflict(compiler, plan), plan.table
        if len(table.uniques) == 1 or plan.generate or plan.on == table.primary:
            return sql
        # SQLite would test the key last. Naming it moves it first, and this fails if it is taken.
        key, first = self.names(table.key), self.names(table.key[:1])
        return f"{sql} ON CONFLICT ({key}) DO UPDATE SET {first} = NULL"

    def type_checks(self, sql, column):
        if column.kind is Kind.DECIMAL:
            yield f"{sql} BETWEEN {1 - 10**column.digits} AND {10**column.digits - 1}"

    def primary_key(self, table):
        return None if table.key[0].generated else super().primary_key(table)

    def index_order(self, table):
        return table.indexes[::-1]


FAULTS = {
    "SQLITE_BUSY": Fault.LOCK_TIMEOUT,
    "SQLITE_CANTOPEN": Fault.UNAVAILABLE,
    "SQLITE_CONSTRAINT_CHECK": Fault.CHECK,
    "SQLITE_CONSTRAINT_FOREIGNKEY": Fault.FOREIGN_KEY,
    "SQLITE_CONSTRAINT_NOTNULL": Fault.VALUE,
    "SQLITE_CONSTRAINT_PRIMARYKEY": Fault.UNIQUE,
    "SQLITE_CONSTRAINT_UNIQUE": Fault.UNIQUE,
    "SQLITE_MISMATCH": Fault.VALUE,
    "SQLITE_READONLY": Fault.UNAVAILABLE,
}
DEFINITION = "SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE"


class PlainSession(InspectingSession):
    errors = (sqlite3.Error,)
    catalog = Catalog(
        tables="SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'",
        columns="""
            SELECT c.name,
                c.type || iif(
                    c.pk AND t.sql GLOB '* KEY AUTOINCREMENT*', ' PRIMARY KEY AUTOINCREMENT', ''
                ),
                NOT c."notnull"
            FROM sqlite_master AS t, pragma_table_info(t.name) AS c
            WHERE t.name = ?1 ORDER BY c.cid
        """,
        indexes="""
            SELECT name, is_unique, term, descending FROM (
                SELECT NULL AS name, 1 AS is_unique, name AS term, 0 AS descending, pk AS place
                FROM pragma_table_info(?1) WHERE pk
                UNION ALL
                SELECT i.name, i."unique", c.name, c."desc", c.seqno
                FROM pragma_index_list(?1) AS i, pragma_index_xinfo(i.name) AS c
                WHERE i.origin <> 'pk' AND c.key
            ) ORDER BY name, place
        """,
        refs="""
            SELECT id, "from", "table", "to", on_delete
            FROM pragma_foreign_key_list(?1) ORDER BY id, seq
        """,
        referrers="""
            SELECT t.name FROM sqlite_master AS t, pragma_foreign_key_list(t.name) AS r
            WHERE r."table" = ?1
        """,
    )

    def __init__(self, file, config):
        try:
            connection = sqlite3.connect(
                file, config.lock_timeout, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise Unavailable(f"Cannot open {file}: {error}.") from error
        super().__init__(PlainDialect(), connection)
        for kind, function in HEX.items():
            connection.create_function(f"from_hex_{kind.name}", 1, function, deterministic=True)
        self.start("PRAGMA foreign_keys = ON", "PRAGMA synchronous = OFF")

    def query(self, sql, params):
        return self.connection.execute(sql, params).fetchall()

    def execute(self, sql, params):
        return self.connection.execute(sql, params).rowcount

    def execute_for_key(self, sql, params):
        return self.connection.execute(sql, params).lastrowid

    def diagnose(self, error, table):
        message = str(error)
        fault = FAULTS.get(getattr(error, "sqlite_errorname", ""))
        named = message.rpartition("failed: ")[2]
        if table and fault in (Fault.UNIQUE, Fault.VALUE):
            columns = [part.rpartition(".")[2] for part in named.split(", ")]
            if fault is Fault.VALUE and columns in ([table.key[0].name], ["datatype mismatch"]):
                return Fault.UNIQUE, table.primary.name  # See `on_conflict`.
            for index in table.uniques:
                if [column.name for column in index.columns] == columns:
                    return fault, index.name
        if "integer overflow" in message:
            return Fault.VALUE, ""
        if re.search("no such |has no column|already exists", message):
            return Fault.SCHEMA, ""
        return fault or Fault.OTHER, named

    def transaction(self, mode):
        if mode is Mode.SNAPSHOT:
            # A plain BEGIN fixes nothing until its first read.
            return Frame(["BEGIN", "SELECT count(*) FROM sqlite_master"])
        if mode is Mode.SCHEMA:
            # With references on, dropping a table to rebuild it would cascade.
            off, on = "PRAGMA foreign_keys = OFF", "PRAGMA foreign_keys = ON"
            return Frame([off, "BEGIN IMMEDIATE"], ["COMMIT", on], ["ROLLBACK", on])
        return Frame(["BEGIN IMMEDIATE"])

    def in_transaction(self):
        return self.connection.in_transaction

    def has_table(self, name):
        return bool(self.about(DEFINITION, name))

    def close(self):
        self.connection.close()

    def live_checks(self, name):
        ((sql,),) = self.about(DEFINITION, name)
        checks = {}
        for head in re.finditer(r'CONSTRAINT "([^"]+)" CHECK \(', sql):
            rest, depth = sql[head.end() :], 1
            for token in re.finditer(r"""'[^']*'|"[^"]*"|[()]""", rest):
                depth += (token[0] == "(") - (token[0] == ")")
                if not depth:
                    checks[head[1]] = rest[: token.start()]
                    break
        return checks

    def batches(self, sql):
        with closing(self.connection.execute(sql)) as cursor:
            while batch := cursor.fetchmany(1_000):
                yield batch

    def alter_table(self, change):
        """SQLite can alter little, so the rows wait elsewhere while the table is made anew."""
        quote, names = self.dialect.quote, self.dialect.names
        old, new, name = change.old, change.new, quote(change.new.name)
        before, after = zip(*change.kept, strict=True)
        if old.name != new.name:
            self.commands([f"ALTER TABLE {quote(old.name)} RENAME TO {name}"])
        marks = new.key[0].generated and self.about(
            "SELECT seq FROM sqlite_sequence WHERE name = ?", new.name
        )
        self.commands(
            [f"CREATE TABLE _waiting AS SELECT {names(before)} FROM {name}", f"DROP TABLE {name}"]
        )
        self.create_table(new)
        for (mark,) in marks or ():
            self.commands([f"INSERT INTO sqlite_sequence VALUES ('{new.name}', {mark})"])
        self.commands(
            [f"INSERT INTO {name} ({names(after)}) SELECT * FROM _waiting", "DROP TABLE _waiting"]
        )
        if self.run(self.query, Statement(f"PRAGMA foreign_key_check({name})")):
            raise ForeignKeyViolation(new.label)


def refuse(connection):
    raise ConfigError("This backend cannot use a host's connection.")


class PlainBackend(SqlBackend):
    def __init__(self, config):
        config.url.allow_options(())
        if config.url.host or not config.url.path:
            raise ConfigError("Name a file, as in `plain:///relative` or `plain:////absolute`.")
        file = config.resolve(config.url.path)
        super().__init__(config, lambda: PlainSession(file, config), refuse)


@hookimpl
def keelstore_backends():
    return {"plain": PlainBackend}
