"""What an import writes, skips and refuses."""

import attrs
import pytest

from keelstore import Schema, Table, transfer
from keelstore.transfer import BadRow, Imported, TransferError, import_files
from keelstore_conformance.tables import RUNS, STEPS, Run, Sample, Step
from transfer.shop import Node, Order, Parcel


def test_stored_keys_are_skipped_or_overwritten_in_the_columns_given(store, saved):
    orders = store.repo(Order)
    orders.add(Order(id=1, customer="Al", items=7))
    file = saved("id,customer\n1,Ann\n2,Bo\n2,Bob\n")
    assert import_files(store, "orders", file) == Imported(new=1, duplicate=2)
    assert [order.customer for order in orders.where().all()] == ["Al", "Bo"]
    orders.delete(2)
    assert import_files(store, "orders", file, upsert=True) == Imported(new=1, duplicate=2)
    assert orders.where().all() == [
        Order(id=1, customer="Ann", items=7),
        Order(id=2, customer="Bob"),
    ]


def test_skipped_rows_with_other_values_are_counted(url, fresh, saved):
    store = fresh(url, Schema("s", version=1, tables=[RUNS, STEPS]))
    store.repo(Run).add(Run("a", id=1))
    store.repo(Step).add_many(Step(1, n, "same") for n in range(2_500))
    rows = "".join(f"1,{n},{'same' if n % 1_000 else 'other'}\n" for n in range(2_600))
    done = import_files(store, Step, saved(f"run_id,number,note\n{rows}"))
    assert (done.new, done.duplicate, done.differing) == (100, 2_500, 3)
    assert import_files(store, Step, saved("run_id,number\n1,0\n")).differing == 0


def test_an_object_overwrites_only_the_fields_that_it_has(local, saved):
    local.repo(Order).add_many(Order(id=n, customer="Al", items=7, weight=1.0) for n in (1, 2))
    file = saved('{"id":1,"customer":"Al","items":2}\n{"id":2,"customer":"Al","weight":null}')
    import_files(local, Order, file, upsert=True)
    assert [(o.items, o.weight) for o in local.repo(Order).where().all()] == [(2, 1.0), (7, None)]


def test_rows_without_keys_match_on_a_unique_field(local, saved):
    local.repo(Order).add(Order(id=1, customer="Al"))
    file = saved("order_id,code,class\n1,A,x\n1,B,y\n1,A,z\n")
    assert import_files(local, Parcel, file) == Imported(new=2, duplicate=1)
    file = saved("id,order_id,code,class\n99,1,B,new\n")
    assert import_files(local, Parcel, file, upsert=True, on=["code"]) == Imported(duplicate=1)
    assert [parcel.class_ for parcel in local.repo(Parcel).where().all()] == ["x", "new"]


def test_a_row_is_not_skipped_because_an_earlier_one_was_given_its_key(local, saved):
    with pytest.raises(BadRow, match="line 3: Another row of `orders` has the same `id`"):
        import_files(local, Order, saved("id,customer\n,Al\n1,Bo\n"))


def test_a_bad_row_stops_the_import_and_nothing_is_written(store, saved):
    good = saved("id,customer\n100,Al\n", "good.csv")
    bad = saved(
        'id,customer\n1,"two\nlines"\n' + "".join(f"{n},Al\n" for n in range(2, 7)) + "7,Al,x"
    )
    with pytest.raises(BadRow, match=r"orders\.csv, line 9: This row has 3 cells"):
        import_files(store, Order, [good, bad])
    assert not store.repo(Order).where().exists()


def test_each_kind_of_bad_row_is_kept_for_a_second_try(store, saved, tmp_path):
    store.repo(Order).add(Order(id=1, customer="Al"))
    rows = ["1;1;A", "2;1;A", "3;2;C", "4;x;D", "5;1;" + "E" * 256, "6;1;F", "1;1;A"]
    file, rejects, heard = saved("\n".join(["id;order_id;code", *rows])), tmp_path / "bad", []
    done = import_files(store, Parcel, file, rejects=rejects, refused=heard.append)
    assert done == Imported(new=2, duplicate=1, refused=4)
    assert [(row.place, row.field) for row in heard] == [
        *((3, "code"), (4, "order_id"), (5, "order_id"), (6, "code"))
    ]
    assert rejects.read_text().splitlines() == ["id;order_id;code", *rows[1:5]]
    store.repo(Order).add(Order(id=2, customer="Bo"))
    assert import_files(store, Parcel, rejects, refused=heard.append) == Imported(new=1, refused=3)


def test_rejected_objects_are_kept_as_lines(local, saved, tmp_path):
    file = saved('[{"customer":"Al"},\n{"customer":"Bo",\n"items":-1}]', "orders.json")
    assert import_files(local, Order, file, rejects=tmp_path / "bad.json").refused == 1
    assert (tmp_path / "bad.json").read_text() == '{"customer":"Bo", "items":-1}\n'
    with pytest.raises(BadRow, match=r"line 1: .*`items_ge`"):
        import_files(local, Order, tmp_path / "bad.json")


def test_rejects_never_replace_an_input_or_mix_two_layouts(local, saved, tmp_path):
    files = [saved("customer,items\nAl,x"), saved("items,customer\nx,Al", "other.csv")]
    with pytest.raises(TransferError, match="overwrite"):
        import_files(local, Order, files, rejects=files[1])
    with pytest.raises(TransferError, match="by itself"):
        import_files(local, Order, files, rejects=tmp_path / "bad.csv")


def test_a_bad_row_in_a_later_batch_is_found_by_its_line(local, saved):
    file = saved("customer,items\n" + "Al,1\n" * 2_345 + "Bo,-1\n" + "Cy,1\n" * 9)
    with pytest.raises(BadRow, match="line 2347"):
        import_files(local, Order, file)
    assert not local.repo(Order).where().exists()


def test_a_row_whose_parent_never_comes_is_refused(local, saved):
    with pytest.raises(BadRow, match=r"line 2: .*does not exist"):
        import_files(local, Node, saved("id,parent\n1,9\n2,\n"))


def test_a_row_past_the_size_limit_is_refused_by_field(local, saved):
    with pytest.raises(BadRow, match="7,000,000") as caught:
        import_files(local, Sample, saved("id,text\n1," + "x" * 7_000_001))
    assert (caught.value.place, caught.value.field) == (2, "text")


def test_an_unknown_table_names_the_nearest(local):
    with pytest.raises(TransferError, match="Did you mean `orders`"):
        transfer.select(local, "order")


@attrs.frozen
class Even:
    id: int = attrs.field(validator=attrs.validators.in_(range(0, 9, 2)))


def test_an_entitys_own_validators_refuse_rows(fresh, saved):
    store = fresh("memory://", Schema("s", version=1, tables=[Table(Even, "evens", key="id")]))
    heard = []
    assert import_files(store, Even, saved("id\n2\n3\n4"), refused=heard.append).new == 2
    assert [(row.place, "`Even` refuses" in row.cause) for row in heard] == [(3, True)]
