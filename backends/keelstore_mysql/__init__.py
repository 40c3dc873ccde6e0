"""The MySQL and MariaDB backend, on PyMySQL."""

from collections.abc import Callable, Mapping

from keelstore.spi import Backend, Config, hookimpl, needs_extra


@hookimpl
def keelstore_backends() -> Mapping[str, Callable[[Config], Backend]]:
    return dict.fromkeys(("mysql", "mariadb", "mysql+pymysql", "mariadb+pymysql"), _open)


def _open(config: Config) -> Backend:
    with needs_extra("mysql"):
        from keelstore_mysql.session import MysqlSession
    from keelstore_sql import SqlBackend

    return SqlBackend(config, lambda: MysqlSession(config))
