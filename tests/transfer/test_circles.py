"""Rows that refer to each other go in together, or not at all."""

from typing import Annotated

import attrs
import pytest
from annotated_types import Ge

from keelstore import AUTO, Index, Ref, Schema, Table, transfer
from keelstore.transfer import BadRow, Imported, import_files
from transfer.shop import Node


@attrs.frozen
class Player:
    name: str
    partner: str | None
    age: Annotated[int, Ge(0)] = 0
    id: int = AUTO


PLAYERS = Table(
    Player,
    "players",
    key="id",
    indexes=[Index("name", unique=True)],
    refs=[Ref("partner", Player, to="name")],
)
club = Schema("club", version=1, tables=[PLAYERS])


def partners(store):
    return {player.name: player.partner for player in store.repo(Player).where().all()}


def test_circles_without_keys_are_imported_and_copied(url, fresh, saved):
    store, other = fresh(url, club), fresh("memory://", club)
    assert import_files(store, Player, saved("name,partner\nc,a\na,b\nb,a\n")) == Imported(new=3)
    transfer.copy(store, other, leave_behind=True)
    assert partners(store) == partners(other) == {"a": "b", "b": "a", "c": "a"}


def test_a_bad_row_takes_its_circle_with_it_and_no_other(url, fresh, saved):
    store, heard = fresh(url, club), []
    file = saved("name,partner,age\na,b,1\nb,a,-1\nc,d,1\nd,c,1\ne,a,1\nf,g,1\ng,x,1\n")
    assert import_files(store, Player, file, refused=heard.append) == Imported(new=2, refused=5)
    assert [(row.place, "age" in row.cause) for row in heard] == [
        *((2, False), (3, True), (6, False), (7, False), (8, False))
    ]
    assert partners(store) == {"c": "d", "d": "c"}


def test_a_broken_circle_is_blamed_on_its_bad_row(url, fresh, saved):
    with pytest.raises(BadRow, match=r"line 3.*age"):
        import_files(fresh(url, club), Player, saved("name,partner,age\na,b,1\nb,a,-1\n"))


def test_a_circle_with_a_missing_parent_stops_the_import(store, saved):
    with pytest.raises(BadRow, match="does not exist"):
        import_files(store, Node, saved("id,parent,twin\n1,,2\n2,9,1\n"))
    assert not store.repo(Node).where().exists()


@pytest.mark.parametrize(("upsert", "twins"), [(False, [None, 3, 2]), (True, [2, 3, 1])])
def test_a_stored_row_is_relinked_only_by_an_upsert(store, saved, upsert, twins):
    store.repo(Node).add(Node(1))
    file = saved("id,parent,twin\n1,,2\n2,,3\n3,2,2\n3,2,1\n")
    done = import_files(store, Node, file, upsert=upsert)
    assert done == Imported(new=2, duplicate=2)
    assert [node.twin for node in store.repo(Node).where().all()] == twins


def test_a_circle_may_span_many_batches(local, saved):
    ring = [Node(n, (n + 1) % 2_500, (n - 1) % 2_500) for n in range(2_500)]
    rows = "".join(f"{node.id},{node.parent},{node.twin}\n" for node in ring)
    import_files(local, Node, saved(f"id,parent,twin\n{rows}"))
    assert local.repo(Node).where().all() == ring
