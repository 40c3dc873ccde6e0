"""Files as pandas, Postgres and MySQL write them."""

from datetime import UTC, date, datetime

import pytest

from keelstore import transfer
from keelstore.transfer import BadRow, TransferError
from keelstore_conformance.tables import Sample
from transfer.shop import Order, shop

NOON = datetime(2031, 3, 4, 12, tzinfo=UTC)
FRAME = [
    Order(id=1, customer="A/l", items=2, paid=True, due=date(2031, 3, 4), placed_at=NOON),
    Order(id=2, customer="Bo", weight=1.234, details={"a": None}),
]
TO_CSV = """,customer,items,weight,paid,due,placed_at,details
0,A/l,2.0,,True,2031-03-04,2031-03-04 12:00:00+00:00,
1,Bo,,1.234,False,,,{'a': None}
"""
TO_JSON = (
    r'{"customer":{"0":"A\/l","1":"Bo"},"items":{"0":2.0,"1":null},"weight":{"0":null,"1":1.234},'
    '"paid":{"0":true,"1":false},"due":{"0":1930348800000,"1":null},'
    '"placed_at":{"0":1930392000000,"1":null},"details":{"0":null,"1":{"a":null}}}'
)


@pytest.fixture
def samples_in(local, saved):
    def read(content, **reading):
        transfer.import_files(local, Sample, saved(content), transfer.Reading(**reading))
        return local.repo(Sample).where().all()

    return read


def test_a_frames_default_csv_is_read(orders_in):
    assert orders_in(TO_CSV) == FRAME


def test_a_frames_default_json_is_read_once_its_times_have_a_unit(orders_in):
    with pytest.raises(BadRow, match=r"row 0: `due`.*--epoch"):
        orders_in(TO_JSON, "orders.json")
    assert orders_in(TO_JSON, "orders.json", epoch="ms") == FRAME


@pytest.mark.parametrize(
    "content", [",id,customer\n7,1,Al\n", '{"id":{"7":1},"customer":{"7":"Al"}}']
)
def test_the_row_numbers_of_a_filtered_frame_are_left_out(orders_in, content):
    assert orders_in(content) == [Order(id=1, customer="Al")]


@pytest.mark.parametrize("content", [",customer\n7,Al\n", '{"customer":{"7":"Al"}}'])
def test_row_labels_that_may_be_keys_are_not_dropped_unasked(orders_in, content):
    with pytest.raises(TransferError, match="--ignore-unknown"):
        orders_in(content)
    assert orders_in(content, ignore_unknown=True)[0].customer == "Al"


@pytest.mark.parametrize("cell", ["YWJj", r"\x616263", r"b'a\x62c'"])
def test_bytes_are_read_in_each_programs_spelling(samples_in, cell):
    assert samples_in(f"id,blob\n1,{cell}\n")[0].blob == b"abc"


@pytest.mark.parametrize(
    "row", ["1\t\\N", "1\ta\\nb", "1\ta\\\\b", "1\ta\\\nb", "1\ta\\\tb", "1,\\N", "1|a\\tb"]
)
def test_a_databases_escapes_are_never_stored_unasked(local, saved, row):
    file = saved(f"id{row[1]}text\n{row}\n")
    with pytest.raises(BadRow, match=r"line 2: .*Postgres or MySQL.*--backslashes escapes"):
        transfer.import_files(local, Sample, file, refused=print)


@pytest.mark.parametrize(
    ("row", "reading", "text"),
    [
        ("1\tC:\\Users\\new", {}, "C:\\Users\\new"),
        ("1,a\\nb", {}, "a\\nb"),
        ('1\t"\\N"', {}, "\\N"),
        ("1\t\\N", {"backslashes": "literal"}, "\\N"),
        ("1,\\N", {"nulls": ("\\N",)}, None),
        # As MySQL writes them.
        ("1\ta\\\nb\\\tc\r\\\\\r", {"backslashes": "escapes"}, "a\nb\tc\r\\\r"),
        ('"1","a,\\"b\\""', {"backslashes": "escapes"}, 'a,"b"'),
    ],
)
def test_backslashes_mean_what_the_file_or_an_option_says(samples_in, row, reading, text):
    delimiter = "\t" if "\t" in row else ","
    assert samples_in(f"id{delimiter}text\n{row}\n", **reading)[0].text == text


@pytest.mark.backends("postgres")
@pytest.mark.parametrize(("format_", "backslashes"), [("text", "escapes"), ("csv", "literal")])
def test_what_postgres_writes_is_read(url, fresh, samples_in, format_, backslashes):
    store = fresh(url, shop)
    texts = [None, "", "\\N", "a\r\n\tb\\n\b\v\f", '"a"', '"', "\\.", "é\\"]
    rows = [Sample(n, text, flag=True, blob=text and text.encode()) for n, text in enumerate(texts)]
    rows[1] = Sample(1, "", blob=b"", data={"a": "\n\\"})
    store.repo(Sample).add_many(rows)
    table = f"{store.config.prefix}samples (id, text, flag, blob, data)"
    statement = f"COPY {table} TO STDOUT (FORMAT {format_}, HEADER)"
    with store.snapshot() as view, view.connection.cursor().copy(statement) as written:
        content = b"".join(written)
    assert samples_in(content, backslashes=backslashes) == rows


def test_a_row_of_nulls_is_a_row(orders_in):
    with pytest.raises(BadRow, match="line 2: `customer` is required"):
        orders_in("id\tcustomer\n\\N\t\\N\n\n", backslashes="escapes")


@pytest.mark.backends("mariadb")
@pytest.mark.parametrize(("delimiter", "quote"), [("\t", ""), (",", '"')])
def test_what_mysql_writes_is_read(own_server, backend, fresh, samples_in, delimiter, quote):
    store = fresh((server := own_server(backend)).url, shop)
    texts = [None, "", "\\N", "a\r\n\tb\\n\x1a\r", '"a"', '",', "é\\"]
    store.repo(Sample).add_many(rows := [Sample(n, text) for n, text in enumerate(texts)])
    file = server.folder / store.config.prefix
    server.admin(
        "SET sql_mode = ''",
        f"""SELECT id, text FROM keel.{store.config.prefix}samples INTO OUTFILE '{file}'
        CHARACTER SET utf8mb4 FIELDS TERMINATED BY '{delimiter}' ENCLOSED BY '{quote}'""",
    )
    content = f"id{delimiter}text\n".encode() + file.read_bytes()
    assert samples_in(content, backslashes="escapes") == rows
