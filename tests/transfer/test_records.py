"""Quotes in CSV."""

import csv
import io

import attrs
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keelstore import AUTO, Schema, Table, transfer
from keelstore.transfer.errors import Unreadable
from keelstore.transfer.records import Quoted
from keelstore_conformance.tables import Sample
from transfer.shop import Order


@attrs.frozen(kw_only=True)
class Texts:
    id: int = AUTO
    required: str
    optional: str | None = None
    defaulted: str = "default"


@attrs.frozen
class Note:
    text: str | None
    id: int = AUTO


TABLES = [Table(Texts, "texts", key="id"), Table(Note, "notes", key="id")]


@pytest.fixture
def texts(fresh):
    return fresh("memory://", Schema("s", version=1, tables=TABLES))


@pytest.mark.parametrize("delimiter", [",", ";", "\t", ", "])
def test_a_quoted_empty_cell_is_the_empty_text(texts, saved, tmp_path, delimiter):
    content = 'id,required,optional,defaulted\n1,"","",""\n"","",,\n"","","",""\nx,"",,""\n'
    file = saved(content.replace(",", delimiter))
    transfer.import_files(texts, Texts, file, rejects=tmp_path / "bad.csv")
    assert texts.repo(Texts).where().all() == [
        Texts(id=1, required="", optional="", defaulted=""),
        Texts(id=2, required=""),
    ]
    assert (tmp_path / "bad.csv").read_text().endswith('x,"",,""\n'.replace(",", delimiter))


def test_a_quoted_empty_cell_is_none_where_no_value_is_empty(local, saved):
    transfer.import_files(local, Sample, saved('id,number,level,data,blob\n1,"","","",""\n'))
    assert local.repo(Sample).get(1) == Sample(1, blob=b"")


def test_none_and_the_empty_text_come_back_from_a_single_column(texts, tmp_path):
    texts.repo(Note).add_many([Note(None), Note("")])
    transfer.export(texts, Note, tmp_path / "a.csv", fields=["text"])
    transfer.import_files(texts, Note, tmp_path / "a.csv")
    assert [note.text for note in texts.repo(Note).where().all()] == [None, "", None, ""]


def test_the_hosts_limit_on_a_cell_is_neither_changed_nor_felt(local, saved):
    usual, seen = csv.field_size_limit(3), []
    try:
        file = saved('customer\n"Albert"\n')
        transfer.import_files(
            local, Order, file, progress=lambda *_: seen.append(csv.field_size_limit())
        )
    finally:
        seen.append(csv.field_size_limit(usual))
    assert set(seen) == {3}


@settings(max_examples=1_000, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from([*'"",,a \n\r', '""', ',"']), max_size=25), st.booleans())
def test_rows_are_cut_as_the_csv_module_cuts_them(pieces, padded):
    lines = io.StringIO("".join(pieces), newline="").readlines()
    more, read = iter(lines), Quoted(",", padded).read
    try:
        expected = [row or [""] for row in csv.reader(lines, strict=True, skipinitialspace=padded)]
    except csv.Error:
        with pytest.raises(Unreadable):
            [read(line, more) for line in more]
    else:
        records = [read(line, more) for line in more]
        assert [cells for _, cells in records] == expected
        assert "".join(text for text, _ in records) == "".join(lines)


CELLS = ["", "a", '""', '"a"', '"a,""b"', ' "a"', '"a"b', 'a"', '"', '"\n"', "\0", "\r", ","]


@settings(max_examples=1_000, deadline=None, database=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.sampled_from(CELLS)] * 2), min_size=1, max_size=3),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
@example([('"a,""b"', '""'), ("", "a")], "\n", False)
def test_a_batch_is_cut_as_its_rows_are(rows, end, padded):
    lines = io.StringIO("".join(",".join(row) + end for row in rows), newline="").readlines()
    quoted, more = Quoted(",", padded), iter(lines)
    if columns := quoted.columns(lines, end, 2):
        cells = [cell for line in more for cell in quoted.read(line, more)[1]]
        at_once = [cell for row in zip(*columns, strict=True) for cell in row]
        assert [(c, type(c)) for c in at_once] == [(c, type(c)) for c in cells]


def test_a_cell_of_several_lines_may_span_two_batches(local, saved):
    heard, content = [], "customer,items\n" + "Al,1\n" * 999 + '"a\nb\nc",2\nBo,x\n'
    assert transfer.import_files(local, Order, saved(content), refused=heard.append).new == 1_000
    assert (local.repo(Order).get(1_000).customer, heard[0].place) == ("a\nb\nc", 1_004)
