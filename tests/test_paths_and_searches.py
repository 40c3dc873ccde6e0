"""Paths and searches in the SQL engines: where they run, and on what other programs wrote."""

import json
import sqlite3
from contextlib import closing

import pytest

import raw
from keelstore import Config, InvalidValue, col
from keelstore_conformance.lab import Lab, Target, ids
from keelstore_conformance.tables import Sample, samples

pytestmark = pytest.mark.backends("sqlite", "sqlite-stdlib", "postgres", "mariadb", "mysql")
DATA, TEXT = col(Sample.data), col(Sample.text)


@pytest.fixture
def lab(url):
    with Lab(Target(Config(url=url))) as lab:
        yield lab


def test_the_engine_runs_them(lab, backend):
    repo, path = lab.repo(Sample), DATA.at('a"', 0)
    searches = (TEXT.contains, TEXT.startswith, TEXT.endswith, TEXT.equals)
    conditions = [
        *[path.as_(cls) != None for cls in (str, int, float, bool)],
        *map(path.includes, ("a", 1, True, None)),
        *[search("ü", ignore_case=True) for search in searches],
        path.exists(),
        TEXT.endswith("a"),
    ]
    assert "in keelstore" not in repo.where(*conditions).explain()
    falls_back = "in keelstore" in repo.where(path.includes(0.5)).explain()
    assert falls_back == (backend in ("mariadb", "mysql"))


def test_another_writer_may_indent_and_escape(lab, url):
    repo = lab.holding(Sample(0), Sample(1))
    for key, document in enumerate([{"é": [1, {"😀": "ü"}], "tags": [[2], "ü", 3]}, -5]):
        text = f" {json.dumps(document, indent=1)}\n"
        text = text.replace("\\", "\\\\") if url.startswith("m") else text
        table = f"{lab.store.config.prefix}samples"
        raw.execute(url, f"""UPDATE "{table}" SET data = '{text}' WHERE id = {key}""")
    assert repo.where().values(DATA.at("é", 1, "😀").as_(str)) == ["ü", None]
    assert repo.where().values(DATA.at().as_(int)) == [None, -5]
    found = [ids(repo.where(DATA.at("tags").includes(value))) for value in ("ü", 3, 2)]
    assert found == [[0], [0], []]


@pytest.mark.backends("mariadb")
def test_a_document_too_big_to_search_is_an_error(lab):
    repo, value = lab.holding(Sample(0, data={"z": [[]] * 200_000, "a": 1})), DATA.at("a").as_(int)
    assert repo.where().values(value) == [1]
    repo.update(0, data={"z": [[]] * 2_000_000, "a": 1})
    with pytest.raises(InvalidValue):
        repo.where().values(value)


@pytest.mark.backends("sqlite-stdlib")
def test_a_host_may_make_like_heed_case(lab, url):
    repo = lab.holding(*samples("text", "AB", "c"))
    with closing(sqlite3.connect(Config(url=url).url.path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA case_sensitive_like = ON")
        with lab.store.using(connection):
            assert ids(repo.where(TEXT.contains("b", ignore_case=True))) == [0]
