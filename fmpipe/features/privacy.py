"""Which categories a reason may quote. Its row is read by or about one entity, so it must identify no other."""

import re

from fmpipe.features.encoding import MANY_VALUES, Categories, Field
from fmpipe.job.values import fold
from fmpipe.queries.task import Task
from fmpipe.tables.warehouse import Connection, only_row

_MOST_QUOTED, _LEAST_ENTITIES = 32, 5
_MOST_ROWS = 1_000_000


def with_privacy(db: Connection, task: Task, fields: list[Field]) -> list[Field]:
    """Record for each feature which of its most frequent values many entities share, and if it holds their keys."""
    own, found = {feature.column for feature in task.schema.features}, dict[str, Field]()
    categories = [field for field in fields if isinstance(field, Categories) and field.from_user]
    if not task.sampler.has_history:
        return [
            each.model_copy(update={"shared": each.values[:_MOST_QUOTED]}) if each in categories else each
            for each in fields
        ]
    for table, of_log in {"training_events": True, "training_queries": False}.items():
        if group := [field for field in categories if (field.column in own) == of_log]:
            least = _create_sample(db, table, group)
            found |= {field.column: _judged(db, task, field, least) for field in group}
    return [found.get(field.column, field) for field in fields]


def _create_sample(db: Connection, table: str, fields: list[Categories]) -> int:
    """Create `sampled` from whole entities. Return how many of them must share a value."""
    (rows,) = only_row(db.execute(f"SELECT count(*) FROM {table}"))
    columns, drawn = ", ".join(field.column for field in fields), f"hash(entity) % {rows // _MOST_ROWS + 1} = 0"
    db.execute(f"CREATE OR REPLACE TEMP TABLE sampled AS SELECT entity, {columns} FROM {table} WHERE {drawn}")
    (entities,) = only_row(db.execute("SELECT count(DISTINCT entity) FROM sampled"))
    return max(2, min(_LEAST_ENTITIES, entities // 2))


def _judged(db: Connection, task: Task, field: Categories, least: int) -> Categories:
    frequent = field.values[:_MOST_QUOTED]
    if frequent and _holds_keys(db, task, field, frequent):
        return field.model_copy(update={"shared": [], "holds_keys": True})
    cell = f"unnest({field.column})" if field.kind == "multi_valued" else field.column
    shared = f"""SELECT value FROM (SELECT entity, {cell} AS value FROM sampled)
                 WHERE list_contains(?::VARCHAR[], value)
                 GROUP BY value HAVING count(DISTINCT entity) >= ? ORDER BY value"""
    return field.model_copy(update={"shared": [value for (value,) in db.execute(shared, [frequent, least]).fetchall()]})


def _holds_keys(db: Connection, task: Task, field: Categories, frequent: list[str]) -> bool:
    """Whether the values are other entities' keys, as a referrer's are. Numbers often are by chance."""
    entity, name = list(map(fold, task.spec.events.entity)), fold(field.name)
    if entity[1:] or name == entity[0]:
        return False
    if all(value.isdecimal() for value in frequent):
        stem = re.sub(r"[\W_]?(id|key|no)$", "", entity[0]) or entity[0]
        if len(field.values) <= MANY_VALUES or not (stem in name or "refer" in name):
            return False
    keys = [f"{len(value)}:{value}" for value in frequent]
    found = "SELECT count(DISTINCT entity) FROM training_events WHERE entity IN (SELECT unnest(?::VARCHAR[]))"
    return 2 * only_row(db.execute(found, [keys]))[0] > len(keys)
