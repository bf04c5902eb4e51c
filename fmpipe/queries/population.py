"""The samplers of a job with `[population]`."""

from functools import cached_property

from fmpipe.events.formula_columns import is_formula_link
from fmpipe.events.related import RelatedTable, links_in, related_tables
from fmpipe.features.formula_plan import condition_sql
from fmpipe.features.rules import create_rule_inputs
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.population import WHERE
from fmpipe.job.related import POPULATION
from fmpipe.job.values import fold
from fmpipe.queries.samplers import ActiveEntities
from fmpipe.queries.task import Task
from fmpipe.tables.warehouse import Connection, as_user_error, identifier


def _meeting(db: Connection, spec: DataSpec) -> str:
    """Create `eligible`, with the "(query)" of each row of `rule_inputs` that meets the job's condition."""
    condition = condition_sql(db, spec, WHERE)
    with as_user_error(WHERE):
        db.execute(f'CREATE OR REPLACE TEMP TABLE eligible AS SELECT "(query)" FROM rule_inputs WHERE {condition}')
    return 'SELECT "(query)" FROM eligible'


class EligibleEntities(ActiveEntities):
    """Each active entity that meets a condition on what its query sees."""

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.population and POPULATION not in spec.related)

    def condition(self, db: Connection, task: Task) -> str | None:
        create_rule_inputs(db, task)
        return f"SELECT entity, cutoff FROM queries WHERE query IN ({_meeting(db, task.spec)})"


class Members(ActiveEntities):
    """Each entity for which a row of the population holds, with or without events."""

    needs_whole_log = True  # a member's last event may be of any age

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.population and POPULATION in spec.related)

    @cached_property
    def table(self) -> RelatedTable:
        return next(each for each in related_tables(self.spec) if each.name == POPULATION)

    @property
    def active_within(self) -> str | None:
        return None

    @property
    def keyed_rows(self) -> str:
        return self.table.revisions

    @property
    def label_tables(self) -> list[RelatedTable]:
        return [self.table]

    def completed(self, db: Connection, queries: str) -> str:
        """A member without events takes its key, and the links that are part of that, from the population."""
        parts, rest = {}, "entity"
        for name in self.spec.events.entity:
            start, length = f"instr({rest}, ':') + 1", f"split_part({rest}, ':', 1)::INTEGER"
            parts[fold(name)], rest = f"substr({rest}, {start}, {length})", f"substr({rest}, {start} + {length})"
        links = (each for each in links_in(self.spec, None) if fold(each.name) in parts and not is_formula_link(each))
        cells = "".join(f", {parts[fold(link.name)]} AS {link.column}" for link in links)
        keys = f"SELECT entity, min(keys) AS keys{cells} FROM {self.keyed_rows} GROUP BY entity"
        return super().completed(db, f"(FROM {queries} JOIN ({keys}) USING (entity))")

    def _active(self, db: Connection) -> str:
        table, join = self.table, f"JOIN {self.table.revisions} AS found ON own.entity = found.entity"
        if table.has_days:
            join = f"ASOF JOIN {table.timeline} AS found ON own.entity = found.entity AND cutoff > holds_from"
        columns = table.formula_columns
        cells = "".join(f", found.{each.column} AS {identifier(table.named(each.name))}" for each in columns)
        db.execute(f"""CREATE OR REPLACE TEMP TABLE holding AS
                       SELECT own.*{cells} FROM (SELECT *, midnight(day) AS cutoff FROM grid) AS own {join}
                       WHERE found.revision IS NOT NULL""")
        condition = "true"
        if WHERE in self.spec.formulas:
            db.execute('CREATE OR REPLACE TEMP VIEW rule_inputs AS SELECT rowid AS "(query)", * FROM holding')
            db.execute("SET enable_external_access = false")
            condition = f"rowid IN ({_meeting(db, self.spec)})"
        db.execute(f"CREATE OR REPLACE TEMP TABLE active AS SELECT entity, day, cutoff FROM holding WHERE {condition}")
        return "active"
