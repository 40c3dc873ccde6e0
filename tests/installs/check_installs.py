"""The project as pip installs it, from a wheel and from git."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_outside_the_checkout(source, tmp_path):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT, cwd=tmp_path)
    (wanted,) = tmp_path.glob("dist/*.whl") if source == "wheel" else [f"git+file://{ROOT}"]
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "venv/bin/python",
        "install",
        "-q",
        "--no-compile",
        wanted,
        cwd=tmp_path,
    )
    assert "Recorded 4 events" in run(tmp_path / "venv/bin/keelstore", "demo", cwd=tmp_path)
    packages = [
        path.parent for path in tmp_path.glob("venv/lib/*/site-packages/keelstore*/__init__.py")
    ]
    assert {"keelstore", "keelstore_sql", "keelstore_conformance"} <= {
        path.name for path in packages
    }
    assert [path.name for path in packages if not (path / "py.typed").exists()] == []
