"""Stores that hold a domain, and are emptied after each test."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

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


@pytest.fixture
def start_worker(url, tmp_path):
    """Starts a process that runs handlers.py, with some options and settings."""

    def start(*options, **settings):
        command = [sys.executable, "-m", "keelstore", "jobs", "work", "handlers:handlers", *options]
        path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"KEELSTORE_URL": url, "PYTHONPATH": os.pathsep.join(path)}
        environment |= {f"KEELSTORE_{name.upper()}": value for name, value in settings.items()}
        process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=environment))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start
