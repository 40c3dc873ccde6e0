"""Another program's connection to a test database."""

from contextlib import closing

from keelstore import Config


def execute(url, *statements):
    """Runs statements, with names in double quotes, and returns the last one's rows."""
    url = Config(url=url).url
    login = {"host": url.host, "port": url.port, "user": url.user, "password": url.password}
    if url.scheme == "sqlite":
        import apsw

        connection = apsw.Connection(url.path)
    elif url.scheme == "sqlite+stdlib":
        import sqlite3

        connection = sqlite3.connect(url.path, isolation_level=None)
    elif url.scheme.startswith("postgres"):
        import psycopg

        connection = psycopg.connect(
            dbname=url.path, autocommit=True, options="-c datestyle=ISO", **login
        )
    else:
        import pymysql

        connection = pymysql.connect(
            database=url.path, autocommit=True, sql_mode="ANSI_QUOTES,STRICT_ALL_TABLES", **login
        )
    with closing(connection):
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        return (
            [tuple(row) for row in cursor.fetchall()]
            if statement.startswith(("SELECT", "PRAGMA", "EXPLAIN"))
            else None
        )


def table_names(url):
    if url.startswith("sqlite"):
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        here = "current_schema()" if url.startswith("postgres") else "database()"
        query = f"SELECT table_name FROM information_schema.tables WHERE table_schema = {here}"
    return sorted(name for (name,) in execute(url, query))


def innodb(url):
    return "ENGINE=InnoDB" if url.startswith("m") else ""
