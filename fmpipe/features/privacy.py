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
    holding = _holding_keys(db, task, categories)
    found |= {each.column: each.model_copy(update={"shared": [], "holds_keys": True}) for each in holding}
    for table, of_log in {"training_events": True, "training_queries": False}.items():
        if group := [field for field in categories if (field.column in own) == of_log and field.column not in found]:
            least = _create_sample(db, table, group)
            found |= {field.column: _with_shared(db, field, least) for field in group}
    return [found.get(field.column, field) for field in fields]


def _create_sample(db: Connection, table: str, fields: list[Categories]) -> int:
    """Create `sampled` from whole entities. Return how many of them must share a value."""
    (rows,) = only_row(db.execute(f"SELECT count(*) FROM {table}"))
    columns, drawn = ", ".join(field.column for field in fields), f"hash(entity) % {rows // _MOST_ROWS + 1} = 0"
    db.execute(f"CREATE OR REPLACE TEMP TABLE sampled AS SELECT entity, {columns} FROM {table} WHERE {drawn}")
    (entities,) = only_row(db.execute("SELECT count(DISTINCT entity) FROM sampled"))
    return max(2, min(_LEAST_ENTITIES, entities // 2))


def _with_shared(db: Connection, field: Categories, least: int) -> Categories:
    frequent = field.values[:_MOST_QUOTED]
    cell = f"unnest({field.column})" if field.kind == "multi_valued" else field.column
    shared = f"""SELECT value FROM (SELECT entity, {cell} AS value FROM sampled)
                 WHERE list_contains(?::VARCHAR[], value)
                 GROUP BY value HAVING count(DISTINCT entity) >= ? ORDER BY value"""
    return field.model_copy(update={"shared": [value for (value,) in db.execute(shared, [frequent, least]).fetchall()]})


def _holding_keys(db: Connection, task: Task, fields: list[Categories]) -> list[Categories]:
    """Return the fields whose frequent values are mostly other entities' keys, as a referrer's are."""
    if not (fields := [field for field in fields if _may_hold_keys(task, field)]):
        return []
    keys = [{f"{len(value)}:{value}" for value in field.values[:_MOST_QUOTED]} for field in fields]
    query = "SELECT DISTINCT entity FROM training_events WHERE entity IN (SELECT unnest(?::VARCHAR[]))"
    entities = {entity for (entity,) in db.execute(query, [list(set().union(*keys))]).fetchall()}
    return [field for field, own in zip(fields, keys, strict=True) if 2 * len(own & entities) > len(own)]


def _may_hold_keys(task: Task, field: Categories) -> bool:
    """Numbers often equal keys by chance, so theirs must be many, and have a name that suggests it."""
    entity, name = list(map(fold, task.spec.events.entity)), fold(field.name)
    if entity[1:] or name == entity[0]:
        return False
    if not all(value.isdecimal() for value in field.values[:_MOST_QUOTED]):
        return True
    stem = re.sub(r"[\W_]?(id|key|no)$", "", entity[0]) or entity[0]
    return len(field.values) > MANY_VALUES and (stem in name or "refer" in name)
