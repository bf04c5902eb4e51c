"""Moving `@champion` forwards and back, and recording why.

The registered model's tag `champions` lists the champions in order. Each decision is a tag on the version it is about.
"""

import json
from datetime import UTC, datetime
from itertools import groupby

from fmpipe.registry.store import CHALLENGER, CHAMPION, Registry, ignoring
from fmpipe.results import PromoteResult
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.terms import option

_CHAMPIONS, _AWAITING, _MOST_CHAMPIONS = "champions", "awaiting_approval", 200
ROLLED_BACK = "rolled_back"


def past_champions(registry: Registry) -> list[int]:
    """Return the champions in order, without deleted ones. One that was set by hand in MLflow counts as the newest."""
    champion, recorded = registry.aliases().get(CHAMPION), _listed(registry, _CHAMPIONS)
    return recorded if champion is None or recorded[-1:] == [champion] else [*recorded, champion]


def awaiting_approval(registry: Registry) -> list[int]:
    """Return the versions that have passed the gate in manual mode since the champion last changed."""
    return _listed(registry, _AWAITING)


def version_to_promote(registry: Registry, version: int | None, approving: bool) -> int:
    """Return the version named, or else the one that awaits the approval, or else the challenger."""
    if version is not None:
        return registry.resolve(version)
    waiting = awaiting_approval(registry) if approving else []
    if waiting[1:]:
        raise UserError(f"Versions {', '.join(map(str, waiting))} await approval. Name one with {option('version')}.")
    return waiting[0] if waiting else registry.challenger()


def record_decision(registry: Registry, result: PromoteResult, awaits_approval: bool = False) -> PromoteResult:
    """Record the decision on the versions it is about, and move the alias if the challenger was promoted."""
    for version in {result.challenger, result.champion if result.promoted else None} - {None}:
        _record(registry, version, result, result.reason)
    if result.promoted and result.champion:
        _set_champions(registry, [*past_champions(registry), result.champion])
    else:
        others = [version for version in awaiting_approval(registry) if version != result.challenger]
        waiting = [*others, *([result.challenger] if awaits_approval else [])][-_MOST_CHAMPIONS:]
        registry.client.set_registered_model_tag(registry.name, _AWAITING, json.dumps(waiting))
    return result


def plan_rollback(registry: Registry, steps: int) -> tuple[list[int], list[int]]:
    """Return the champions that stay, and those that go. Going back from one that was deleted is the first step."""
    champions, current = past_champions(registry), registry.aliases().get(CHAMPION)
    if not champions:
        registry.resolve(None)
    earlier = champions[:-1] if current else champions
    if steps > len(earlier):
        origin, listed = (f" from version {current}" if current else ""), ", ".join(map(str, earlier)) or "none"
        raise UserError(f"Cannot go back {steps}{origin}. The earlier champions that still exist are: {listed}.")
    stay = len(earlier) - steps + 1
    return champions[:stay], champions[stay:]


def roll_back(registry: Registry, steps: int, why: str | None) -> PromoteResult:
    kept, dropped = plan_rollback(registry, steps)
    with registry.workspace.scratch() as scratch:
        registry.download(kept[-1], scratch)  # which refuses a damaged one
    current, because = registry.aliases().get(CHAMPION), f": {why}" if why else "."
    origin = f"version {current}" if current else "a deleted version"
    challenger, reason = registry.aliases().get(CHALLENGER), f"Rolled back from {origin}{because}"
    result = PromoteResult(promoted=True, champion=kept[-1], challenger=challenger, reason=reason)
    for version in set(dropped) - {kept[-1]}:
        _record(registry, version, result, f"Rolled back to version {kept[-1]}{because}")
        if registry.exists(original := registry.original_of(version)):
            registry.tag(original, ROLLED_BACK, "true")
    _record(registry, kept[-1], result, f"The champion again, in place of {origin}.")
    _set_champions(registry, kept)
    return result


def _listed(registry: Registry, tag: str) -> list[int]:
    """Return the versions in a tag of the registered model that still exist."""
    with ignoring("RESOURCE_DOES_NOT_EXIST"):
        versions = json.loads(registry.client.get_registered_model(registry.name).tags.get(tag, "[]"))
        return [version for version, _ in groupby(filter(registry.exists, versions))]
    return []


def _set_champions(registry: Registry, champions: list[int]) -> None:
    """Move the alias, then store the list. If the run dies in between, the move looks like one made by hand."""
    registry.point(CHAMPION, champions[-1])
    registry.client.set_registered_model_tag(registry.name, _CHAMPIONS, json.dumps(champions[-_MOST_CHAMPIONS:]))
    registry.client.set_registered_model_tag(registry.name, _AWAITING, "[]")
    registry.back_up()


def _record(registry: Registry, version: int | None, result: PromoteResult, description: str) -> None:
    assert version is not None
    number = 1 + sum(key.startswith("decision.") for key in registry.tags(version))
    decision = {"at": datetime.now(UTC).isoformat(timespec="seconds"), **result.model_dump(mode="json")}
    registry.tag(version, f"decision.{number}", json.dumps(decision))
    registry.client.update_model_version(registry.name, str(version), description=description)
