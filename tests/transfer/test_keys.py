"""A generated key that was once committed is not given out again after its table has moved."""

import secrets

import attrs
import pytest

import keelstore
import raw
from broken_backends import Plugin
from keelstore import transfer
from keelstore.transfer import TransferError
from keelstore_conformance import checks
from keelstore_conformance.lab import Target
from keelstore_memory.backend import MemoryBackend
from transfer.shop import Order, shop


def with_last_deleted(store):
    store.repo(Order).add_many(Order(id=n, customer="Al") for n in (1, 50))
    store.repo(Order).delete(50)
    return store


def next_key(store):
    return store.repo(Order).add(Order(customer="next")).id


@pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")
@pytest.mark.parametrize("kept", [0, 1])
def test_another_programs_counter_is_copied(url, backend, local, kept):
    key = {"sqlite": "integer PRIMARY KEY AUTOINCREMENT", "postgres": "serial PRIMARY KEY"}
    prefix = f"f{secrets.token_hex(4)}_"
    ((last,),) = raw.execute(
        url,
        f"""CREATE TABLE {prefix}orders (
            id {key.get(backend, "int PRIMARY KEY AUTO_INCREMENT")}, customer text)""",
        f"INSERT INTO {prefix}orders (customer) VALUES ('a'), ('b'), ('c')",
        f"SELECT max(id) FROM {prefix}orders",
    )
    try:
        raw.execute(url, f"DELETE FROM {prefix}orders WHERE id > {kept}")
        transfer.copy(keelstore.Config(url=url, prefix=prefix), local, leave_behind=True)
    finally:
        raw.execute(url, f"DROP TABLE {prefix}orders")
    assert next_key(local) > last


def test_a_copy_that_is_interrupted_after_its_commit_has_moved_the_counter(local, store):
    def interrupt(table, rows):
        if table.endswith("(verifying)"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transfer.copy(with_last_deleted(local), store, progress=interrupt)
    assert next_key(store) > 50


def test_a_refused_copy_leaves_the_counter_alone(local, fresh):
    next_key(target := fresh("memory://", shop))
    with pytest.raises(TransferError, match="other rows"):
        transfer.copy(with_last_deleted(local), target)
    assert next_key(target) == 2


class SessionWithNoCounter:
    def __init__(self, session):
        for name in set(dir(session)) - {"last_key", "skip_keys", *dir(self)}:
            setattr(self, name, getattr(session, name))


class BackendWithNoCounter(MemoryBackend):
    def session(self):
        return SessionWithNoCounter(super().session())


@pytest.mark.parametrize(
    "check", [c for c in checks.all_checks() if c.area == "keys"], ids=lambda check: check.name
)
def test_a_backend_with_no_counter_still_conforms(check):
    check.run(Target(keelstore.Config(url="broken://"), [Plugin(BackendWithNoCounter)]))


@pytest.mark.backends("postgres")
def test_a_role_that_may_not_read_the_sequence_is_told_the_grant(own_server, backend, fresh, local):
    server, role = own_server(backend), f"r{secrets.token_hex(4)}"
    source = with_last_deleted(fresh(server.url, shop))
    server.admin(f"CREATE USER {role} PASSWORD '{role}'")
    raw.execute(server.url, f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    url = f"postgresql://{role}:{role}@{server.url.rpartition('@')[2]}"
    config = attrs.evolve(source.config, url=url)
    with pytest.raises(TransferError, match=r"orders_id_seq.*GRANT SELECT ON SEQUENCE"):
        transfer.copy(config, local, leave_behind=True)
    raw.execute(server.url, f"GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO {role}")
    transfer.copy(config, local, leave_behind=True)
    assert next_key(local) > 50


def test_the_key_of_a_refused_row_is_kept_for_its_second_try(store, saved, tmp_path):
    file = saved("id,customer,items\n1,Al,1\n2,Bo,x\n900,Cy,1,1\n")
    transfer.import_files(store, Order, file, rejects=tmp_path / "bad.csv")
    assert 2 < next_key(store) < 900
