"""Random schemas, writes and reads."""

from collections.abc import Sequence

from keelstore_conformance.scripts.expressions import ExpressionWriter
from keelstore_conformance.scripts.layouts import (
    DOCUMENT,
    IDENTIFIER,
    PATHS,
    REAL,
    SMALL,
    TIME,
    TYPES,
    WORD,
    WRONG,
    Field,
    Layout,
)


def _names(fields: Sequence[Field]) -> tuple[str, ...]:
    return tuple(field.name for field in fields)


class Writer(ExpressionWriter):
    # Schemas

    def schema(self) -> str:
        """Defines the entities and `tables`, and sets `self.tables`."""
        self.tables = []
        lines = [line for entity in "ABC" for line in self._table(entity)]
        return "\n".join(["tables = []", *lines])

    def _table(self, entity: str) -> list[str]:
        keys = self.choice([[SMALL], [SMALL], [WORD], [IDENTIFIER], [SMALL, WORD], [TIME, SMALL]])
        types = [*self.choices(TYPES, k=self.randint(2, 5)), *[DOCUMENT] * self.chance(0.4)]
        table = Layout(
            entity,
            [Field(entity, f"k{n}", type_) for n, type_ in enumerate(keys)],
            [Field(entity, f"f{n}", type_, self.chance(0.5)) for n, type_ in enumerate(types)],
            generated=keys == [SMALL] and self.chance(0.5),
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
        indexes += self._derived_indexes(table)
        times = [field.name for field in checkable.others if field.type is TIME]
        touch = next((name for name in times if self.chance(0.5)), None)
        return [
            "@attrs.frozen",
            f"class {entity}:",
            *(f"    {f.name}: {f.type.hint}{' | None' * f.optional}" for f in table.others),
            *(f"    {f.name}: {f.type.hint}{' = AUTO' * table.generated}" for f in table.key),
            f"tables.append(Table({entity}, '{entity.lower()}', key={_names(table.key)}, "
            f"touch={touch!r}, feed={self.chance(0.3)},",
            f"    indexes=[{', '.join(indexes)}], refs=[{', '.join(refs)}],",
            f"    checks=dict({', '.join(checks)})))",
        ]

    def _derived_indexes(self, table: Layout) -> list[str]:
        """None is unique, since a backend may refuse such a one."""
        name, indexes = table.entity.lower(), []
        if self.chance(0.3):
            field, symbol = self.choice(table.comparable), self.choice(["==", "==", "!=", "<"])
            table.indexed = f"({field} {symbol} {self.choice(field.type.values)})"
            first = self.choice(table.comparable).name
            indexes.append(f"Index({first!r}, where={table.indexed}, name='{name}_some')")
        for document in [field for field in table.fields if field.type is DOCUMENT][:1]:
            path = f"{document}.at({self.choice(PATHS[1:4])})"
            cls = self.choice(["str", "int", "float", "bool"])
            indexes.append(f"Index({path}.as_({cls}), name='{name}_path')")
        return indexes

    def _ref(self, table: Layout, number: int) -> str:
        target = self.choice(self.tables)
        to = self.choice([target.key, target.key, *target.uniques])
        on_delete = self.choice(["restrict", "set_null", *["cascade"] * 2 * (target is not table)])
        optional = on_delete == "set_null" or target is table or self.chance(0.7)
        fields = [Field(table.entity, f"r{number}_{n}", f.type, optional) for n, f in enumerate(to)]
        table.others += fields
        table.refers_to_itself |= target is table
        table.parents.append((target, fields[0].name))
        return f"Ref({_names(fields)}, {target.entity}, to={_names(to)}, on_delete='{on_delete}')"

    # Calls

    def key(self, table: Layout) -> str:
        return f"({', '.join(map(self.value, table.key))})"

    def entity(self, table: Layout, keyless: bool = False) -> str:
        values = [
            f"{f.name}={self.choice(WRONG) if self.chance(0.003) else self.value(f)}"
            for f in (table.others if keyless else table.fields)
        ]
        return f"{table.entity}({', '.join(values)})"

    def changes(self, table: Layout, any_table: bool = False) -> str:
        def change(field: Field) -> str:
            if self.chance(0.4) and field.type is not DOCUMENT:
                return self.expression(table, field, is_stored=True)
            return self.value(field)

        self.any_table = any_table
        changes = [f"{field.name}={change(field)}" for field in self.some(table.others, 3)]
        self.any_table = True
        return ", ".join(changes)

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
                f"{self.query(table)}.update({same})",
                f"{self.query(table)}.update({self.changes(table, any_table=True)})",
                f"{claimed}.limit(2).claim({same})",
                self.choice([f"{repo}.delete({self.key(table)})", f"{self.query(table)}.delete()"]),
            ]
        )

    def read(self, table: Layout) -> str:
        query, field = self.query(table), self.choice(table.comparable)
        functions = ["min(", "max(", "count(", "count(distinct=True, "]
        if field.type.steps and not (field.type.wild and field.type.hint == "float"):
            functions += ["sum(", "avg("]
        if field.type in (SMALL, REAL):
            functions += ["median(", "percentile(0.75, "]
        where = self.choice(["", f"where={self.comparison(table)}"])
        measures = f"n=count(), m={field}.{self.choice(functions)}{where})"
        value, other = (self.expression(table, self.choice(table.comparable)) for _ in range(2))
        having = self.choice(["", "count() > 1", f"{field}.max() != {self.value(field)}"])
        order = self.choice(["", "'-m'", "'n'", "'-g'"])
        groups = (
            f"{query}.group_by(g={value}).aggregate({measures}).having({having}).order_by({order})"
        )
        included = [value, *[f"parent({t.entity}, via={via!r})" for t, via in table.parents]]
        included += [found[1]] if (found := self.children(table)) else []
        return self.choice(
            [
                f"repo({table.entity}).get({self.key(table)})",
                f"repo({table.entity}).get_many([{self.key(table)}, {self.key(table)}])",
                f"{query}.{self.choice(['all', 'all', 'first', 'count', 'exists'])}()",
                f"{query}.values({field})",
                f"list({query}.stream())",
                f"pages({self.query(table, cut=False)}, {self.randint(1, 3)})",
                f"{query}.aggregate({measures})",
                f"{groups}.offset({self.choice([0, 0, 1])}).limit(3).all()",
                f"pages({groups}, {self.randint(1, 2)})",
                f"{query}.{self.choice(['values', 'distinct'])}({value}, {other})",
                f"{query}.including({', '.join(self.some(included, 3))}).all()",
                f"partitions(repo({table.entity}), {self.condition(table)})",
            ]
        )
