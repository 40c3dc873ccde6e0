"""A column's other values settle what one of them means, wherever in the file they are."""

import io
from datetime import date

import pytest

from keelstore import transfer
from keelstore.transfer import TransferError
from transfer.shop import Order


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def column(store, field, cells, delimiter=";", **options):
    rows = "".join(f'Al{delimiter}"{cell}"\n' for cell in cells)
    file = Pipe(f"customer{delimiter}{field}\n{rows}".encode())
    transfer.import_files(store, Order, file, **options)
    return [getattr(order, field) for order in store.repo(Order).where().all()]


@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 1), (2_100, 1_100)])
@pytest.mark.parametrize(
    ("field", "doubtful", "telling", "delimiter", "value"),
    [
        ("due", "03.04.2031", "30.11.2031", ";", date(2031, 4, 3)),
        ("due", "3/4/2031", "11/30/2031 00:00", ",", date(2031, 3, 4)),
        ("weight", "12.125", "0.25", ";", 12.125),
        ("weight", "12.125", "0,25", ";", 12125),
        ("weight", "12,125", "0,25", ";", 12.125),
        ("weight", "1.234", "2.345,5", "\t", 1234),
        ("weight", "1,234", "2.5", ",", 1234),
        ("price", "1.200", "1.000.000", ";", 1200),
        ("items", "1,234", "1,234,567", ",", 1234),
    ],
)
def test_one_value_settles_the_others(
    local, field, doubtful, telling, delimiter, value, before, after
):
    values = column(local, field, [doubtful] * before + [telling] + [doubtful] * after, delimiter)
    del values[before]
    assert values == [value] * (before + after)


@pytest.mark.parametrize(
    ("field", "cells", "option"),
    [
        ("due", ["03.04.2031", "04.04.2031", "2031-11-30", "31.11.2031"], "--date-format"),
        ("due", ["03/04/2031", "30.11.2031"], "--date-format"),
        ("due", ["03/04/2031", "30/11/2031", "11/30/2031"], "--date-format"),
        ("due", ["03/04/2031", *["30/11/2031"] * 1_500, "11/30/2031"], "--date-format"),
        ("weight", ["1.234", "12", "n.a."], "--decimal-mark"),
        ("weight", ["1.234", "0.5", "0,5"], "--decimal-mark"),
        ("weight", [*["0.5"] * 1_500, "1.234", *["7"] * 1_500, "0,5"], "--decimal-mark"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_values_that_tell_nothing_or_disagree_settle_nothing(local, field, cells, option):
    with pytest.raises(TransferError, match=option):
        column(local, field, cells)
    assert not local.repo(Order).where().exists()


def test_objects_that_were_held_back_keep_their_defaults_and_lines(local, saved):
    lines = ['{"customer":"Al","due":"03.04.2031"}', "oops", '{"customer":"Bo","items":2}']
    file = saved("\n".join([*lines * 400, '{"customer":"Cy","due":"30.11.2031"}']))
    heard = []
    assert transfer.import_files(local, Order, file, refused=heard.append).new == 801
    assert [row.place for row in heard] == list(range(2, 1_200, 3))
    assert local.repo(Order).get(1) == Order(id=1, customer="Al", due=date(2031, 4, 3))
