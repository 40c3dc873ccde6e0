"""What is exported imports as equal entities."""

import base64
import csv
import gzip
import io
import json

import attrs
import pytest

import keelstore
from keelstore import Schema, Table, transfer
from keelstore_conformance.tables import Sample
from transfer.shop import FORMULAS, Node, contents, samples


def round_trip(store, entity, file, notes=0):
    before = contents(store)
    count = transfer.export(store, entity, file)
    store.repo(entity).where().delete()
    done = transfer.import_files(store, entity, file)
    assert (done.new, done.duplicate, done.refused, len(done.notes)) == (count, 0, 0, notes)
    assert contents(store) == before


def test_every_type_comes_back_equal_in_every_format(store, tmp_path):
    store.repo(Sample).add_many(samples())
    for name in ("a.csv", "a.tsv", "a.jsonl", "a.json"):
        # In CSV, the text `\N` could be a database's null.
        round_trip(store, Sample, tmp_path / name, notes=int(name.endswith("sv")))


@pytest.mark.parametrize("format_", ["csv", "jsonl", "json"])
@pytest.mark.parametrize("count", [0, 1, 2_500])
def test_any_number_of_rows_goes_through_gzip(local, tmp_path, format_, count):
    local.repo(Sample).add_many(Sample(n, text="é\r\n" * 9) for n in range(count))
    transfer.export(local, Sample, file := tmp_path / f"a.{format_}.gz")
    unzipped = io.BytesIO(gzip.decompress(file.read_bytes()))
    assert transfer.import_files(local, Sample, [file, unzipped]).duplicate == 2 * count
    assert not unzipped.closed


def test_a_suffix_that_names_no_format_is_refused(local, tmp_path):
    with pytest.raises(transfer.TransferError, match="xlsx` names no format"):
        transfer.export(local, Sample, file := tmp_path / "a.xlsx")
    assert not file.exists()


def test_a_tsv_file_has_tabs(local, tmp_path):
    local.repo(Sample).add(Sample(1, text="a,b"))
    transfer.export(local, Sample, file := tmp_path / "a.tsv", fields=["id", "text"])
    assert file.read_bytes() == b"id\ttext\r\n1\ta,b\r\n"


def test_json_is_what_dump_gives(local):
    local.repo(Sample).add_many(samples())
    transfer.export(local, Sample, file := io.BytesIO(), format="json")
    assert json.loads(file.getvalue()) == [*map(keelstore.dump, local.repo(Sample).where().all())]


def test_no_cell_is_a_formula_and_numbers_stay_numbers(local, tmp_path):
    local.repo(Sample).add_many(Sample(n, text, number=-1) for n, text in enumerate(FORMULAS))
    transfer.export(local, Sample, file := tmp_path / "a.csv", fields=["text", "number"])
    with file.open(encoding="utf-8", newline="") as text:
        assert list(csv.reader(text))[1:] == [[f"'{formula}", "-1"] for formula in FORMULAS]


@pytest.mark.parametrize("format_", ["csv", "jsonl", "json"])
def test_a_row_of_nearly_the_largest_size_comes_back(local, tmp_path, format_):
    local.repo(Sample).add(Sample(1, text='"' * 6_990_000))
    round_trip(local, Sample, tmp_path / f"a.{format_}")


def test_rows_may_come_before_their_parents(store, tmp_path):
    chain = [Node(n, n + 1 if n < 5 else None, twin=5) for n in range(5, 0, -1)]
    store.repo(Node).add_many(chain)
    round_trip(store, Node, tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_rows_may_refer_to_each_other(store, tmp_path, name):
    nodes = store.repo(Node)
    nodes.add_many([Node(1), Node(2, twin=1), Node(3, 2), Node(4, 3, twin=4), Node(0, 4)])
    nodes.update(1, twin=2, parent=3)
    before = contents(store)
    transfer.export(store, Node, tmp_path / name)
    nodes.where().update(parent=None, twin=None)
    nodes.where().delete()
    assert transfer.import_files(store, Node, tmp_path / name) == transfer.Imported(new=5)
    assert contents(store) == before


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_text_that_looks_escaped_comes_back(local, tmp_path, name):
    texts = ["\\N", "a\\nb", "\\\\", None, ""]
    local.repo(Sample).add_many(Sample(n, text) for n, text in enumerate(texts))
    round_trip(local, Sample, tmp_path / name, notes=1)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json"])
def test_base64_that_looks_like_hex_comes_back(local, tmp_path, name):
    local.repo(Sample).add(Sample(1, blob=base64.b64decode("0x616263")))
    round_trip(local, Sample, tmp_path / name, notes=1)


@attrs.frozen
class Shape:
    sides: frozenset[int]


@attrs.frozen
class Unusual:
    id: int
    _private: str
    shape: Shape
    tags: list[str] = attrs.Factory(list)
    derived: int = attrs.field(init=False, default=0)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_private_fields_and_those_that_init_does_not_take_come_back(fresh, tmp_path, name):
    table = Table(Unusual, "t", key="id", columns={"_private": "private"})
    store = fresh("memory://", Schema("s", version=1, tables=[table]))
    store.repo(Unusual).add(Unusual(1, "x", Shape(frozenset([8, 0, 16]))))
    store.repo(Unusual).update(1, derived=5)
    round_trip(store, Unusual, tmp_path / name)


def test_a_failed_export_leaves_the_file_as_it_was(local, saved, tmp_path):
    local.repo(Sample).add(Sample(1, text="😀"))
    with pytest.raises(transfer.TransferError, match="--encoding"):
        transfer.export(local, Sample, file := saved("kept"), encoding="cp1252")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "kept")
