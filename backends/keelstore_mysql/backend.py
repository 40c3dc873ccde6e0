"""Opening a MySQL or MariaDB database."""

from keelstore.spi import Backend, Config, needs_extra
from keelstore_sql import SqlBackend

with needs_extra("mysql"):
    from keelstore_mysql.session import MysqlSession


def open_backend(config: Config) -> Backend:
    return SqlBackend(config, lambda: MysqlSession(config))
