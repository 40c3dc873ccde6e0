"""Slips that would otherwise destroy or misread data."""

import json
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import attrs
import pytest

import keelstore
from keelstore import AUTO, Schema, Table, transfer
from keelstore.cli.output import show_json


@attrs.frozen
class Reading:
    id: int
    value: float = 0.0
    made: datetime = AUTO


@pytest.fixture
def readings():
    with keelstore.open(
        "memory://", schemas=[Schema("s", version=1, tables=[Table(Reading, "readings", key="id")])]
    ) as store:
        yield store


def test_no_output_takes_the_place_of_the_database(cli, saved):
    cli(["migrate"])
    before = Path("shop.db").read_bytes()
    for command in (["export", "orders", "-o"], ["import", "orders", str(saved("")), "--rejects"]):
        assert "the database itself" in cli([*command, "./shop.db"]).output
    assert "one database" in cli(["copy", "sqlite:///shop.db", "sqlite:///./shop.db"]).output
    assert Path("shop.db").read_bytes() == before


def test_a_misspelt_file_leaves_no_database(cli):
    assert "No such file" in cli(["import", "orders", "nothing.csv"]).output
    assert not Path("shop.db").exists()


def test_a_zone_named_in_a_format_counts(readings, saved):
    reading = transfer.Reading(date_formats=("%d/%m/%Y %H:%M %Z",), timezone=ZoneInfo("Asia/Tokyo"))
    transfer.import_files(readings, Reading, saved("id,made\n1,04/03/2031 10:00 UTC\n"), reading)
    assert readings.repo(Reading).get(1).made == datetime(2031, 3, 4, 10, tzinfo=UTC)
    with pytest.raises(transfer.TransferError, match="twice"):
        transfer.Reading(date_formats=("%d/%d/%Y",))


def test_an_empty_cell_does_not_reset_the_time_of_the_insert(readings, saved):
    stored = readings.repo(Reading).add(Reading(1, made=datetime(2020, 1, 1, tzinfo=UTC)))
    transfer.import_files(readings, Reading, saved("id,value,made\n1,2.5,\n"), upsert=True)
    assert readings.repo(Reading).get(1) == attrs.evolve(stored, value=2.5)


def test_json_output_holds_nothing_that_a_terminal_acts_on(capsys):
    show_json({"text": "\x9b2J é"})
    output = capsys.readouterr().out
    assert (json.loads(output), "\x9b" in output) == ({"text": "\x9b2J é"}, False)
