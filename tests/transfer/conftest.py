"""Stores, files and the command, for the tests of moving data."""

import secrets
from contextlib import ExitStack
from functools import partial

import pytest
from click.testing import CliRunner

import keelstore
from keelstore import transfer
from keelstore.cli import main
from transfer.shop import Order, shop


@pytest.fixture
def fresh():
    """Opens schemas under a prefix of their own, and drops them afterwards."""

    def open_(url, *schemas):
        prefix = f"t{secrets.token_hex(4)}_"
        store = stack.enter_context(keelstore.open(url, schemas=schemas, prefix=prefix))
        stack.callback(store.drop_schemas)
        return store

    with ExitStack() as stack:
        yield open_


@pytest.fixture
def store(url, fresh):
    return fresh(url, shop)


@pytest.fixture
def local():
    """For what does not depend on the backend."""
    with keelstore.open("memory://", schemas=[shop]) as store:
        yield store


@pytest.fixture
def saved(tmp_path):
    def save(content, name="orders.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def orders_in(local, saved):
    """Imports a file's content, and returns the orders."""

    def read(content, name="orders.csv", **reading):
        transfer.import_files(local, Order, saved(content, name), transfer.Reading(**reading))
        return local.repo(Order).where().all()

    return read


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in a folder whose settings name a SQLite file and the shop."""
    monkeypatch.chdir(tmp_path)
    settings = "url = 'sqlite:///shop.db?synchronous=off'\nschemas = ['transfer.shop:shop']"
    (tmp_path / "keelstore.toml").write_text(settings)
    return partial(CliRunner().invoke, main, catch_exceptions=False)
