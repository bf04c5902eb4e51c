"""A search over a model's settings, by Optuna."""

import time
from collections.abc import Callable
from typing import Any

import optuna
from optuna.trial import TrialState

from fmpipe.job import Job
from fmpipe.models.catalog import CATALOG, MODELS, with_model
from fmpipe.runtime.errors import UserError
from fmpipe.training.loop import Stopped, ValidationPoint

Changes = dict[str, dict[str, Any]]
"""Keys by section: `model` and `train`."""

TRAIN_RANGES = {"learning_rate": (3e-4, 2e-2), "weight_decay": (1e-3, 1.0), "field_dropout": (0.005, 0.3)}
MODEL_CHOICES: dict[str, list[Any]] = {
    "embedding_size": [4, 8, 16, 32],
    "deep_sizes": [[64], [128, 64], [256, 128], [256, 256, 256]],
    "dropout": [0.0, 0.1, 0.2, 0.4],
    "batch_norm": [False, True],
    "combination_size": [32, 64, 128],
    "combination_dropout": [0.0, 0.1, 0.3],
    "lstm_size": [32, 64, 128],
    "attention_size": [16, 32, 64],
    "attention_num_heads": [1, 2, 4],
    "attention_num_layers": [1, 2, 3],
    "transformer_num_layers": [1, 2, 3],
    "cross_buckets": [2**14, 2**18, 2**21],
    "cross_num_layers": [1, 2, 3, 4],
    "cross_structure": ["parallel", "stacked"],
    "cin_sizes": [[16], [16, 16], [32, 32, 32]],
    "dice_dropout": [0.0, 0.1, 0.3, 0.5],
    "second_deep_sizes": [[32], [64], [256, 128]],
    "fusion_heads": [1, 2, 4],
    "leaves": [7, 15, 31, 63, 127],
    "shrinkage": [0.02, 0.05, 0.1],
    "rows_per_leaf": [20, 50, 200, 1_000],
    "feature_share": [0.15, 0.3, 0.6, 1.0],
}
"""A model's space is those of these keys that it has."""


def rename_study(storage: str, old: str, new: str) -> None:
    """Rename a stored search, if there is one of that name."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if old in (names := optuna.get_all_study_names(storage)):
        if new in names:  # a copy that was cut short
            optuna.delete_study(study_name=new, storage=storage)
        optuna.copy_study(from_study_name=old, from_storage=storage, to_storage=storage, to_study_name=new)
        optuna.delete_study(study_name=old, storage=storage)


class Search:
    """An Optuna study in a database. A later search with the same name resumes it. Hold a lock around it."""

    def __init__(self, job: Job, storage: str, name: str) -> None:
        self.job = job
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(
            storage=storage,
            study_name=name,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=1),
            load_if_exists=True,
        )
        self.study.sampler = optuna.samplers.TPESampler(seed=(job.train.seed + len(self.study.trials)) % 2**32)
        for killed in self.study.get_trials(states=[TrialState.RUNNING]):
            self.study.tell(killed.number, state=TrialState.FAIL)

    def count(self, state: str) -> int:
        return len(self.study.get_trials(deepcopy=False, states=[TrialState[state]]))

    def attempt(self, fit: Callable[[Job, Callable[[ValidationPoint], None]], None], deadline: float) -> None:
        """Run one trial.

        The first uses the job's own settings, and the deadline applies only once a trial has completed.
        """
        first, trial, losses = not self.count("COMPLETE"), self.study.ask(), []
        own = first and not any("error" in earlier.user_attrs for earlier in self.study.trials)
        changes: Changes = {"model": {}, "train": {}} if own else self._suggest(trial)
        trial.set_user_attr("changes", changes)

        def watch(point: ValidationPoint) -> None:
            if point.curve == "curve":
                losses.append(point.loss)
                trial.report(min(losses), len(losses) - 1)
            if not first and (trial.should_prune() or time.monotonic() > deadline):
                raise Stopped

        try:
            fit(with_model(self.job, self.job.model.name, changes["model"], changes["train"] | {"ensemble": 1}), watch)
        except Stopped:
            self.study.tell(trial, state=TrialState.PRUNED)
        except UserError as error:  # it diverged, or its settings clash with one that the job fixes
            trial.set_user_attr("error", str(error))
            self.study.tell(trial, state=TrialState.FAIL)
        else:
            self.study.tell(trial, min(losses))

    def best(self) -> tuple[float, Changes]:
        if not self.count("COMPLETE"):
            raise UserError(f"No trial finished. {self.study.trials[-1].user_attrs.get('error', '')}")
        return self.study.best_value, self.study.best_trial.user_attrs["changes"]

    def _suggest(self, trial: optuna.Trial) -> Changes:
        keys = [key for key in MODEL_CHOICES if key in MODELS[self.job.model.name].model_fields]
        # Optuna stores only plain values, so a choice is drawn by its position.
        model = {key: MODEL_CHOICES[key][trial.suggest_int(key, 0, len(MODEL_CHOICES[key]) - 1)] for key in keys}
        ranges = TRAIN_RANGES if self.job.model.name in CATALOG else {}
        train = {key: float(f"{trial.suggest_float(key, *span, log=True):.2g}") for key, span in ranges.items()}
        return {"model": model, "train": train}
