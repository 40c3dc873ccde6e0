"""SQLite's settings, and its two drivers."""

import pytest

import keelstore
from keelstore import Config, ConfigError, Index, Plugins, Schema, Table, Unavailable, col
from keelstore_conformance.tables import Sample

pytestmark = pytest.mark.backends("sqlite", "sqlite-stdlib")


def pragmas(url):
    backend = Plugins().backend(Config(url=url))
    session = backend.session()
    names = ("journal_mode", "synchronous", "busy_timeout", "foreign_keys")
    values = [session.query(f"PRAGMA {name}", ())[0][0] for name in names]
    session.release()
    backend.close()
    return values


def test_the_defaults_are_durable_and_the_url_can_change_them(url):
    assert pragmas(url) == ["delete", 3, 30_000, 1]
    assert pragmas(f"{url}?journal_mode=WAL&synchronous=full") == ["wal", 2, 30_000, 1]


def test_one_file_is_never_open_through_both_drivers(url, tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "test.db")
    other = f"{'sqlite' if '+' in url else 'sqlite+stdlib'}:///{tmp_path}/link.db"
    with (
        keelstore.open(url),
        keelstore.open(url),
        pytest.raises(ConfigError, match="other SQLite driver"),
    ):
        keelstore.open(other)
    keelstore.open(other).close()


def test_a_file_that_is_no_database_is_left_alone(url, tmp_path):
    (tmp_path / "test.db").write_text("a letter\n" * 100)
    with pytest.raises(Unavailable, match=r"test\.db: .*not a database"):
        keelstore.open(url)
    assert (tmp_path / "test.db").read_text() == "a letter\n" * 100


def test_a_missing_folder_is_named(url):
    with pytest.raises(Unavailable, match=r"nowhere/test\.db"):
        keelstore.open(url.replace("test.db", "nowhere/test.db"))


def test_a_file_in_wal_mode_stays_so_unless_the_url_says_otherwise(url):
    assert [
        pragmas(url + query)[0] for query in ("?journal_mode=wal", "", "?journal_mode=delete")
    ] == ["wal", "wal", "delete"]


@pytest.mark.backends("sqlite")
def test_a_stream_does_linear_work_when_another_index_serves_its_filter(url):
    table = Table(Sample, "samples", key="id", indexes=[Index("number", "other")])

    def thousands_of_steps(rows):
        steps = []
        with keelstore.open(url, schemas=[Schema("lab", version=1, tables=[table])]) as store:
            samples = store.repo(Sample)
            samples.add_missing(Sample(n, number=n % 2, other=-n) for n in range(rows))
            with store.snapshot():
                store.connection.set_progress_handler(lambda: bool(steps.append(1)), 1_000)
                assert len(list(samples.where(col(Sample.number) == 1).stream())) == rows // 2
        return len(steps)

    assert 12 * thousands_of_steps(8_000) > thousands_of_steps(80_000)
