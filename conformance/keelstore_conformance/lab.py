"""What a check works with: its own tables in the database under test, and ways to judge."""

import multiprocessing
import reprlib
import secrets
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any, Self, TypeVar

import attrs

import keelstore
from keelstore import Condition, Config, Query, Repository, Schema, Store, Table
from keelstore_conformance.tables import declared

R = TypeVar("R")

#: The fewest random calls that a run makes.
CALLS = 1_500
#: How long a check waits for another thread or process before it gives up.
PATIENCE = 120.0
_short = reprlib.Repr()
_short.maxlist = _short.maxtuple = _short.maxdict = 30
_short.maxstring = _short.maxother = 400


class Mismatch(AssertionError):
    """A backend did not do what the rule says."""

    def __init__(self, expected: str, got: str) -> None:
        super().__init__(expected, got)

    def __str__(self) -> str:
        return "expected {}, got {}".format(*self.args)


def expect(got: object, expected: object) -> None:
    """Comparing reprs too tells 1 from 1.0 and True, and notices zones and the order of keys."""
    if got == expected and repr(got) == repr(expected):
        return
    if isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected) > 5:
        for position, (item, wanted) in enumerate(zip(got, expected, strict=True)):
            if repr(item) != repr(wanted):
                raise Mismatch(f"{_short.repr(wanted)} at position {position}", _short.repr(item))
    raise Mismatch(_short.repr(expected), _short.repr(got))


@contextmanager
def refused(error: type[BaseException], words: str = "", **fields: object) -> Iterator[None]:
    """The block must raise exactly this class of error, with these words and these fields."""
    wanted = f"{error.__name__} {fields or words}".strip()
    try:
        yield
    except BaseException as raised:
        is_alike = type(raised) is error and words in str(raised)
        if is_alike and all(getattr(raised, k) == v for k, v in fields.items()):
            return
        if isinstance(raised, Mismatch) or not isinstance(raised, Exception):
            raise
        got = f"{type(raised).__name__} {vars(raised) or ''}: {raised}"
        raise Mismatch(wanted, got) from raised
    raise Mismatch(wanted, "no error")


def ids(query: Query[Any]) -> list[Any]:
    return [entity.id for entity in query.all()]


def matches(repo: Repository[Any], condition: Condition, expected: list[int]) -> None:
    """A condition matches exactly these ids, and its negation exactly the others."""
    expect(ids(repo.where(condition)), expected)
    expect(ids(repo.where(~condition)), [n for n in ids(repo.where()) if n not in expected])


class Undo(Exception):
    """Raised in a block to roll it back."""


@contextmanager
def undone(store: Store) -> Iterator[Store]:
    """A block that ends in a rollback."""
    with suppress(Undo), store.transaction() as tx:
        yield tx
        raise Undo


def table_of(name: str, /, **fields: Any) -> Table:
    """A table whose key is `id`, an int unless given. A field is a type, or a type and default."""
    made = {}
    for each, given in (fields if "id" in fields else {"id": int, **fields}).items():
        hint, default = given if isinstance(given, tuple) else (given, attrs.NOTHING)
        made[each] = attrs.field(type=hint, default=default)
    return Table(attrs.make_class("Thing", made, slots=True, frozen=True), name, key="id")


def schema_of(
    *tables: Table | type, name: str = "lab", version: int = 1, steps: Sequence[Any] = ()
) -> Schema:
    """A version of a schema, by default the one that `Lab.open` makes, and the steps to it."""
    upgrades = {version: steps} if version > 1 else {}
    return Schema(name, version=version, tables=[*map(declared, tables)], upgrades=upgrades)


class Background(Future[R]):
    """A call in a thread of its own, which therefore joins no block."""

    def __init__(self, function: Callable[[], R]) -> None:
        super().__init__()
        threading.Thread(target=self._call, args=[function], daemon=True).start()

    def _call(self, function: Callable[[], R]) -> None:
        try:
            self.set_result(function())
        except BaseException as error:
            self.set_exception(error)

    def settle(self, seconds: float = 0.3) -> Self:
        """Give it time to finish, or to reach a lock. Which it does may differ between backends."""
        wait([self], seconds)
        return self

    def outcome(self) -> R:
        return self.result(PATIENCE)


@attrs.frozen
class Target:
    """The database under test."""

    config: Config
    plugins: Sequence[object] = ()
    #: How many random calls to compare with the reference, and their seed.
    calls: int = CALLS
    seed: int = 0
    #: How long `Report.run` waits for one check, in seconds.
    timeout: float = 180
    #: Filled with the names that could not be tried, because the database has such a table.
    taken: set[str] = attrs.Factory(set)
    #: Once this is set, no check opens another store.
    stopped: threading.Event = attrs.Factory(threading.Event)
    #: What a check has made and not yet removed, in words, and how to remove it.
    to_undo: dict[str, Callable[[], None]] = attrs.Factory(dict)


class Lab(ExitStack):
    """Works under a random table prefix, and removes what it made on leaving."""

    store: Store

    def __init__(self, target: Target) -> None:
        super().__init__()
        config = attrs.evolve(target.config, schemas=(), prefix=f"kc{secrets.token_hex(5)}_")
        self.target = attrs.evolve(target, config=config)
        self._made: list[Schema] = []
        self._background: list[Background[Any]] = []

    def connect(self, clock: Callable[[], datetime] | None = None, **settings: Any) -> Store:
        """Another store on the database, with no schemas."""
        if self.target.stopped.is_set():
            raise KeyboardInterrupt
        config, plugins = self.target.config, self.target.plugins
        return self.enter_context(keelstore.open(config, plugins=plugins, clock=clock, **settings))

    def open(self, *tables: Table | type, **settings: Any) -> Store:
        """Create tables, and make their store `self.store`."""
        store = self.store = self.connect(**settings)
        made = f"the tables whose names start with {store.config.prefix}"
        self.enter_context(self._owning(made, lambda: store.drop_schemas(*self._made)))
        self.callback(wait, self._background, PATIENCE)
        return self.reopen(schema_of(*tables))

    def reopen(self, *schemas: Schema, migrate: bool = False) -> Store:
        """Open schemas on the database that `open` began, as a later program would."""
        self._made += schemas
        self.store = self.store.with_schemas(*schemas, migrate=migrate)
        return self.store

    def upgrade(self, *tables: Table | type, steps: Sequence[Any] = (), version: int = 2) -> Store:
        return self.reopen(schema_of(*tables, version=version, steps=steps), migrate=True)

    def repos(self, *tables: Table | type, **settings: Any) -> list[Repository[Any]]:
        store = self.open(*tables, **settings)
        return [store.repo(declared(table).entity) for table in tables]

    def repo(self, table: Table | type, *entities: object, **settings: Any) -> Repository[Any]:
        """Create one table, holding some entities."""
        (repo,) = self.repos(table, **settings)
        repo.add_many(entities)
        return repo

    def holding(self, *entities: object, **settings: Any) -> Repository[Any]:
        """The same, with the shared table that the entities belong in."""
        return self.repo(type(entities[0]), *entities, **settings)

    @contextmanager
    def unprefixed(self, *tables: Table) -> Iterator[Store | None]:
        """Create tables under their bare names, for the length of a block.

        Yields None if a name is someone else's. Only the schema's name is random.
        """
        schema = Schema(f"{self.target.config.prefix}bare", version=1, tables=tables)
        names = {table.name for table in tables}
        names.update(index.name for table in tables for index in table.indexes if index.name)
        with self.connect(prefix="") as store:
            live = store.live_tables()
            if taken := names & set(live).union(*(table.indexes for table in live.values())):
                self.target.taken.update(taken)
                yield None
                return
            made = f"the schema {schema.name} ({', '.join(table.name for table in tables)})"
            with self._owning(made, partial(store.drop_schemas, schema)):
                yield store.with_schemas(schema)

    @contextmanager
    def _owning(self, what: str, remove: Callable[[], None]) -> Iterator[None]:
        """Remove something on leaving. If the check hangs instead, the target knows how."""

        def undo() -> None:
            remove()
            self.target.to_undo.pop(what, None)

        self.target.to_undo[what] = undo
        try:
            yield
        finally:
            undo()

    def start(self, function: Callable[[], R]) -> Background[R]:
        self._background.append(call := Background(function))
        return call

    def in_threads(self, count: int, function: Callable[[int], R]) -> list[R]:
        """Release threads together, each with its number."""
        barrier = threading.Barrier(count)

        def worker(number: int) -> R:
            barrier.wait(PATIENCE)
            return function(number)

        return [call.outcome() for call in [self.start(partial(worker, n)) for n in range(count)]]

    def in_processes(self, count: int, function: Callable[[Store, int], R]) -> list[R]:
        """The same, each with its own store. If the backend is not shared, threads stand in."""
        if not self.store.shared:
            return self.in_threads(count, partial(function, self.store))
        context = multiprocessing.get_context("spawn")
        pool = context.Pool(count, _keep_barrier, [context.Barrier(count)])
        with self._owning("worker processes", pool.terminate):
            calls = [(self.target.config, self.target.plugins, function, n) for n in range(count)]
            return pool.starmap_async(_in_process, calls, chunksize=1).get(PATIENCE)


_barrier: threading.Barrier


def _keep_barrier(barrier: threading.Barrier) -> None:
    global _barrier
    _barrier = barrier
    # Ctrl-C is for the parent, which then ends its workers and cleans up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _in_process(
    config: Config, plugins: Sequence[object], function: Callable[[Store, int], R], number: int
) -> R:
    with keelstore.open(config, plugins=plugins) as store:
        _barrier.wait(PATIENCE)
        return function(store, number)
