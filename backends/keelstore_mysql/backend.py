"""Opening a MySQL or MariaDB database."""

from functools import partial

from keelstore.spi import Backend, Config, needs_extra
from keelstore_mysql.session import MysqlSession
from keelstore_sql import SqlBackend

with needs_extra("mysql"):
    from keelstore_mysql.pymysql_driver import PymysqlDriver


def open_backend(config: Config) -> Backend:
    own, adopt = MysqlSession.own, MysqlSession.adopt
    return SqlBackend(
        config, partial(own, PymysqlDriver, config), partial(adopt, PymysqlDriver, config)
    )
