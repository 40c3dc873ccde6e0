"""Opening a MySQL or MariaDB database."""

from functools import partial

from keelstore.spi import Backend, Config, needs_extra
from keelstore_sql import SqlBackend, ddl

with needs_extra("mysql"):
    from keelstore_mysql.dialect import MariadbDialect, MysqlDialect
    from keelstore_mysql.session import MysqlSession

define_for_mysql = partial(ddl.create_table, MysqlDialect())
define_for_mariadb = partial(ddl.create_table, MariadbDialect())


def open_backend(config: Config) -> Backend:
    return SqlBackend(
        config, partial(MysqlSession.own, config), partial(MysqlSession.adopt, config)
    )
