"""Random schemas and calls, written as Python text so that a failure can be read and replayed."""

import random
import re
from collections.abc import Sequence
from typing import Any

import attrs

from keelstore_conformance.tables import FUNCTIONS, MAX_INT, ORDERED


@attrs.frozen(eq=False)
class Type:
    hint: str
    values: Sequence[str]
    #: Constants to calculate with.
    steps: Sequence[str] = ()
    #: Whether calculating may overflow. Engines then differ in which rows of a filter they try.
    wild: bool = False
    keyable: bool = True

    def is_of(self, *classes: type) -> bool:
        return any(re.search(rf"\b{cls.__name__}(,|$)", self.hint) for cls in classes)


def _texts(*values: object) -> list[str]:
    return [repr(value) for value in values]


_SMALL = Type("int", _texts(*range(-1, 6)), _texts(-1, 1, 2))
_WORD = Type("Annotated[str, MaxLen(3)]", _texts("", "a", "A", "a ", "á", "b", "'\\", "🚢"))
_UUID = Type("UUID", _texts(*ORDERED["uuid"]))
_TIME = Type("datetime.datetime", _texts(*ORDERED["time"]))
_TENTHS = [f"Decimal('{n}')" for n in (-99.9, 0, 0.1, 2.5, 99.9)]
_TYPES = [
    *(_SMALL, _SMALL, _WORD, _WORD, _UUID, _TIME),
    Type("int", _texts(0, 1, -2, MAX_INT, -MAX_INT, 2**62), _texts(1, 2, -1, MAX_INT), wild=True),
    Type("float", _texts(-1.5, 0.0, 0.25, 1.0, 3.0), _texts(0.5, -1.0, 2)),
    Type("float", _texts(*ORDERED["real"]), _texts(0.5, 1e308, -1.0), wild=True),
    Type("Annotated[Decimal, Digits(3, 1)]", _TENTHS, ["Decimal('0.1')"]),
    Type("str", [*_WORD.values, "'abcd'", "'x' * 640 + 'b'", "'x' * 640 + 'a'"], keyable=False),
    Type("bytes", _texts(*ORDERED["blob"])),
    Type("bool", ["False", "True"]),
    Type("datetime.date", _texts(*ORDERED["day"])),
    Type("Level", [f"Level.{level.name}" for level in ORDERED["level"]]),
]
_DOCUMENT = Type("Json", _texts({"b": 1, "a": [1.0, None]}, [], "'\\"), keyable=False)
_WRONG = _texts(None, "abcd", 2**63, 1.5, b"a")


@attrs.frozen
class Field:
    entity: str
    name: str
    type: Type
    optional: bool = False

    def __str__(self) -> str:
        return f"col({self.entity}.{self.name})"


@attrs.define
class Layout:
    entity: str
    key: list[Field]
    others: list[Field]
    uniques: list[list[Field]] = attrs.Factory(list)
    generated: bool = False
    refers_to_itself: bool = False

    @property
    def fields(self) -> list[Field]:
        return self.key + self.others

    @property
    def comparable(self) -> list[Field]:
        return [field for field in self.fields if field.type is not _DOCUMENT]


def _names(fields: Sequence[Field]) -> tuple[str, ...]:
    return tuple(field.name for field in fields)


class Writer(random.Random):
    """Writes random Python about some tables."""

    tables: list[Layout]
    #: Unset for a check or a claim, where a backend may refuse a function that it lacks.
    any_function = True

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def maybe(self, text: str, probability: float) -> str:
        return text if self.chance(probability) else ""

    def some(self, items: Sequence[Any], most: int, least: int = 1) -> list[Any]:
        return self.sample(items, min(len(items), self.randint(least, most)))

    # Schemas

    def schema(self) -> str:
        """Defines the entities and `tables`, and sets `self.tables`."""
        self.tables = []
        lines = [line for entity in "ABC" for line in self._table(entity)]
        return "\n".join(["tables = []", *lines])

    def _table(self, entity: str) -> list[str]:
        keys = self.choice([[_SMALL], [_SMALL], [_WORD], [_UUID], [_SMALL, _WORD], [_TIME, _SMALL]])
        types = [*self.choices(_TYPES, k=self.randint(2, 5)), *[_DOCUMENT] * self.chance(0.3)]
        table = Layout(
            entity,
            [Field(entity, f"k{n}", type_) for n, type_ in enumerate(keys)],
            [Field(entity, f"f{n}", type_, self.chance(0.5)) for n, type_ in enumerate(types)],
            generated=keys == [_SMALL] and self.chance(0.5),
        )
        self.tables.append(table)
        checkable = Layout(entity, [] if table.generated else table.key, [*table.others])
        self.any_function, count = False, self.choice([0, 0, 1, 2])
        checks = [f"c{n}={self.condition(checkable, 1, in_check=True)}" for n in range(count)]
        self.any_function = True
        refs = [self._ref(table, n) for n in range(self.choice([0, 1, 1, 2]))]
        keyable = [field for field in table.others if field.type.keyable]
        for _ in range(self.choice([0, 1, 1, 2]) if keyable else 0):
            if set(unique := self.some(keyable, 2)) not in map(set, table.uniques):
                table.uniques.append(unique)
        indexes = [f"Index(*{_names(unique)}, unique=True)" for unique in table.uniques]
        for n in range(self.randint(0, 2)):
            terms = [self.maybe("-", 0.4) + field.name for field in self.some(table.comparable, 3)]
            indexes.append(f"Index(*{terms}, name='{entity.lower()}_{n}')")
        times = [field.name for field in checkable.others if field.type is _TIME]
        touch = next((name for name in times if self.chance(0.5)), None)
        return [
            "@attrs.frozen",
            f"class {entity}:",
            *(f"    {f.name}: {f.type.hint}{' | None' * f.optional}" for f in table.others),
            *(f"    {f.name}: {f.type.hint}{' = AUTO' * table.generated}" for f in table.key),
            f"tables.append(Table({entity}, '{entity.lower()}', key={_names(table.key)}, "
            f"touch={touch!r},",
            f"    indexes=[{', '.join(indexes)}], refs=[{', '.join(refs)}],",
            f"    checks=dict({', '.join(checks)})))",
        ]

    def _ref(self, table: Layout, number: int) -> str:
        target = self.choice(self.tables)
        to = self.choice([target.key, target.key, *target.uniques])
        on_delete = self.choice(["restrict", "set_null", *["cascade"] * 2 * (target is not table)])
        optional = on_delete == "set_null" or target is table or self.chance(0.7)
        fields = [Field(table.entity, f"r{number}_{n}", f.type, optional) for n, f in enumerate(to)]
        table.others += fields
        table.refers_to_itself |= target is table
        return f"Ref({_names(fields)}, {target.entity}, to={_names(to)}, on_delete='{on_delete}')"

    # Expressions

    def value(self, field: Field) -> str:
        none = field.optional and self.chance(0.6 if field.name[0] == "r" else 0.25)
        return "None" if none else self.choice(field.type.values)

    def _like(self, table: Layout, field: Field) -> Field:
        return self.choice([other for other in table.fields if other.type is field.type])

    def expression(self, table: Layout, field: Field, may_overflow: bool = False) -> str:
        """Something of a field's type."""
        type_, other = field.type, self._like(table, field)
        options = [str(other), f"coalesce({other}, {self.choice(type_.values)})"]
        if self.chance(0.3):
            options = [f"when({self.comparison(table)}, {other}, {self.value(field)})"]
        elif type_.steps and (may_overflow or not type_.wild):
            step = self.choice([*type_.steps, str(self._like(table, field))])
            factor = "2" if "Decimal" in type_.hint or not type_.wild else step
            options += [f"({other} + {step})", f"({step} - {other})", f"({other} * {factor})"]
        options += [
            f"{source}.{method}()"
            for method, _, takes, gives in FUNCTIONS * self.any_function
            for source in (table.fields if gives else [other])
            if source.type.is_of(*takes) and type_.is_of(*[gives] if gives else takes)
        ]
        return self.choice(options)

    def comparison(self, table: Layout) -> str:
        field = self.choice(table.comparable)
        symbol = self.choice(["==", "==", "!=", "<", "<=", ">", ">="])
        other = self._like(table, field) if self.chance(0.2) else self.value(field)
        return f"({field} {symbol} {other})"

    def condition(self, table: Layout, depth: int = 2, in_check: bool = False) -> str:
        field, kind = self.choice(table.comparable), self.randrange(10)
        if depth and (kind < 3 or in_check):
            left, right = (self.condition(table, depth - 1, in_check) for _ in range(2))
            if in_check:
                return f"({left} | ~{right})"
            return f"{self.maybe('~', 0.3)}({left} {self.choice('&|')} {right})"
        if kind == 3:
            negation, count = self.maybe("~", 0.3), self.randint(0, 4)
            return f"{negation}{field}.in_([{', '.join(self.value(field) for _ in range(count))}])"
        if kind == 4 and "str" in field.type.hint:
            method = self.choice(["startswith", "contains"])
            return f"{field}.{method}({self.choice(field.type.values)})"
        if kind == 5:
            left = self.expression(table, field)
            return f"({left} {self.choice(['==', '!=', '<'])} {self.value(field)})"
        if kind == 6 and not in_check:
            alike = [(t, f) for t in self.tables for f in t.fields if f.type is field.type]
            other, selected = self.choice(alike)
            return f"{self.maybe('~', 0.3)}{field}.in_({self.query(other, 0)}.select({selected}))"
        return self.comparison(table)

    def query(self, table: Layout, depth: int = 2, cut: bool = True) -> str:
        where = ", ".join(
            self.condition(table, depth) if depth else self.comparison(table)
            for _ in range(self.choice([0, 1, 1, 2]))
        )
        fields = self.some(table.comparable, 2, least=0)
        order = ", ".join(f"{field}{self.maybe('.desc()', 0.5)}" for field in fields)
        limit = f".limit({self.randint(0, 4)})" * (cut and self.chance(0.3))
        offset = f".offset({self.randint(0, 2)})" * (cut and self.chance(0.1))
        return f"repo({table.entity}).where({where}).order_by({order}){limit}{offset}"

    def key(self, table: Layout) -> str:
        return f"({', '.join(map(self.value, table.key))})"

    def entity(self, table: Layout, keyless: bool = False) -> str:
        values = [
            f"{f.name}={self.choice(_WRONG) if self.chance(0.003) else self.value(f)}"
            for f in (table.others if keyless else table.fields)
        ]
        return f"{table.entity}({', '.join(values)})"

    def changes(self, table: Layout) -> str:
        def change(field: Field) -> str:
            if self.chance(0.4) and field.type is not _DOCUMENT:
                return self.expression(table, field, may_overflow=True)
            return self.value(field)

        return ", ".join(f"{field.name}={change(field)}" for field in self.some(table.others, 3))

    # Calls

    def write(self, table: Layout) -> str:
        repo, unique = f"repo({table.entity})", self.choice([table.key, *table.uniques])
        keyless = table.generated and not table.refers_to_itself and self.chance(0.3)
        size = self.randint(1, 4) if self.chance(0.98) else 120
        batch = f"[{', '.join(self.entity(table, keyless) for _ in range(size))}]"
        free = [field for field in table.others if field not in unique]
        numbers, on = [field for field in free if field.type.steps], f"on={_names(unique)}"
        options = on + self.maybe(f", only={_names(self.some(free, 2))}", 0.4)
        options += self.maybe(f", increment={_names(self.some(numbers, 2))}", 0.3)
        guarded = self.choice(table.comparable)
        options += self.maybe(f", where={guarded} <= incoming({table.entity}.{guarded.name})", 0.3)
        batches = [
            f"{repo}.add_many({batch})",
            *[f"{repo}.add_missing({batch}, {on})"] * 2,
            *[f"{repo}.upsert({batch}, {options})"] * 3,
        ]
        if keyless:
            # Generated keys may differ, so the other fields are read and the write is undone.
            rows = f"{repo}.where().values({', '.join(map(str, table.others))})"
            return f"undone(lambda: ({self.choice(batches)}, {rows}))"
        same, self.any_function = self.changes(table), False
        claimed, self.any_function = self.query(table), True
        each = [
            f"{self.key(table)}: dict({same if self.chance(0.7) else self.changes(table)})"
            for _ in range(3)
        ]
        return self.choice(
            [
                *[f"{repo}.add({self.entity(table)})"] * 3,
                *batches,
                f"{repo}.get_or_add({self.entity(table)}, {on})",
                f"{repo}.update({self.key(table)}, {same})",
                f"{repo}.update_many({{{', '.join(each)}}})",
                *[f"{self.query(table)}.update({same})"] * 2,
                f"{claimed}.limit(2).claim({same})",
                self.choice([f"{repo}.delete({self.key(table)})", f"{self.query(table)}.delete()"]),
            ]
        )

    def read(self, table: Layout) -> str:
        query, field = self.query(table), self.choice(table.comparable)
        functions = ["min(", "max(", "count(", "count(distinct=True, "]
        if field.type.steps and not (field.type.wild and field.type.hint == "float"):
            functions += ["sum(", "avg("]
        where = self.choice(["", f"where={self.comparison(table)}"])
        measures = f"n=count(), m={field}.{self.choice(functions)}{where})"
        grouped = self.expression(table, self.choice(table.comparable))
        return self.choice(
            [
                f"repo({table.entity}).get({self.key(table)})",
                f"repo({table.entity}).get_many([{self.key(table)}, {self.key(table)}])",
                f"{query}.{self.choice(['all', 'all', 'first', 'count', 'exists'])}()",
                f"{query}.values({field})",
                f"list({query}.stream())",
                f"pages({self.query(table, cut=False)}, {self.randint(1, 3)})",
                f"{query}.aggregate({measures})",
                f"{query}.group_by(g={grouped}).aggregate({measures}"
                f").order_by({self.choice(['', repr('-m'), repr('n')])}).limit(3).all()",
            ]
        )
