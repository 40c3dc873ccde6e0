"""The workloads on keelstore's own drivers: `executemany` and plain tuples, with no validation."""

import json
from contextlib import contextmanager
from operator import itemgetter

import apsw
import psycopg
import pymysql

from benchmarks.timing import for_apsw
from benchmarks.workload import FIELDS
from keelstore import Config

TABLE = """
    CREATE TABLE bare (
        id VARCHAR(36) PRIMARY KEY, started_at {time} NOT NULL, ended_at {time},
        agent VARCHAR(64) NOT NULL, job_type VARCHAR(64) NOT NULL, host VARCHAR(64) NOT NULL,
        status VARCHAR(7) NOT NULL CHECK (status IN ('running', 'success', 'failure')),
        items BIGINT NOT NULL CHECK (items >= 0),
        duration_ms BIGINT NOT NULL CHECK (duration_ms >= 0),
        score DOUBLE PRECISION NOT NULL, posted BOOLEAN NOT NULL, metrics TEXT NOT NULL
    )
"""
INSERT = f"INSERT INTO bare VALUES ({', '.join(['%s'] * len(FIELDS))})"


class BareDriver:
    name = "bare driver"
    items_of = itemgetter(FIELDS.index("items"))

    def __init__(self, url):
        url = Config(url=for_apsw(url)).url
        login = {"host": url.host, "port": url.port, "user": url.user, "password": url.password}
        self.kind = url.scheme
        if self.kind == "sqlite":
            self.connection = apsw.Connection(url.path)
            self.connection.execute("PRAGMA synchronous = EXTRA")
        elif self.kind == "postgresql":
            self.connection = psycopg.connect(dbname=url.path, autocommit=True, **login)
        else:
            self.connection = pymysql.connect(database=url.path, autocommit=True, **login)
        self.cursor = self.connection.cursor()
        self.mark = "?" if self.kind == "sqlite" else "%s"

    def run(self, sql, *params):
        self.cursor.execute(sql.replace("%s", self.mark), params)
        return self.cursor

    def time(self, value):
        return (
            value and value.isoformat(timespec="microseconds") if self.kind == "sqlite" else value
        )

    def create(self):
        self.run(
            TABLE.format(
                time={"sqlite": "TEXT", "postgresql": "timestamptz"}.get(self.kind, "DATETIME(6)")
            )
        )
        self.run("CREATE INDEX bare_by_time ON bare (started_at)")
        self.run("CREATE INDEX bare_by_agent ON bare (agent, started_at)")

    def drop(self):
        self.run("DROP TABLE bare")

    def close(self):
        self.connection.close()

    def make(self, row):
        times = {name: self.time(row[name]) for name in ("started_at", "ended_at")}
        return tuple(
            {
                **row,
                **times,
                "status": row["status"].value,
                "metrics": json.dumps(row["metrics"]),
            }.values()
        )

    @contextmanager
    def transaction(self):
        self.run("BEGIN")
        yield
        self.run("COMMIT")

    def merge(self, rows, overwritten):
        if self.kind == "mariadb":
            clause = "ON DUPLICATE KEY UPDATE " + ", ".join(
                f"{n} = VALUES({n})" for n in overwritten or ["id"]
            )
        else:
            changes = ", ".join(f"{name} = excluded.{name}" for name in overwritten)
            clause = f"ON CONFLICT (id) DO {f'UPDATE SET {changes}' if changes else 'NOTHING'}"
        with self.transaction():
            self.cursor.executemany(f"{INSERT} {clause}".replace("%s", self.mark), rows)

    def add_missing(self, rows):
        self.merge(rows, ())

    def upsert(self, rows):
        self.merge(rows, FIELDS[1:])

    def add_each(self, rows):
        with self.transaction():
            for row in rows:
                self.run(INSERT, *row)

    def update_each(self, changes):
        with self.transaction():
            for key, items in changes:
                self.run(
                    "UPDATE bare SET items = %s, status = %s WHERE id = %s", items, "success", key
                )

    def get(self, key):
        return self.run("SELECT * FROM bare WHERE id = %s", key).fetchall()[0]

    def latest(self, agent, before):
        sql = (
            "SELECT * FROM bare WHERE agent = %s AND started_at < %s "
            "ORDER BY started_at DESC LIMIT 10"
        )
        return self.run(sql, agent, self.time(before)).fetchall()

    def scan(self, low, high):
        sql = "SELECT * FROM bare WHERE started_at BETWEEN %s AND %s ORDER BY started_at"
        return self.run(sql, self.time(low), self.time(high)).fetchall()

    def stream(self, order):
        return self.run(f"SELECT * FROM bare ORDER BY {order}")
