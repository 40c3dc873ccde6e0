"""Whole processes: importing, opening and one `get`, beside SQLAlchemy's ORM, and each command."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import heading, line, timed

OURS = """
import attrs, keelstore

@attrs.frozen
class Run:
    id: int
    agent: str

schema = keelstore.Schema("app", version=1, tables=[keelstore.Table(Run, "runs", key="id")])
if __name__ == "__main__":
    assert keelstore.open("sqlite:///app.db", schemas=[schema]).repo(Run).get(1).agent == "seo"
"""
THEIRS = """
import sqlalchemy
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

class Base(DeclarativeBase):
    pass

class Run(Base):
    __tablename__ = "runs"
    id: Mapped[int] = mapped_column(primary_key=True)
    agent: Mapped[str]

assert Session(sqlalchemy.create_engine("sqlite:///app.db")).get(Run, 1).agent == "seo"
"""
FILES = {
    "ours.py": OURS,
    "theirs.py": THEIRS,
    "runs.csv": "id,agent\n1,seo\n",
    "keelstore.toml": "url = 'sqlite:///app.db'\nschemas = ['ours:schema']",
}
COMMANDS = (
    "migrate",
    "import runs runs.csv",
    "--help",
    "status",
    "schema",
    "query runs",
    "export runs",
    "backends",
    "demo",
)
PROGRAMS = {
    **{f"`keelstore {command}`": ["-m", "keelstore", *command.split()] for command in COMMANDS},
    "keelstore: import, open and get": ["ours.py"],
    "SQLAlchemy ORM: the same": ["theirs.py"],
}


def main():
    best = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        for name, arguments in [*PROGRAMS.items()] * 5:
            run = partial(
                subprocess.run,
                [sys.executable, *arguments],
                cwd=folder,
                # Without cached bytecode, most of the time would be the compiler's.
                env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""},
                check=True,
                capture_output=True,
            )
            best[name] = min(timed(run)[0], best.get(name, 60))
    heading("process", "ms", "share of SQLAlchemy's")
    for name, seconds in best.items():
        line(name, f"{seconds * 1000:.0f}", f"{seconds / best['SQLAlchemy ORM: the same']:.2f}")


if __name__ == "__main__":
    main()
