"""The MySQL and MariaDB backend, on PyMySQL."""

from keelstore.spi import hookimpl


@hookimpl
def keelstore_backends() -> dict[str, str]:
    schemes = ("mysql", "mariadb", "mysql+pymysql", "mariadb+pymysql")
    return dict.fromkeys(schemes, "keelstore_mysql.pymysql_driver:open_backend")


@hookimpl
def keelstore_definitions() -> dict[str, str]:
    return {name: f"keelstore_mysql.dialect:define_for_{name}" for name in ("mysql", "mariadb")}
