"""Taking the labels that a treatment touches out of the arrays, and weighing the others in their place."""

import json

import numpy as np

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.controls import Exposure, stand_in_weights
from fmpipe.features.encoding import Encoding
from fmpipe.features.inputs import inputs_of
from fmpipe.queries.task import Task
from fmpipe.queries.treatments import EXPOSURE, exposures
from fmpipe.tables.warehouse import Connection, literal

_MOST_CELLS, _LEAST_ROWS, _MOST_ROWS, _LEAST_GAIN = 16, 50, 30_000, 0.02
_WARNINGS = "treatment.json"


def weigh_untreated(db: Connection, task: Task, encoding: Encoding, arrays: Arrays) -> None:
    """Each split has its own cells, so that no treatment of a later split changes an earlier one's weights."""
    valid, test = (literal(time or "infinity") for time in task.spec.split.sql_parameters.values())
    until = f"(CASE split WHEN 'train' THEN {valid} WHEN 'valid' THEN {test} ELSE 'infinity' END)"
    rows = f"queries JOIN {exposures(db, task, 'queries', until)} USING (entity, cutoff)"
    exposure = Exposure.of(db.sql(f"SELECT {', '.join(EXPOSURE)} FROM {rows} ORDER BY query").to_arrow_table())
    splits, unknown, told_by = arrays.split.copy(), 0, list[str]()
    for own in (np.flatnonzero(splits == split) for split in np.unique(splits)):
        cells, names = _cells(encoding, arrays, own, exposure[own])
        weights, is_unknown = stand_in_weights(cells, exposure[own])
        arrays.weight[own] *= weights
        arrays.split[own[weights == 0]] = -1
        if is_unknown.any():
            unknown, told_by = unknown + int(is_unknown.sum()), told_by + names
    (arrays.folder / _WARNINGS).write_text(json.dumps(_unknown_risk(unknown, told_by)), encoding="utf-8")


def treatment_warnings(arrays: Arrays) -> list[str]:
    file = arrays.folder / _WARNINGS
    return json.loads(file.read_bytes()) if file.exists() else []


def _unknown_risk(queries: int, told_by: list[str]) -> list[str]:
    group = f", which differ from the others in {', '.join(list(dict.fromkeys(told_by))[:3])}" if told_by else ""
    text = (
        f"A group was treated with no controls, so its risk if left alone cannot be known: {queries:,} queries{group}. "
        "They are left out, and the scores of their like rest on other groups and times. Leave some of them alone at "
        "random, with output.holdout or treatment.control."
    )
    return [text] if queries else []


def _cells(encoding: Encoding, arrays: Arrays, rows: Indices, exposure: Exposure) -> tuple[Indices, list[str]]:
    """Group the queries by how they are treated, from what they see. Also return the inputs that decide it most."""
    from sklearn.tree import DecisionTreeClassifier

    roles = exposure.treated + 2 * exposure.is_control
    if not np.ptp(roles):
        return np.zeros(len(rows), np.int64), []
    usable = np.flatnonzero(~exposure.held_out) if (~exposure.held_out).any() else np.arange(len(rows))
    learned = np.random.default_rng(0).choice(usable, min(len(usable), _MOST_ROWS), replace=False)
    impurity = 1 - ((np.bincount(roles) / len(roles)) ** 2).sum()
    tree = DecisionTreeClassifier(
        max_leaf_nodes=_MOST_CELLS,
        min_samples_leaf=_LEAST_ROWS,
        min_impurity_decrease=_LEAST_GAIN * impurity,
        random_state=0,
    ).fit(_table(arrays, rows[learned]), roles[learned])
    parts = np.array_split(rows, len(rows) // _MOST_ROWS + 1)
    names = {0: "their day"}
    for each in (each for each in inputs_of(encoding) if not each.in_history):
        places = [1 + slot for slot in each.slots] + (
            [] if each.summary is None else [1 + len(arrays.unseen) + each.summary]
        )
        names |= dict.fromkeys(places, f"'{each.owner}'")
    used = (n for n in np.argsort(-tree.feature_importances_) if tree.feature_importances_[n] and n in names)
    return np.concatenate([tree.apply(_table(arrays, part)) for part in parts]), [names[n] for n in used]


def _table(arrays: Arrays, rows: Indices) -> Floats:
    return np.column_stack([arrays.day[rows], arrays.query_index[rows], arrays.summary[rows]]).astype(np.float32)
