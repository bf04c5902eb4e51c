"""The sections `[targets.NAME]`, and `for_each`: several forecasts that one model version makes.

Each forecast is a head of the model. A job with one target has one head, whose name is empty.
"""

import re
import zlib
from collections.abc import Mapping
from typing import Any

from fmpipe.job.question import MOST_TARGETS, Target
from fmpipe.job.values import fold

_WHO_IS_ASKED = ("every", "active_within")
_NOT_SHARED_WITH = {"survival": ("aggregate", "horizon", "when_null", "quantiles"), "regression": ("horizons", "event")}
_SUFFIXES = r"p\d.*|within_.*|expected_days|prediction|probabilities|reasons|percentile|label"
_LONGEST_NAME, _LONGEST_VALUE = 20, 20
"""Together with a suffix they stay within the 63 characters that PostgreSQL has for a column."""


def with_shared_keys(tables: dict[str, Any]) -> dict[str, Any]:
    """Give each of `[targets]` the keys of `[target]` that suit it. `[target]` keeps those that say who is asked."""
    shared, targets = tables.get("target", {}), tables.get("targets")
    if isinstance(shared, dict) and shared.get("for_each") and not targets:
        targets = {"score": {}}
    if not (targets and isinstance(targets, dict) and isinstance(shared, dict)):
        return tables
    who = {key: shared[key] for key in _WHO_IS_ASKED if key in shared}

    def merged(own: Any) -> Any:
        if not isinstance(own, dict) or shared.get("kind") == "several":
            return own
        left_out = _NOT_SHARED_WITH.get(str(own.get("kind", shared.get("kind"))), ("horizons", "event", "quantiles"))
        return {key: value for key, value in shared.items() if not (own and key in left_out)} | own

    return tables | {"target": who | {"kind": "several"}, "targets": {name: merged(targets[name]) for name in targets}}


def heads_of(targets: Mapping[str, Target]) -> dict[str, Target]:
    """Return one forecast for each target, or for each listed value of its `for_each`, by the name of its column."""
    heads: dict[str, Target] = {}
    for name, target in targets.items():
        if not isinstance(target.values, list):
            heads[name] = target
            continue
        for value in target.values:
            column = f"{name}_" + re.sub(r"\W+", "_", value).strip("_")[:_LONGEST_VALUE]
            if column.endswith("_") or fold(column) in map(fold, [*heads, "score_date"]):
                column = f"{column.rstrip('_')}_{zlib.crc32(value.encode()) % 16**4:04x}"
            heads[column] = target.model_copy(update={"values": [value]})
    return heads


def column_of(head: str, column: str = "score") -> str:
    """Return the name that a head's column has in the score table."""
    return column if not head else head if column == "score" else f"{head}_{column}"


def targets_faults(shared: Target, targets: Mapping[str, Target], entity: list[str]) -> dict[str, object]:
    """Return by message whether each fault is there."""
    faults: dict[str, object] = {
        "target.kind: name each target's own kind in a section [targets.NAME]": not targets,
        f"a job has at most {MOST_TARGETS} targets": len(heads_of(targets)) > MOST_TARGETS,
    }
    for name, own in targets.items():
        taken = [*entity, "model_version", "score_date", "holdout", *(other for other in targets if other != name)]
        suffix = "(_.*)?" if own.for_each and name != "score" else f"(_({_SUFFIXES}))?"
        clash = next((each for each in taken if re.fullmatch(re.escape(fold(name)) + suffix, fold(each))), None)
        faults |= {
            f"name each of [targets] with up to {_LONGEST_NAME} letters, digits and '_', unlike '{name}'": (
                not re.fullmatch(rf"\w{{1,{_LONGEST_NAME}}}", name)
            ),
            f"targets.{name}: its columns could be named as those of '{clash}' are. Rename one": clash,
            f"targets.{name} must be a forecast. Give it aggregate and horizon, or horizons": not own.sql,
        }
        for key in _WHO_IS_ASKED:
            text = f"targets.{name}.{key} says who is asked, which all targets share. Move it to [target]"
            faults[text] = getattr(own, key) != getattr(shared, key)
    return faults
