"""Durations in files, in copies and at the command line."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import attrs
import pytest

import keelstore
from keelstore import Ref, Schema, SchemaError, Table, transfer
from keelstore.transfer import BadRow, Reading


@attrs.frozen
class Lap:
    id: int
    took: timedelta | None = None
    splits: list[timedelta] = attrs.Factory(list)


race = Schema("race", version=1, tables=[Table(Lap, "laps", key="id")])
LENGTHS = [timedelta(microseconds=n) for n in (1 - 2**63, -1, 0, 90_500_000, 2**63 - 1)]
LAPS = [Lap(9), *(Lap(10 + n, took, [took]) for n, took in enumerate(LENGTHS))]


@pytest.fixture
def took(fresh, saved):
    def read(cell, **reading):
        store, file = fresh("memory://", race), saved(f'id,took\n1,"{cell}"\n', "laps.csv")
        transfer.import_files(store, Lap, file, Reading(**reading))
        return store.repo(Lap).get(1).took

    return read


@pytest.mark.parametrize(
    ("seconds", "cells"),
    [
        (5400, ["PT1H30M", "PT1,5H", "1:30:00", "90m", "1h 30min", "1.5 Hours", "0 days 01:30:00"]),
        (-1, ["-PT1S", "-00:00:01", "-1 day, 23:59:59", "-1 days +23:59:59", "\N{MINUS SIGN}1s"]),
        (-90_000, ["-1 days -01:00:00", "-25:00:00", "-P1DT1H", "-1d1h"]),
        (604_800, ["P1W", "7 days"]),
        (0.25, ["250ms", "250000µs", "00:00:00,250", "PT0.2500009S"]),
    ],
)
def test_the_usual_spellings_are_read(took, seconds, cells):
    assert {took(cell) for cell in cells} == {timedelta(seconds=seconds)}


@pytest.mark.parametrize(
    "cell", ["1:30", "P1M", "P1Y", "1 month", "1,500ms", "0:61:00", "P", "5s!"]
)
def test_what_has_no_one_length_is_refused(took, cell):
    with pytest.raises(BadRow, match="Write it as 90s"):
        took(cell)


def test_a_bare_number_needs_its_unit(took):
    with pytest.raises(BadRow, match=r"has no unit.*--epoch"):
        took("1500")
    assert took("1500", epoch="ms") == timedelta(seconds=1.5)
    with pytest.raises(BadRow, match="too long"):
        took("9" * 30, epoch="s")


@pytest.mark.parametrize("name", ["laps.csv", "laps.jsonl"])
def test_an_export_and_a_copy_keep_every_microsecond(url, fresh, tmp_path, name):
    source, imported, copied = fresh(url, race), fresh("memory://", race), fresh("memory://", race)
    source.repo(Lap).add_many(LAPS)
    transfer.export(source, Lap, tmp_path / name)
    transfer.import_files(imported, Lap, tmp_path / name)
    transfer.copy(source, copied)
    assert imported.repo(Lap).where().all() == copied.repo(Lap).where().all() == LAPS


def test_another_programs_numbers_are_copied_in_the_unit_given(fresh, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript("CREATE TABLE laps (id, took); INSERT INTO laps VALUES (1, 1.5), (2, 2)")
    target = fresh("memory://", race)
    with keelstore.open(f"sqlite:///{tmp_path}/old.db") as source:
        with pytest.raises(BadRow, match="has no unit"):
            transfer.copy(source, target)
        transfer.copy(source, target, reading=Reading(epoch="s"))
    assert [lap.took.total_seconds() for lap in target.repo(Lap).where().all()] == [1.5, 2]


def test_the_command_filters_by_durations_and_shows_them(cli, tmp_path):
    (tmp_path / "keelstore.toml").write_text(
        f"url = 'sqlite:///a.db'\nschemas = ['{__name__}:race']"
    )
    with keelstore.open() as store:
        store.repo(Lap).add_many(LAPS)
    shown = cli("query laps --where took>90s --where took<2m --fields took").stdout
    assert shown.split() == ["took", "PT90.5S"]
    assert "timedelta took" in keelstore.schema_mermaid([race])


def test_a_duration_cannot_refer_to_a_number():
    table = Table(Lap, "laps", key="id", refs=[Ref("took", Lap)])
    with pytest.raises(SchemaError, match="same types"):
        keelstore.open("memory://", schemas=[Schema("race", version=1, tables=[table])])
