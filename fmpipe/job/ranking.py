"""How the other sections differ in a job with `target.kind = "ranking"`."""

from typing import TYPE_CHECKING, Any

from fmpipe.job.question import Candidates
from fmpipe.job.values import fold

if TYPE_CHECKING:
    from fmpipe.job.sections import Job

RANKING_MODELS = ("fm_lstm", "fm_llama")

RANKING_DEFAULTS: dict[str, dict[str, Any]] = {
    "model": {
        "blend": False,
        "window": 32,
        "combination_size": 128,
        "deep_sizes": [128, 64],
        "lstm_size": 64,
        "attention_size": 64,
    },
    "train": {"epochs": 20, "patience": 2, "checks_per_epoch": 1, "learning_rate": 5e-3},
}
"""By section. Telling thousands of items apart takes more passes and wider vectors than one label does."""


def ranking_faults(job: "Job") -> dict[str, object]:
    """Return by message whether each fault is there."""
    target, item = job.target, fold(job.target.item or "")
    faults: dict[str, object] = {
        "ranking needs events.entity and events.time": not job.events.entity,
        f"target.item: '{target.item}' is part of the entity. Name what an entity buys, reads or plays": item
        in map(fold, job.events.entity),
        f"target.item: '{target.item}' holds sets, and a ranking needs one item per row. Unnest it in events.sql": item
        in map(fold, job.features.multi_valued),
        f"model.name: ranking needs a model that reads histories: {' or '.join(RANKING_MODELS)}": job.model.name
        not in RANKING_MODELS,
        "model.blend: trees predict one label, and cannot rank items. Remove the key": job.model.blend,
        "[rules] predict one label, and cannot rank items. Remove them; ranking has rules of its own": job.rules,
        "text is read by its effect on one label, and a ranking has none. Remove the role": job.features.text
        or any(table.text for table in job.all_related.values()),
        "output.reasons explains one score of a query, and a ranking has a list. Remove the key": job.output.reasons,
    }
    if candidates := job.candidates:
        faults[f"candidates.id: in a ranking it names the one column that holds the '{target.item}'"] = (
            len(candidates.id) > 1
        )
        for key in ("top_k", "active_within", "from_last_event", "rank_by"):
            advice = f"Set target.{key}" if hasattr(target, key) else "Remove it"
            is_set = getattr(candidates, key) not in (Candidates.model_fields[key].default, getattr(target, key, None))
            faults[f"candidates.{key}: in a ranking, [candidates] only lists the items. {advice}"] = is_set
    return faults
