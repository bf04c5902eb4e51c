"""Letting a validated model learn from every complete label.

Networks go on from their validated weights. Trees and rules are fitted again, and the blend stays as it is.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np
import torch

from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.evaluation.evaluate import baseline_of_refit
from fmpipe.features.arrays import LATEST_LABEL, SPLITS, Arrays, Floats, Indices
from fmpipe.features.encoding import RESERVED, UNSEEN, Categories, Encoding
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.devices import choose_device, explain_out_of_memory
from fmpipe.inference.members import TREES
from fmpipe.inference.predictor import Predictor
from fmpipe.job import Job
from fmpipe.layers.fm import FieldEmbedding
from fmpipe.pipeline.fit import learned_from, set_half_life, with_rules, with_trees
from fmpipe.runtime import progress
from fmpipe.session import Dataset
from fmpipe.training.fading import choose_half_life, fading, next_slower, reweighted, with_fewer_usual
from fmpipe.training.level import followed_level
from fmpipe.training.loop import Checkpoints, fit, train_on

_RECENT_DAYS, _RECENT_ROWS = 14, 400
"""The newest labels, on which a refit's half-life is chosen: those of so many days, and at least so many."""
_RATE_SHARE = 0.3
_COMMON_VALUE, _HELD_BACK = 0.02, 7
"""A new category counts as a change if this share of the new rows has it. One in so many entities then validates."""


def refit(validated: Bundle, dataset: Dataset) -> Bundle:
    """Return the model that scores. `dataset` must have been prepared for a refit."""
    old, every_label = validated.manifest, _every_label(dataset)
    arrays = with_fewer_usual(old.spec, every_label)
    rows = arrays.rows("train")
    spec = old.spec.model_copy(update={"split": dataset.refit_split})
    manifest = old.model_copy(update={"spec": spec, "encoding": dataset.refit_encoding})
    with progress.stage("Refitting"), progress.about("for the refit"):
        head, own = Bundle(manifest, None).first_head(arrays)
        half_life, rounds = _half_life(head.manifest, own, dataset)
        factors = fading(arrays.day[rows].astype(np.int64), half_life)
        learned = learned_from(dataset, every_label.rows("train"), refit=True, half_life=half_life)
        manifest, network = manifest.model_copy(update={"learned": learned}), None
        if validated.network:
            is_new = dataset.arrays.split[rows] != SPLITS.index("train")
            is_shown = learned.shows_a_change_since(old.learned)
            has_changed = is_shown or _has_common_new_value(old.encoding, arrays, rows[is_new])
            network = _trained_on(validated, manifest, _with_few_old_rows(arrays, factors, is_new), has_changed)
        bundle, before = Bundle(manifest, network), validated.by_head(dataset.arrays)
        after = bundle.by_head(reweighted(arrays, factors))
        heads = [_refitted_head(*before[name], *after[name], rounds) for name in after]
    learned = learned.model_copy(update={"follows_level": any(head.manifest.level for head in heads)})
    return replace(bundle.with_heads(heads).changed(learned=learned), validated=validated)


def _refitted_head(validated: Bundle, held_out: Arrays, head: Bundle, arrays: Arrays, least_rounds: int) -> Bundle:
    rounds = {name: max(own, least_rounds * (name == TREES)) for name, own in head.manifest.tree_rounds.items()}
    head = with_trees(with_rules(head, arrays).changed(tree_rounds=rounds), arrays, list(rounds))
    return head.changed(level=followed_level(validated, held_out, head, arrays, _wait_days(head.manifest)))


def scoring_model(job: Job, validated: Bundle, dataset: Dataset, drift: DriftBaseline) -> tuple[Bundle, DriftBaseline]:
    """Return the job's model that scores, with its drift baseline: the refit, or else the validated model."""
    if not job.refits:
        return validated, drift
    bundle = refit(validated, dataset)
    return bundle, baseline_of_refit(bundle, dataset.refit_arrays, drift)


def _every_label(dataset: Dataset) -> Arrays:
    """Return the arrays with every usable label in the train split.

    A forecast is judged on days that all entities share. Those keep only as many entities as any other day has, or
    the model would take their weekday for a sign of recent times.
    """
    arrays, classes = dataset.refit_arrays, dataset.encoding.classes
    usable = (arrays.weight > 0) & (arrays.label < len(classes) if classes else True)
    judged = ["test"] if dataset.spec.split.valid_entities else ["valid", "test"]
    is_judged = np.isin(arrays.split, list(map(SPLITS.index, judged)))
    usable &= ~is_judged | (arrays.entity // _HELD_BACK % (dataset.task.sampler.step_days * dataset.spec.stride) == 0)
    split = np.where(usable, SPLITS.index("train"), -1).astype(np.int8)
    label = arrays.labels.get(LATEST_LABEL, arrays.label)
    return replace(arrays, split=split, label=label)


def _wait_days(manifest: Manifest, horizon: int = 0) -> int:
    return math.ceil(manifest.spec.target.waits(horizon) / timedelta(1))


def _half_life(manifest: Manifest, arrays: Arrays, dataset: Dataset) -> tuple[int | None, int]:
    """Choose anew on the newest labels, since the world may have changed after the training period.

    If it changed before, the refit has more labels from after the change, and can let them fade more slowly.
    """
    if manifest.train.half_life != "auto" or not dataset.spec.split.test_from:
        return set_half_life(manifest.train), 0
    days = arrays.day[rows := arrays.rows("train")]
    first = min(days.max() + 1 - _RECENT_DAYS, np.sort(days)[-_RECENT_ROWS:][0])
    half_life, rounds = choose_half_life(
        manifest,
        arrays,
        rows[days < first - _wait_days(manifest, horizon=-1)],
        rows[days >= first],
        next_slower(manifest.learned.half_life),
    )
    return half_life, min(rounds, manifest.tree_settings.trees) if half_life else 0


def _with_few_old_rows(arrays: Arrays, factors: Floats, is_new: Indices) -> Arrays:
    """Keep the rows that the network has not seen, and as many of the others, so that it does not forget those."""
    old = factors[~is_new].sum()
    share = min(factors[is_new].sum() / old, 1.0) if old else 1.0
    thinned = reweighted(arrays, factors)
    dropped = ~is_new & (np.random.default_rng(1).random(len(factors)) >= share)
    thinned.split[arrays.rows("train")[dropped]] = -1
    return thinned


def _has_common_new_value(validated: Encoding, arrays: Arrays, rows: Indices) -> bool:
    counts = arrays.row_counts(rows, validated.starts[-1])
    return any(counts[spare].max() >= _COMMON_VALUE * len(rows) for _, spare in _spare_rows(validated))


def _trained_on(validated: Bundle, manifest: Manifest, arrays: Arrays, has_changed: bool) -> Predictor:
    """One gentle epoch brings a network up to date. After a change it needs longer, and held-back rows say how long."""
    assert validated.network is not None
    train, device = manifest.train, choose_device(manifest.train.device)
    held_back = (arrays.split == SPLITS.index("train")) & (arrays.entity % _HELD_BACK == 0)
    if validates := has_changed and 0 < 3 * held_back.sum() < len(arrays.rows("train")):
        arrays = replace(arrays, split=np.where(held_back, SPLITS.index("valid"), arrays.split).astype(np.int8))
    else:
        train = train.model_copy(update={"epochs": 1, "learning_rate": train.learning_rate * _RATE_SHARE})
    with explain_out_of_memory(), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(train.seed)
        predictor = manifest.untrained(device)
        predictor.network.load_state_dict(validated.network.network.state_dict())
        _start_as_unseen(predictor, validated.manifest.encoding)
        for n, network in enumerate(predictor.network.members()):
            member = replace(predictor, network=network)
            settings = train.of_member(n, manifest.members, "refit")
            if validates:
                fit(member, arrays, settings, lambda point: None, Checkpoints())
            else:
                train_on(member, arrays, settings)
    return predictor


def _spare_rows(encoding: Encoding) -> Iterator[tuple[int, slice]]:
    """Yield the row for unseen values and the spare rows of each field that has any."""
    for field, start in zip(encoding.fields, encoding.starts, strict=False):
        if isinstance(field, Categories) and field.spare:
            yield start + UNSEEN, slice(first := start + RESERVED + field.size, first + field.spare)


@torch.no_grad()
def _start_as_unseen(predictor: Predictor, validated: Encoding) -> None:
    """Give each spare row what its field has learned of unseen values."""
    tables = [module.weight for module in predictor.network.modules() if isinstance(module, FieldEmbedding)]
    for encoding in filter(None, (validated, validated.items)):
        for table in (table for table in tables if len(table) == encoding.starts[-1]):
            for unseen, spare in _spare_rows(encoding):
                table[spare] = table[unseen]
