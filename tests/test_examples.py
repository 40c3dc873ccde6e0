"""The demo and the docs' programs give the same output on every backend."""

import os
import re
import subprocess
import sys
from pathlib import Path

import lab
import observability
import pytest
from click.testing import CliRunner

import keelstore
import raw
from keelstore.cli import main

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)


def test_the_demo_prints_what_the_readme_shows_and_leaves_no_trace(backend, url):
    persists = "memory" not in backend
    before = persists and raw.table_names(url)
    result = CliRunner().invoke(main, ["demo", "--url", url])
    assert (result.exit_code, result.output) == (0, blocks("README.md", "text")[0])
    assert (persists and raw.table_names(url)) == before


@pytest.mark.parametrize("route", ["argument", "variable", "file"])
def test_only_the_url_moves_the_example_between_backends(url, route, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if route == "variable":
        monkeypatch.setenv("KEELSTORE_URL", url)
    if route == "file":
        (tmp_path / "keelstore.toml").write_text(f"url = '{url}'")
    lab.main(url if route == "argument" else None)
    with keelstore.open(url) as store:
        store.drop_schemas(lab.lab)
    assert capsys.readouterr().out == "seo Status.SUCCESS 3 2031-03-04 12:00:00+00:00 3 steps\n"


def test_the_observability_service_shows_the_same_screens(url, capsys):
    observability.main(url)
    with keelstore.open(url) as store:
        store.drop_schemas(observability.observability)
    assert capsys.readouterr().out == (ROOT / "docs/examples/observability.txt").read_text("utf-8")


PAGES = [
    path.relative_to(ROOT) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=str)
def test_the_python_on_each_page_runs(page, tmp_path):
    """A page's `python` blocks are one program. Fragments are marked `py`."""
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    path = [str(ROOT / "docs/examples"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path)}
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
