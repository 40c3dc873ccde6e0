"""A generated key that was committed is never given again, whatever becomes of its table.

These are the promises of `CountsKeys`, which is optional. Without it, the same steps must work,
and a copy must say what it could not carry.
"""

import keelstore
from keelstore import AUTO, ConvertField, RenameTable, Store, Table, UsageError, transfer
from keelstore_conformance.lab import Lab, Mismatch, expect, table_of

_TICKETS = table_of("tickets", size=(int, 0), id=(int, AUTO))
_Ticket = _TICKETS.entity


def _use_keys(store: Store, kept: int = 1) -> int:
    """Adds rows, deletes all but the first `kept`, and returns the highest key."""
    repo = store.repo(_Ticket)
    keys: list[int] = [repo.add(_Ticket()).id for _ in range(4)]
    for key in keys[kept:]:
        repo.delete(key)
    return keys[-1]


def _counts_keys(lab: Lab) -> bool:
    try:
        lab.store.last_key(lab.store.config.prefix + lab.store.schemas[0].tables[0].name)
    except UsageError:
        return False
    return True


def _expect_above(lab: Lab, last: int, store: Store) -> None:
    entity = store.schemas[0].tables[0].entity
    if (key := store.repo(entity).add(entity()).id) <= last and _counts_keys(lab):
        raise Mismatch(f"a key above {last}", str(key))


def deleted_keys_stay_used_after_reopening(lab: Lab) -> None:
    store = lab.open(_TICKETS)
    last = _use_keys(store, kept=0)
    reopened = lab.connect() if store.shared else store
    _expect_above(lab, last, reopened.with_schemas(*store.schemas))


def deleted_keys_stay_used_after_compacting(lab: Lab) -> None:
    store = lab.open(_TICKETS)
    for kept in (0, 1):
        last = _use_keys(store, kept)
        store.compact()
        _expect_above(lab, last, store)


def _rebuild(lab: Lab, kept: int) -> None:
    last = _use_keys(lab.open(_TICKETS), kept)
    table = table_of("tickets", size=(str, ""), id=(int, AUTO))
    _expect_above(lab, last, lab.upgrade(table, steps=[ConvertField("tickets", "size", str)]))


def deleted_keys_stay_used_after_a_table_is_rebuilt(lab: Lab) -> None:
    _rebuild(lab, kept=1)


def deleted_keys_stay_used_after_an_empty_table_is_rebuilt(lab: Lab) -> None:
    _rebuild(lab, kept=0)


def deleted_keys_stay_used_after_a_table_is_renamed(lab: Lab) -> None:
    last, stubs = _use_keys(lab.open(_TICKETS)), Table(_Ticket, "stubs", key="id")
    _expect_above(lab, last, lab.upgrade(stubs, steps=[RenameTable("tickets", "stubs")]))


def _elsewhere(lab: Lab) -> Store:
    return lab.enter_context(keelstore.open("memory://", schemas=lab.store.schemas))


def _copy(lab: Lab, source: Store, target: Store, last: int) -> None:
    notes = transfer.copy(source, target, leave_behind=True).notes
    expect(any("may be given out again" in note for note in notes), not _counts_keys(lab))
    _expect_above(lab, last, target)


def a_copy_from_the_backend_takes_the_used_keys_along(lab: Lab) -> None:
    store = lab.open(_TICKETS)
    for kept in (0, 1):
        _copy(lab, store, _elsewhere(lab), _use_keys(store, kept))


def a_copy_to_the_backend_brings_the_used_keys_along(lab: Lab) -> None:
    store, source = lab.open(_TICKETS), _elsewhere(lab)
    _copy(lab, source, store, _use_keys(source))


def a_copy_of_an_empty_table_brings_the_used_keys_along(lab: Lab) -> None:
    store, source = lab.open(_TICKETS), _elsewhere(lab)
    _copy(lab, source, store, _use_keys(source, kept=0))


def a_copy_onto_the_same_rows_brings_the_used_keys_along(lab: Lab) -> None:
    store, source = lab.open(_TICKETS), _elsewhere(lab)
    last = _use_keys(source)
    store.repo(_Ticket).add_many(source.repo(_Ticket).where().all())
    _copy(lab, source, store, last)
