"""Judging the challenger against the champion, and going back to an earlier champion."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from fmpipe.evaluation import gate
from fmpipe.evaluation.unchecked import undated_features
from fmpipe.events.store import EventStore
from fmpipe.features.encoder import Encoded, write_arrays
from fmpipe.inference.bundle import Bundle, Manifest, read_manifest
from fmpipe.inference.bundle_format import validated_in
from fmpipe.job import Job, Target
from fmpipe.pipeline.live_scores import live_scores
from fmpipe.pipeline.notifications import alert
from fmpipe.pipeline.questions import differences, stored_spec
from fmpipe.queries.building import Queries, held_out_queries
from fmpipe.queries.matching import rows_in_common
from fmpipe.registry import champion_history
from fmpipe.registry.store import CHAMPION, Registry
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
        if registry.aliases().get(CHAMPION) != champion:
            verdict = replace(verdict, better=False, reason="@champion was moved meanwhile. Promote again.")
        facts = asdict(verdict)
        before, champion = champion, challenger if facts.pop("better") else registry.aliases().get(CHAMPION)
        learned = read_manifest(bundle).learned if verdict.better else None
        result = PromoteResult(
            promoted=verdict.better, champion=champion, challenger=challenger, learned=learned, **facts
        )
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
    live: Callable[[Queries, gate.ComparedModel], gate.Published | None] | None = None,
) -> gate.Verdict:
    """Compare the validated models of two bundles on the test queries that they share.

    Each reads today's data by its own spec. `live` finds what the champion has published for its queries.
    """
    ours = Bundle.load(validated_in(challenger), job.train.scoring_device)
    theirs = champion and Bundle.load(validated_in(champion), job.train.scoring_device)
    scoring = read_manifest(challenger)
    is_refresh = bool(champion and job.promotion.refresh and refreshes(scoring, read_manifest(champion), job))
    has_adapted = scoring.learned.shows_a_change_since(ours.manifest.learned)
    if theirs and (changes := differences(theirs.manifest.spec, ours.manifest.spec)):
        return gate.incomparable(f"[target] has changed since the champion was trained ({changes} now)")
    split = theirs and gate.later_split(ours.manifest.spec.split, theirs.manifest.spec.split)
    runner, asked = session.runner, ours.manifest.spec

    def encode_tests(bundle: Bundle) -> tuple[Encoded, dict[str, str]]:
        spec = bundle.manifest.spec.reading(job)
        # Live scoring sees an event as it first arrived, also with a model that was trained on its corrections.
        targets = {name: _sampled_like(own, asked.targets[name]) for name, own in spec.targets.items()}
        changes = {"split": split or spec.split, "target": _sampled_like(spec.target, asked.target), "targets": targets}
        task = task_of(spec).with_spec(**changes, first_revision=True)
        logs = stack.enter_context(session.load(task, as_of))
        queries = runner.step("build-queries", held_out_queries, task, logs)
        encoded = runner.step("write-arrays", write_arrays, queries, bundle.manifest.encoding)
        return encoded, undated_features(task, logs.log)

    def compare(
        first: gate.ComparedModel, second: gate.ComparedModel | None = None, published: gate.Live | None = None
    ) -> gate.Verdict:
        with progress.stage("Comparing"):
            return runner.step("compare", gate.judge, first, second, job.promotion, published, is_refresh, has_adapted)

    with ExitStack() as stack:
        our_tests, undated = encode_tests(ours)
        if not theirs:
            return compare(gate.ComparedModel(ours, our_tests.arrays, our_tests.arrays.rows("test"), undated))
        try:
            their_tests, _ = encode_tests(theirs)
        except UserError as error:
            return gate.incomparable(f"the champion cannot read today's data ({str(error).rstrip('.')})")
        our_rows, their_rows = rows_in_common(our_tests.queries, their_tests.queries)
        rival = gate.ComparedModel(theirs, their_tests.arrays, their_rows)
        published = partial(live, their_tests.queries) if live else None
        return compare(gate.ComparedModel(ours, our_tests.arrays, our_rows, undated), rival, published)


def _sampled_like(target: Target, other: Target) -> Target:
    return target.model_copy(update=other.model_dump(include={"every", "label_delay"}))


def _judge_against(
    session: Session, job: Job, registry: Registry, bundle: Path, champion: int | None, as_of: date | None
) -> gate.Verdict:
    workspace = registry.workspace
    if not champion:
        return judge(session, job, bundle, None, as_of)
    if not registry.exists(original := registry.original_of(champion)):
        return gate.incomparable(f"the champion is a refit of version {original}, which has been deleted")

    rival = session.runner.step("fetch-model", registry.download, original, session.new_folder())

    def live(queries: Queries, model: gate.ComparedModel) -> gate.Published | None:
        found = live_scores(table_of(job, workspace), champion, stored_spec(registry, champion), model, queries)
        return found and replace(found, by_refit=champion != original or validated_in(rival) != rival)

    verdict = judge(session, job, bundle, rival, as_of, live)
    return replace(verdict, evidence=verdict.evidence and verdict.evidence | {"against_version": original})


def _alert_if_question_changed(
    job: Job, registry: Registry, before: int | None, result: PromoteResult, runner: Runner
) -> PromoteResult:
    """Tell the table's readers if the new champion's scores mean something else than those before."""
    if not (result.promoted and before and result.champion):
        return result
    try:
        old, new = stored_spec(registry, before), stored_spec(registry, result.champion)
    except Damaged:  # replacing a damaged champion must work
        return result
    if changes := differences(old, new):
        warning = (
            f"The new champion, version {result.champion}, answers another question than version {before}: {changes} "
            "now. Scores from now on cannot be compared with earlier ones."
        )
    elif gone := [name for name in old.heads if name not in new.heads]:
        warning = (
            f"The new champion, version {result.champion}, no longer predicts {', '.join(gone)}. To keep the columns "
            "of a for_each, list them in values."
        )
    else:
        return result
    alert(job, registry.workspace, runner, "the question has changed", [warning])
    return result.model_copy(update={"warnings": runner.warn([warning])})


def refreshes(challenger: Manifest, champion: Manifest, job: Job) -> bool:
    """Whether the challenger is the champion's own job, trained on newer labels."""
    times = challenger.spec.split.test_from, champion.spec.split.test_from
    is_newer = times[0] > times[1] if times[0] and times[1] else challenger.learned.rows > champion.learned.rows
    is_newer &= (challenger.learned.until, challenger.learned.rows) != (champion.learned.until, champion.learned.rows)
    return (
        is_newer and champion.blends in (None, challenger.blends) and _recipe(challenger, job) == _recipe(champion, job)
    )


def _recipe(manifest: Manifest, job: Job) -> object:
    """Return all that a job file decides of a model, apart from its split, and from where it reads and runs."""
    reading = {"durations", "exact_keys"}
    left_out: dict[str, Any] = dict.fromkeys(
        ["split", "stride", "cell_formats", "first_revision", "known_at_day_end"], True
    )
    spec = manifest.spec.reading(job).model_dump(
        exclude=left_out | {"events": reading, "related": {"__all__": reading}, "targets": {"__all__": {"values"}}}
    )
    train = manifest.train.model_dump(
        exclude={"device", "processes", "hosts", "cuda_graphs", "mixed_precision", "minutes"}
    )
    return spec, manifest.model, manifest.settings, manifest.tree_settings, train
