"""Judging the challenger against the champion, and going back to an earlier champion."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path

from fmpipe.evaluation import gate
from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.evaluation.evaluate import baseline_of_refit
from fmpipe.evaluation.unchecked import undated_features
from fmpipe.events.store import EventStore
from fmpipe.features.encoder import Encoded, write_arrays
from fmpipe.inference.bundle import Bundle, read_manifest
from fmpipe.job import Job
from fmpipe.pipeline.fit import refit
from fmpipe.pipeline.live_scores import live_scores
from fmpipe.pipeline.notifications import alert
from fmpipe.pipeline.questions import differences, stored_spec
from fmpipe.pipeline.train import cached_dataset
from fmpipe.queries.building import Queries, held_out_queries
from fmpipe.queries.matching import rows_in_common
from fmpipe.registry import champion_history
from fmpipe.registry.store import CHAMPION, Registry
from fmpipe.registry.tracking import tracked
from fmpipe.reports.views import logged
from fmpipe.results import PromoteResult
from fmpipe.runtime import progress
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.runtime.terms import command, option
from fmpipe.scoring.score_table import table_of
from fmpipe.session import Session
from fmpipe.storage.workspace import Workspace
from fmpipe.tasks import task_of


def promote(
    job: Job,
    workspace: Workspace,
    as_of: date | None = None,
    forced_because: str | None = None,
    approved: bool = False,
    runner: Runner = PLAIN_RUNNER,
    version: int | None = None,
    store: EventStore | None = None,
) -> PromoteResult:
    """Make `version`, by default the challenger, the champion if it is better, or if a reason to force it is given."""
    registry = Registry(workspace, job.name)
    # MLflow has no compare-and-set, so the lock spans reading the aliases and moving one.
    with workspace.lock(f"promotion-{job.name}"), Session.of_job(job, workspace, runner, store) as session:
        challenger, champion = (
            champion_history.version_to_promote(registry, version, approved),
            registry.aliases().get(CHAMPION),
        )
        if registry.is_champion(challenger):
            refitted = "" if challenger == champion else f", refitted as version {champion}"
            reason = f"Version {challenger} is already the champion{refitted}."
            return logged(
                runner, PromoteResult(promoted=False, champion=champion, challenger=challenger, reason=reason)
            )
        bundle = runner.step("fetch-model", registry.download, challenger, session.new_folder())
        if forced_because:
            verdict = gate.Verdict(True, f"Forced: {forced_because}")
        elif champion_history.ROLLED_BACK in registry.tags(challenger):
            verdict = gate.Verdict(False, f"It was rolled back. To promote it again, use {option('force')}.")
        else:
            verdict = _judge_against(session, job, registry, bundle, champion, as_of)
        if waits := verdict.better and job.promotion.mode == "manual" and not (forced_because or approved):
            waiting = (
                f"promotion.mode is 'manual': to accept it, run {command('promote', approve=True, version=challenger)}."
            )
            verdict = replace(verdict, better=False, reason=f"{verdict.reason} {waiting}")
        winner = challenger
        if verdict.better and job.promotion.refit and not forced_because:
            winner = _refit(session, job, registry, challenger, bundle, as_of)
            verdict = replace(verdict, reason=f"{verdict.reason} It was refitted on all labels as version {winner}.")
        if registry.aliases().get(CHAMPION) != champion:
            verdict = replace(verdict, better=False, reason="@champion was moved meanwhile. Promote again.")
        facts = asdict(verdict)
        before, champion = champion, winner if facts.pop("better") else registry.aliases().get(CHAMPION)
        result = PromoteResult(promoted=verdict.better, champion=champion, challenger=challenger, **facts)
        runner.step("record-decision", champion_history.record_decision, registry, result, waits)
        if not result.promoted:
            runner.flag(f"Version {challenger} was not promoted.")
        return _alert_if_question_changed(job, registry, before, logged(runner, result), runner)


def rollback(
    job: Job, workspace: Workspace, steps: int = 1, reason: str | None = None, runner: Runner = PLAIN_RUNNER
) -> PromoteResult:
    """Make an earlier champion the champion again."""
    with workspace.lock(f"promotion-{job.name}"):
        before = (registry := Registry(workspace, job.name)).aliases().get(CHAMPION)
        result = runner.step("roll-back", champion_history.roll_back, registry, steps, reason)
        return _alert_if_question_changed(job, registry, before, logged(runner, result), runner)


def judge(
    session: Session,
    job: Job,
    challenger: Path,
    champion: Path | None,
    as_of: date | None = None,
    live: Callable[[gate.ComparedModel, Queries], gate.Published | None] | None = None,
) -> gate.Verdict:
    """Compare two bundles on the test queries that they share. Each reads today's data by its own spec.

    `live` finds what the champion has published for its queries.
    """
    ours = Bundle.load(challenger, job.train.scoring_device)
    theirs = champion and Bundle.load(champion, job.train.scoring_device)
    if theirs and (changes := differences(theirs.manifest.spec, ours.manifest.spec)):
        return gate.incomparable(f"[target] has changed since the champion was trained ({changes} now)")
    split = theirs and gate.later_split(ours.manifest.spec.split, theirs.manifest.spec.split)
    sampling = ours.manifest.spec.target.model_dump(include={"every", "label_delay"})

    runner = session.runner

    def encode_tests(bundle: Bundle) -> tuple[Encoded, dict[str, str]]:
        spec = bundle.manifest.spec.reading(job)
        # Live scoring sees an event as it first arrived, also with a model that was trained on its corrections.
        changes = {"split": split or spec.split, "target": spec.target.model_copy(update=sampling)}
        task = task_of(spec).with_spec(**changes, first_revision=True)
        logs = stack.enter_context(session.load(task, as_of))
        queries = runner.step("build-queries", held_out_queries, task, logs)
        encoded = runner.step("write-arrays", write_arrays, queries, bundle.manifest.encoding)
        return encoded, undated_features(task, logs.log)

    def compare(
        first: gate.ComparedModel, second: gate.ComparedModel | None = None, published: gate.Published | None = None
    ) -> gate.Verdict:
        with progress.stage("Comparing"):
            return runner.step("compare", gate.judge, first, second, job.promotion, published)

    with ExitStack() as stack:
        our_tests, undated = encode_tests(ours)
        if not theirs:
            return compare(gate.ComparedModel(ours, our_tests.arrays, our_tests.arrays.rows("test"), undated))
        try:
            their_tests, _ = encode_tests(theirs)
        except UserError as error:
            return gate.incomparable(f"the champion cannot read today's data ({str(error).rstrip('.')})")
        our_rows, their_rows, same_labels = rows_in_common(our_tests.queries, their_tests.queries)
        if not same_labels:
            return gate.incomparable("the two models' SQL gives the same rows different labels")
        rival = gate.ComparedModel(theirs, their_tests.arrays, their_rows)
        published = live(rival, their_tests.queries) if live else None
        return compare(gate.ComparedModel(ours, our_tests.arrays, our_rows, undated), rival, published)


def _judge_against(
    session: Session, job: Job, registry: Registry, bundle: Path, champion: int | None, as_of: date | None
) -> gate.Verdict:
    workspace = registry.workspace
    if not champion:
        return judge(session, job, bundle, None, as_of)
    # A refit has learned from the test rows, so the version that it was made from is judged in its place.
    if not registry.exists(original := registry.original_of(champion)):
        return gate.incomparable(f"the champion is a refit of version {original}, which has been deleted")

    def live(model: gate.ComparedModel, queries: Queries) -> gate.Published | None:
        found = live_scores(table_of(job, workspace), champion, stored_spec(registry, champion), model, queries)
        return found and replace(found, by_refit=champion != original)

    rival = session.runner.step("fetch-model", registry.download, original, session.new_folder())
    verdict = judge(session, job, bundle, rival, as_of, live)
    return replace(verdict, evidence=verdict.evidence and verdict.evidence | {"against_version": original})


def _alert_if_question_changed(
    job: Job, registry: Registry, before: int | None, result: PromoteResult, runner: Runner
) -> PromoteResult:
    """Tell the table's readers if the new champion's scores mean something else than those before."""
    if not (result.promoted and before and result.champion):
        return result
    try:
        changes = differences(stored_spec(registry, before), stored_spec(registry, result.champion))
    except Damaged:  # replacing a damaged champion must work
        return result
    if not changes:
        return result
    warning = (
        f"The new champion, version {result.champion}, answers another question than version {before}: {changes} now. "
        "Scores from now on cannot be compared with earlier ones."
    )
    alert(job, registry.workspace, runner, "the question has changed", [warning])
    return result.model_copy(update={"warnings": runner.warn([warning])})


def _refit(session: Session, job: Job, registry: Registry, version: int, original: Path, as_of: date | None) -> int:
    """Train `version` again on all labels, and return the number that the result is registered under."""
    manifest, runner = read_manifest(original), session.runner
    spec = manifest.spec.reading(job)
    with (
        cached_dataset(job, registry.workspace, as_of, runner, session.store, refit=spec) as (dataset, scratch),
        tracked(registry, f"refit of version {version}", {}) as run,
    ):
        run.log_json("data.json", {key: str(value) for key, value in dataset.facts.items()})
        run.log_params({"data": dataset.facts})
        run.log_metrics({"rows": dataset.rows.model_dump()})
        bundle = runner.step("refit-model", refit, manifest, version, dataset, job.train.scoring_device)
        folder = bundle.save(scratch / "bundle")
        baseline_of_refit(bundle, dataset.arrays, dataset.profiles, DriftBaseline.load(original)).save(folder)
        return runner.step("register-model", run.register, folder, scratch, version)
