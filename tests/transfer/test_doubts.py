"""What could be read in two ways is refused, or else noted, with the option that settles it."""

import io
import json
import re
import shlex
from datetime import date
from pathlib import Path

import pytest

from keelstore import transfer
from keelstore.transfer import BadRow
from keelstore_conformance.tables import Sample


@pytest.fixture
def read(local):
    """Imports into an empty table, and returns one field's values and the notes."""

    def read_(field, content, **reading):
        local.repo(Sample).where().delete()
        file = io.BytesIO(content.encode())
        done = transfer.import_files(local, Sample, file, transfer.Reading(**reading))
        values = [getattr(row, field) for row in local.repo(Sample).where().all()]
        return values, " ".join(done.notes)

    return read_


@pytest.mark.parametrize(
    ("content", "literal", "escaped"),
    [
        ("id\ttext\r\n1\t\\N\r\n", "\\N", None),
        ("id\ttext\r\n1\ta\\nb\r\n", "a\\nb", "a\nb"),
        ("id,text\n1,a\\nb\n", "a\\nb", "a\nb"),
        ("id;text\n1;C:\\\\x\n", "C:\\\\x", "C:\\x"),
        ('id,text\n1,"a,\\\\b"\n', "a,\\\\b", "a,\\b"),
    ],
)
def test_backslashes_that_may_be_escapes_are_noted(read, content, literal, escaped):
    values, notes = read("text", content)
    assert values == [literal]
    assert "--backslashes escapes" in notes
    assert read("text", content, backslashes="literal") == ([literal], "")
    assert read("text", content, backslashes="escapes")[0] == [escaped]


def test_naming_the_null_does_not_hide_other_escapes(read):
    assert "--backslashes" in read("text", "id\ttext\n1\t\\N\n2\ta\\nb\n", nulls=("\\N",))[1]


@pytest.mark.parametrize("row", ["1,C:\\Users\\new,", '1,,"{""a"":""\\n""}"'])
def test_backslashes_that_no_database_wrote_get_no_note(read, row):
    assert not read("text", f"id,text,data\n{row}\n")[1]


@pytest.mark.parametrize("value", ['"a\nb"', '"a" b', '"a'])
def test_a_databases_value_that_starts_with_a_quote_is_refused(read, value):
    content = "id\ttext\n1\t" + value.replace("\n", "\\n") + "\n"
    with pytest.raises(BadRow, match="--backslashes escapes"):
        read("text", content)
    assert read("text", content, backslashes="escapes")[0] == [value]


@pytest.mark.parametrize(
    ("content", "mark"),
    [('id,real\n1,1.250\n2,"0,5"\n', ","), ("id;real\n1;1,250\n2;0.5\n", ".")],
)
def test_a_value_does_not_become_thousands_against_the_delimiter(read, content, mark):
    with pytest.raises(BadRow, match=r"line 2: .*may be.*--decimal-mark"):
        read("real", content)
    assert read("real", content, decimal_mark=mark) == ([1250, 0.5], "")


@pytest.mark.parametrize(
    ("field", "content", "first", "option"),
    [
        ("real", "id\treal\n1\t1.250\n2\t0,5\n", 1250, "--decimal-mark ,"),
        ("real", "id;real\n1;1.250\n2;0.5\n", 1.25, "--decimal-mark ."),
        ("real", 'id,real\n1,1.250\n2,"1,250"\n3,0.5\n', 1.25, "--decimal-mark ."),
        ("day", "id,day\n1,3/4/2031\n2,3/30/2031\n", date(2031, 3, 4), "--date-format %m/%d/%Y"),
    ],
)
def test_what_other_values_settled_is_noted(read, field, content, first, option):
    values, notes = read(field, content)
    assert values[0] == first
    assert option in notes


def test_plain_decimals_get_no_note(read):
    assert read("real", "id,real\n1,1.250\n2,0.5\n") == ([1.25, 0.5], "")


def test_rejects_come_with_the_options_that_read_them_as_before(cli):
    rows = "1\t1.250\t03.04.2031\tN A\tbad\n2\t0,5\t30.11.2031\ta\t1\n"
    Path("a.tsv").write_text(f"id\treal\tday\ttext\tflag\n{rows}")
    told = cli("import samples a.tsv --rejects bad.tsv --null 'N A'").stderr
    (options,) = re.findall("rejects .* pass `(.*)`", told)
    Path("bad.tsv").write_text(Path("bad.tsv").read_text().replace("bad", "1"))
    cli(["import", "samples", "bad.tsv", *shlex.split(options)])
    row = json.loads(cli("export samples --where id=1").stdout)
    assert (row["real"], row["day"], row["text"]) == (1250, "2031-04-03", None)


def test_rejects_get_no_option_that_would_misread_another_column(local, saved):
    file = saved("id\tprice\treal\tflag\n1\t1.250\t1.250\tbad\n2\t0,5\t7\t1\n")
    notes = transfer.import_files(local, Sample, file, rejects=io.BytesIO()).notes
    (note,) = (note for note in notes if "rejects" in note)
    assert "no option" in note
    assert "--decimal-mark" not in note


def test_removing_another_programs_apostrophe_is_noted_and_can_be_turned_off(read, cli):
    content = "id,text\n1,'-5\n2,'\n3,\n4,\"\"\n"
    values, notes = read("text", content)
    assert values == ["-5", "", None, ""]
    assert "--apostrophes literal" in notes
    assert read("text", content, apostrophes="literal") == (["'-5", "'", None, ""], "")
    assert read("text", content, apostrophes="marks") == (values, "")
    assert read("text", content.replace("\n", "\r\n")) == (values, "")
    assert read("text", "id,text\n1,'tis\n") == (["'tis"], "")
    cli("import samples - --apostrophes literal", input=content)
    assert "'-5" in cli("export samples").stdout


def test_bytes_that_are_both_hex_and_base64_are_refused(read, cli):
    content = "id,blob\n1,0x616263\n"
    with pytest.raises(BadRow, match="--binary"):
        read("blob", content)
    assert read("blob", content, binary="base64") == ([b"\xd3\x1e\xb5\xebn\xb7"], "")
    assert read("blob", "id,blob\n1,0x6162\n") == ([b"ab"], "")
    cli("import samples - --binary hex", input=content)
    assert "YWJj" in cli("export samples").stdout


@pytest.mark.parametrize(
    "content", ["id,blob\r\n1,0x616263\r\n", '{"id":1,"blob":"0x616263"}', "id,blob\n1,61626364\n"]
)
def test_base64_that_may_be_hex_is_noted(read, content):
    (value,), notes = read("blob", content)
    assert len(value) == 6
    assert "--binary hex" in notes
    assert read("blob", content, binary="hex")[0][0].startswith(b"abc")


@pytest.mark.parametrize("null", ["\\N", "NULL", "-"])
@pytest.mark.parametrize("last", ["a", '"a\nb"'])
def test_a_quoted_null_is_text_where_text_fits(read, null, last):
    content = f'id,real,text\n1,{null},{null}\n2,"{null}","{null}"\n3,,{last}\n'
    values, _ = read("text", content, nulls=(null,))
    assert values[:2] == [None, null]
    assert type(values[1]) is str
    assert read("real", content, nulls=(null,))[0] == [None] * 3


def test_a_null_that_is_marked_escaped_or_a_json_string_is_text(read):
    assert read("text", "id,text\n1,'-\n", nulls=("-",))[0] == ["-"]
    dump = 'id,text\n1,\\\\N\n2,"NULL"\n3,NULL\n'
    values, _ = read("text", dump, nulls=("\\N", "NULL"), backslashes="escapes")
    assert values == ["\\N", "NULL", None]
    lines = '{"id":1,"text":"NaN","real":"NaN"}\n{"id":2,"text":NaN}'
    assert read("text", lines, nulls=("NaN",))[0] == ["NaN", None]


def test_a_frames_truth_values_may_be_floats(read):
    assert read("flag", "id,flag\n1,1.0\n2,0.0\n3,\n")[0] == [True, False, None]
    assert read("flag", '{"id":1,"flag":1.0}\n{"id":2,"flag":0.0}')[0] == [True, False]
    with pytest.raises(BadRow, match="neither"):
        read("flag", "id,flag\n1,0.5\n")


@pytest.mark.parametrize(
    ("orient", "content"),
    [
        ("split", '{"columns":["id"],"index":[0],"data":[[1]]}'),
        ("table", '{"schema":{"fields":[]},"data":[{"id":1}]}'),
        ("index", '{"0":{"id":1},"1":{"id":2}}'),
    ],
)
def test_a_frames_other_layouts_are_refused_by_name(read, orient, content):
    with pytest.raises(BadRow, match=f'orient="{orient}".*orient="records"'):
        read("id", content)


def test_quotes_that_may_be_a_dumped_values_own_are_noted(read):
    values, notes = read("text", 'id,text\n1,"a"\n', backslashes="escapes")
    assert values == ["a"]
    assert "with tabs" in notes
