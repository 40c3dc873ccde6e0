"""Stores that hold a domain, and are emptied after each test."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import keelstore
from domains.clock import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_store(url, clock):
    def opened(*schemas, url=url, clock=clock, **settings):
        store = stack.enter_context(keelstore.open(url, schemas=schemas, clock=clock, **settings))
        stack.callback(store.drop_schemas)
        return store

    with ExitStack() as stack:
        yield opened


@pytest.fixture
def at_once():
    """Makes a call eight times, from four threads, and gives the results."""
    with ThreadPoolExecutor(4) as pool:
        yield lambda call: list(pool.map(lambda _: call(), range(8)))
