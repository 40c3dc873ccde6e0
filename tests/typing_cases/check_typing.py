import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

USAGE = Path(__file__).with_name("usage.py")
EXAMPLE = Path(__file__).parents[2] / "docs/examples/lab.py"
COMMANDS = {"mypy": ["mypy", "--strict"], "pyright": ["pyright", "--pythonpath", sys.executable]}


@pytest.mark.parametrize("checker", COMMANDS)
def test_a_checker_rejects_the_wrong_lines_and_no_others(checker, tmp_path):
    # Away from the checkout, so that the installed package is what gets read.
    for file in (USAGE, EXAMPLE):
        shutil.copy(file, tmp_path)
    command = [sys.executable, "-m", *COMMANDS[checker], "usage.py", "lab.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    rejected = {(name, int(line)) for name, line in re.findall(r"(\w+)\.py:(\d+).* error", output)}
    lines = enumerate(USAGE.read_text().splitlines(), 1)
    assert rejected == {("usage", n) for n, line in lines if line.endswith("# wrong")}, output
