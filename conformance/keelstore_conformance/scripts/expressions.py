"""Random values, conditions and queries."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from keelstore_conformance.scripts.layouts import (
    DOCUMENT,
    FLAG,
    MOMENT,
    PATHS,
    REAL,
    SMALL,
    SPAN,
    WORD,
    Field,
    Layout,
    Type,
)
from keelstore_conformance.tables import FUNCTIONS

_IN_DOCUMENTS = {SMALL: "int", REAL: "float", WORD: "str", FLAG: "bool"}


class ExpressionWriter(random.Random):
    """Writes random expressions and queries about some tables."""

    tables: list[Layout]
    #: Unset for a check or a claim, where a backend may refuse a function that it lacks.
    any_function = True
    #: Unset for changes that cannot read other rows.
    any_table = True

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def maybe(self, text: str, probability: float) -> str:
        return text if self.chance(probability) else ""

    def some(self, items: Sequence[Any], most: int, least: int = 1) -> list[Any]:
        return self.sample(items, min(len(items), self.randint(least, most)))

    def value(self, field: Field) -> str:
        none = field.optional and self.chance(0.6 if field.name[0] == "r" else 0.25)
        return "None" if none else self.choice(field.type.values)

    def _like(self, table: Layout, field: Field) -> Field:
        return self.choice([other for other in table.fields if other.type is field.type])

    def expression(self, table: Layout, field: Field, is_stored: bool = False) -> str:
        """Something of a field's type."""
        type_, other = field.type, self._like(table, field)
        options = [str(other), f"coalesce({other}, {self.choice(type_.values)})"]
        if self.chance(0.3):
            options = [f"when({self.comparison(table)}, {other}, {self.value(field)})"]
        elif type_.steps and (is_stored or not type_.wild):
            step = self.choice([*type_.steps, str(self._like(table, field))])
            factor = "2" if "Decimal" in type_.hint or not type_.wild else step
            options += [f"({other} + {step})", f"({step} - {other})", f"({other} * {factor})"]
        options += [
            f"{source}.{method}()"
            for method, _, takes, gives in FUNCTIONS * self.any_function
            for source in (table.fields if gives else [other])
            if source.type.is_of(*takes) and type_.is_of(*[gives] if gives else takes)
        ]
        if self.any_function and self.chance(0.5):
            calculated = self._calculated(table, type_, is_stored)
            options = [*calculated, *self._related(table, type_)] or options
        return self.choice(options)

    def _calculated(self, table: Layout, type_: Type, is_stored: bool) -> Iterator[str]:
        """Values of a type, from fields of other types. None can overflow."""
        moment, span, document = (self._one(table, each) for each in (MOMENT, SPAN, DOCUMENT))
        numbers = [
            f for f in table.fields if f.type.steps and not f.type.wild and f.type is not SPAN
        ]
        zone = self.choice(["'Europe/Berlin'", "'America/Havana'", "'Asia/Kathmandu'", "'UTC'"])
        if type_ is REAL and is_stored:
            # These get summed, and only sums that never round are the same in any order.
            yield from (f"({number} / 4)" for number in numbers if number.type in (SMALL, REAL))
            return
        if document and (cls := _IN_DOCUMENTS.get(type_)):
            yield f"{document}.at({self.choice(PATHS)}).as_({cls})"
        if type_ is REAL and numbers:
            yield f"({self.choice(numbers)} / {self.choice([*numbers, 0, 4])})"
        if type_ is REAL and span:
            yield f"{span}.total_seconds()"
        if type_ is SPAN and moment:
            yield f"({moment} - {self.choice([self._one(table, MOMENT), *MOMENT.values])})"
        if type_ is MOMENT and moment:
            yield f"({moment} {self.choice('+-')} {span or self.choice(SPAN.values)})"
            yield f"{moment}.bucket({self.choice(SPAN.steps)})"
            yield f"{moment}.{self.choice(['day', 'week', 'month'])}({zone})"

    def _one(self, table: Layout, type_: Type) -> Field | None:
        return self.choice([field for field in table.fields if field.type is type_] or [None])

    def _related(self, table: Layout, type_: Type) -> Iterator[str]:
        for other, via in table.parents * self.any_table:
            if field := self._one(other, type_):
                yield f"parent({other.entity}.{field.name}, via={via!r})"
        if self.any_table and (found := self.children(table)):
            other, rows = found
            if type_ is SMALL:
                yield f"{rows}.count()"
            if field := self._one(other, type_):
                methods = ["min", "max", *["sum"] * bool(type_.steps and not type_.wild)]
                yield f"{rows}.aggregate({field}.{self.choice(methods)}())"

    def children(self, table: Layout) -> tuple[Layout, str] | None:
        ways = [(t, via) for t in self.tables for target, via in t.parents if target is table]
        if not ways:
            return None
        other, via = self.choice(ways)
        where = self.maybe(f".where({self.condition(other, 0)})", 0.4) if self.chance(0.7) else ""
        cut = f".order_by({self.order(other, False)}).limit({self.randint(0, 2)})"
        return other, f"children({other.entity}, via={via!r}){where}{self.maybe(cut, 0.3)}"

    def _search(self, table: Layout, field: Field) -> Iterator[str]:
        """Conditions on text, documents and children."""
        if "str" in field.type.hint:
            method = self.choice(["startswith", "contains", "endswith", "equals"])
            needle = self.choice([*field.type.values, "'Á'", "'B'", "'X'"])
            yield f"{field}.{method}({needle}, ignore_case={self.chance(0.7)})"
        if document := self._one(table, DOCUMENT):
            path, item = self.choice(PATHS), self.choice([1, 1.0, 2, 2.0, None, "a", "A", False, 0])
            yield f"{document}.at({path}).{self.choice(['exists()', f'includes({item!r})'])}"
        if self.any_table and (found := self.children(table)):
            yield f"{found[1]}.exists()"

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
        if kind == 7 and self.any_function and (searches := [*self._search(table, field)]):
            return self.maybe("~", 0.3) + self.choice(searches)
        if kind == 9 and table.indexed and self.chance(0.5):
            return table.indexed
        if kind in (5, 8):
            left = self.expression(table, field)
            return f"({left} {self.choice(['==', '!=', '<'])} {self.value(field)})"
        if kind == 6 and not in_check:
            alike = [(t, f) for t in self.tables for f in t.fields if f.type is field.type]
            other, selected = self.choice(alike)
            return f"{self.maybe('~', 0.3)}{field}.in_({self.query(other, 0)}.select({selected}))"
        return self.comparison(table)

    def order(self, table: Layout, any_value: bool) -> str:
        terms = [
            self.expression(table, f)
            if any_value and self.any_function and self.chance(0.25)
            else f
            for f in self.some(table.comparable, 2, least=0)
        ]
        return ", ".join(f"{term}{self.maybe('.desc()', 0.5)}" for term in terms)

    def query(self, table: Layout, depth: int = 2, cut: bool = True) -> str:
        where = ", ".join(
            self.condition(table, depth) if depth else self.comparison(table)
            for _ in range(self.choice([0, 1, 1, 2]))
        )
        order, per = self.order(table, depth > 0), self.choice(table.comparable)
        firsts = self.maybe(f".first_per({per})", 0.1 * self.any_function)
        limit = f".limit({self.randint(0, 4)})" * (cut and self.chance(0.3))
        offset = f".offset({self.randint(0, 2)})" * (cut and self.chance(0.1))
        ends = f"{firsts}{limit}{offset}" if self.chance(0.7) else f"{limit}{offset}{firsts}"
        return f"repo({table.entity}).where({where}).order_by({order}){ends}"
