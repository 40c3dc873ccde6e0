"""The example apps, under real servers with several workers."""

import http.client
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from uuid import UUID

import apsw
import pytest

from servers import free_port

COMMANDS = {
    "uvicorn": (
        "uvicorn fastapi_app:app --workers 3 --host 127.0.0.1 --port "
        "{} --timeout-worker-healthcheck 60"
    ),
    "gunicorn": "gunicorn flask_app:app --preload --workers 3 --threads 2 --bind 127.0.0.1:{}",
}


@pytest.fixture(params=COMMANDS)
def send(request, tmp_path):
    def send(method, path):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, json.load(response)

    port = free_port()
    environment = {
        **os.environ,
        "KEELSTORE_URL": f"sqlite:///{tmp_path}/web.db",
        "KEELSTORE_LOCK_TIMEOUT": "3",
    }
    command = [sys.executable, "-m", *COMMANDS[request.param].format(port).split()]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1] / "docs/examples", env=environment
    ) as process:
        try:
            for _ in range(600):
                with suppress(ConnectionError):
                    send("GET", "/runs")
                    break
                time.sleep(0.1)
            yield send
        finally:
            process.terminate()


def test_requests_are_recorded_once_and_a_failed_commit_is_never_a_success(send, tmp_path):
    with ThreadPoolExecutor(4) as clients:
        answers = list(
            clients.map(lambda n: send("PUT", f"/runs/{UUID(int=n // 2)}?agent=seo"), range(40))
        )
    assert [status for status, _ in answers] == [200] * 40
    assert sum(body["new"] for _, body in answers) == 20
    assert send("PUT", f"/runs/{UUID(int=99)}?agent={'x' * 65}") == (422, {"error": "InvalidValue"})
    # A reader lets the writes through, and holds up only their COMMIT.
    with closing(apsw.Connection(str(tmp_path / "web.db"))) as reader:
        reader.execute("BEGIN; SELECT count(*) FROM runs").fetchall()
        assert send("PUT", f"/runs/{UUID(int=99)}?agent=seo") == (503, {"error": "LockTimeout"})
    assert send("GET", "/runs") == (200, {"runs": 20})
