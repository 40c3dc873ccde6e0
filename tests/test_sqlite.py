"""SQLite's settings, and its two drivers."""

import pytest

import keelstore
from keelstore import Config, ConfigError, Plugins, Unavailable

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
    with pytest.raises(Unavailable, match="not a database"):
        keelstore.open(url)
    assert (tmp_path / "test.db").read_text() == "a letter\n" * 100


def test_a_missing_folder_is_named(url):
    with pytest.raises(Unavailable, match=r"nowhere/test\.db"):
        keelstore.open(url.replace("test.db", "nowhere/test.db"))


def test_a_file_in_wal_mode_stays_so_unless_the_url_says_otherwise(url):
    assert [
        pragmas(url + query)[0] for query in ("?journal_mode=wal", "", "?journal_mode=delete")
    ] == ["wal", "wal", "delete"]
