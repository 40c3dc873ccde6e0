"""Opening creates what is missing, and never alters or takes over what is there."""

from keelstore import Index, SchemaError, SchemaVersionMismatch, Store
from keelstore_conformance.lab import Lab, expect, ids, refused, schema_of
from keelstore_conformance.tables import ORDERED, Counter, Item, Point, Run, Sample, Step, varied


def data_outlives_its_store_exactly_if_the_backend_says_it_is_durable(lab: Lab) -> None:
    schemas = lab.open(Counter).schemas
    with lab.connect().with_schemas(*schemas) as store:
        store.repo(Counter).add(Counter("a"))
    found = lab.connect().with_schemas(*schemas).repo(Counter).get("a")
    expect(found, Counter("a") if store.durable else None)


def opening_again_finds_the_same_rows(lab: Lab) -> None:
    written = [Sample(1, point=Point(1), **{name: values[-1] for name, values in ORDERED.items()})]
    lab.holding(*written)
    expect(lab.reopen(*lab.store.schemas).repo(Sample).where().all(), written)


def an_earlier_version_is_refused_unless_it_may_be_upgraded(lab: Lab) -> None:
    lab.open()
    lab.reopen(schema_of(Counter, name="versioned", version=2))
    with refused(SchemaVersionMismatch, "`keelstore migrate`", found=2, expected=3):
        lab.reopen(schema_of(Counter, name="versioned", version=3), migrate=False)


def a_changed_shape_under_the_same_version_is_refused(lab: Lab) -> None:
    lab.open(Counter)
    for tables in ([varied(Counter, indexes=[Index("n")])], [Counter, Item], []):
        with refused(SchemaError):
            lab.upgrade(*tables, version=1)


def a_table_that_another_schema_made_is_never_taken_over(lab: Lab) -> None:
    repo = lab.holding(Counter("a"))
    with refused(SchemaError):
        lab.reopen(schema_of(Item, Counter, name="rival"))
    lab.reopen(schema_of(Item, name="third"))
    expect(repo.where().all(), [Counter("a")])


def a_prefix_keeps_two_copies_of_a_schema_apart(lab: Lab) -> None:
    first = lab.repo(varied(Counter, indexes=[Index("n", name="by_n")]), Counter("a"))
    second = lab.reopen(lab.store.schemas[0].with_prefix("second_")).repo(Counter)
    second.add(Counter("b"))
    expect((ids(first.where()), ids(second.where())), (["a"], ["b"]))


def a_dropped_schema_starts_afresh(lab: Lab) -> None:
    store = lab.open(Run, Step)
    store.repo(Step).add(Step(store.repo(Run).add(Run("a")).id, 1))
    store.drop_schemas()
    expect(lab.reopen(schema_of(Run, version=7)).repo(Run).where().all(), [])


def a_schema_that_another_refers_to_is_not_dropped(lab: Lab) -> None:
    first = lab.open(Run)
    both = lab.reopen(*first.schemas, schema_of(Step, name="more"))
    both.repo(Step).add(Step(both.repo(Run).add(Run("a")).id, 1))
    with refused(SchemaError):
        first.drop_schemas()
    expect(lab.reopen(*both.schemas).repo(Step).where().count(), 1)


_RACED = schema_of(Run, Step, Item)


def _create_and_write(store: Store, number: int) -> None:
    store.with_schemas(_RACED).repo(Run).add(Run(str(number)))


def eight_processes_create_one_schema_at_once(lab: Lab) -> None:
    lab.open().drop_schemas()
    lab.in_processes(8, _create_and_write)
    expect(lab.reopen(_RACED).repo(Run).where().count(), 8)
