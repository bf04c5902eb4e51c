"""From a dataset to a trained model. Nothing here uses MLflow."""

import sys
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from fmpipe.features.arrays import Arrays, Indices
from fmpipe.inference.bundle import Bundle, Head, Manifest
from fmpipe.inference.devices import choose_device
from fmpipe.inference.members import NETWORK, RULE, TREES
from fmpipe.job import Job, Train
from fmpipe.job.values import DAY, seconds
from fmpipe.models.catalog import CATALOG, settings_for, tree_settings
from fmpipe.results import Learned
from fmpipe.session import Dataset
from fmpipe.targets.catalog import fit_objective
from fmpipe.targets.objective import Objective
from fmpipe.targets.several.objective import Several
from fmpipe.training.blending import best_rule, weigh
from fmpipe.training.boosting import boost, quantile_shifts
from fmpipe.training.fading import as_learned, choose_half_life
from fmpipe.training.launch import launch
from fmpipe.training.loop import MOST_VALIDATION_ROWS, ValidationPoint, selection_loss
from fmpipe.training.training_spec import TrainingSpec

SMALL_DATA = 100_000
"""With fewer training queries, three networks are averaged: one depends much on its seed, and is quick to train."""
MOST_BLENDED_CLASSES = 20
"""Each class has trees of its own, so with more the blend would take longer than the network."""


def fit(
    job: Job,
    dataset: Dataset,
    on_validation: Callable[[ValidationPoint], None] = lambda point: None,
    checkpoints: Path | None = None,
    rendezvous: Path | None = None,
) -> tuple[Bundle, float]:
    """Train the job's model. Return it, and the mean number of epochs that its networks ran.

    Training resumes from any files in `checkpoints`. Other hosts look for the work in `rendezvous`.
    """
    log, name, objective = dataset.log, job.model.name, _objective(job.model.name, job.train, dataset)
    heads = objective.heads if isinstance(objective, Several) else {}
    reads_history = name in CATALOG and CATALOG[name].network_class.reads_history
    window_days = job.model.window * log.entities * ((log.last_day - log.first_day).days + 1) / log.events
    manifest = Manifest(
        spec=dataset.spec,
        encoding=dataset.encoding,
        objective=objective,
        model=name,
        settings=settings_for(job.model).model_dump(),
        blends=job.model.blends,
        members=job.train.ensemble or (3 if dataset.rows.train < SMALL_DATA else 1),
        train=job.train,
        log_start=log.first_day,
        window_days=window_days * reads_history,
        heads={name: Head(objective=own) for name, own in heads.items()},
        tree_settings=tree_settings(job.model),
    )
    learned = learned_from(dataset, dataset.arrays.rows("train"), half_life=_half_life(manifest, dataset))
    manifest = manifest.model_copy(update={"learned": learned})
    training = TrainingSpec(manifest=manifest, arrays=dataset.arrays_folder, checkpoints=checkpoints)
    if name not in CATALOG:
        bundle, epochs = Bundle(manifest, None), 0.0
    elif job.train.processes * job.train.hosts > 1:
        bundle, epochs = launch(training, on_validation, rendezvous)
    else:
        bundle, epochs = training.run(choose_device(job.train.device), on_validation)
    weighted = as_learned(manifest, dataset.arrays)
    pairs = zip(bundle.by_head(dataset.arrays).values(), weighted.heads, strict=True)
    bundle = bundle.with_heads([_with_other_members(with_rules(*head), own) for head, own in pairs])
    if name not in CATALOG:
        on_validation(_only_point(bundle, weighted))
    return bundle, epochs


def set_half_life(train: Train) -> int | None:
    """Return the days that `train.half_life` states, if it states any."""
    return None if train.half_life in ("auto", "never") else max(seconds(train.half_life) // DAY, 1)


def learned_from(dataset: Dataset, rows: Indices, **more: Any) -> Learned:
    until = date.fromordinal(int(dataset.arrays.day[rows].max())) if dataset.task.has_days else None
    return Learned(rows=len(rows), until=until, **more)


def _half_life(manifest: Manifest, dataset: Dataset) -> int | None:
    """Only a valid split that lies after training can show whether old labels mislead."""
    if manifest.train.half_life != "auto" or not dataset.spec.split.valid_from:
        return set_half_life(manifest.train)
    head, arrays = Bundle(manifest, None).first_head(dataset.arrays)
    train, valid = (arrays.sample(split, sys.maxsize) for split in ("train", "valid"))
    return choose_half_life(head.manifest, arrays, train, valid)[0]


def with_rules(head: Bundle, arrays: Arrays) -> Bundle:
    manifest = head.manifest
    return head.changed(rules=manifest.rules | manifest.objective.fit_rules(manifest.encoding, arrays))


def _only_point(bundle: Bundle, arrays: Arrays) -> ValidationPoint:
    """Return the learning curve of a model without a network."""
    manifest, rows = bundle.manifest, arrays.sample("valid", MOST_VALIDATION_ROWS)
    metrics = manifest.objective.metrics(bundle.predict(arrays, rows), arrays.truth(rows))
    loss = selection_loss(metrics, manifest.train, manifest.objective.criterion)
    return ValidationPoint(max(manifest.tree_rounds.values(), default=0), 0.0, 0.0, metrics, loss, "curve")


def _with_other_members(bundle: Bundle, arrays: Arrays) -> Bundle:
    """Add trees and the best rule where they belong, and keep the members that validation gives weight."""
    manifest, rows = bundle.manifest, arrays.sample("valid", MOST_VALIDATION_ROWS)
    objective, quantiles, blends = manifest.objective, manifest.spec.target.quantile_columns, manifest.blends
    rule = best_rule(manifest.rules, manifest.encoding, objective, arrays, rows)
    has_trees = not bundle.network or (blends and objective.outputs <= MOST_BLENDED_CLASSES)
    bundle = with_trees(
        bundle.changed(best_rule=rule, tree_rows=len(arrays.sample("train", sys.maxsize))),
        arrays,
        ([TREES] if has_trees else []) + quantiles,
    )
    bundle = bundle.changed(quantile_shifts=quantile_shifts(bundle, arrays, rows))
    names = (
        ([NETWORK] if bundle.network else [])
        + ([TREES] if has_trees else [])
        + ([RULE] if blends and bool(rule) else [])
    )
    if names == [NETWORK]:
        return bundle
    predictions = {name: bundle.member(name).predict(arrays, rows) for name in names}
    weights = weigh(predictions, objective, arrays, rows)
    rounds_kept = {name: n for name, n in bundle.manifest.tree_rounds.items() if name in (*weights, *quantiles)}
    return replace(
        bundle.changed(weights=weights, tree_rounds=rounds_kept),
        network=bundle.network if NETWORK in weights else None,
        trees={name: bundle.trees[name] for name in rounds_kept},
    )


def with_trees(bundle: Bundle, arrays: Arrays, names: list[str]) -> Bundle:
    found = list(boost(bundle.manifest, arrays, names)) if names else []
    bundle = bundle.changed(tree_rounds={name: rounds for name, _, rounds in found})
    return replace(bundle, trees={name: text for name, text, _ in found})


def _objective(model: str, train: Train, dataset: Dataset) -> Objective:
    spec, unit_range = dataset.spec, model in CATALOG and CATALOG[model].network_class.unit_range
    if not spec.targets:
        return fit_objective(spec.target, dataset.arrays, train, unit_range=unit_range)
    pairs = zip(spec.heads.items(), dataset.arrays.heads, strict=True)
    heads = {name: fit_objective(own.target, arrays, train) for (name, own), arrays in pairs}
    return Several.model_validate({"heads": heads, "classes": dataset.encoding.head_classes})
