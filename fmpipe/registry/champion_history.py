"""Moving `@champion` forwards and back, and recording why.

The registered model's tag `champions` lists the champions in order. Each decision is a tag on the version it is about.
"""

import json
from datetime import UTC, datetime

from fmpipe.registry.store import CHALLENGER, CHAMPION, Registry
from fmpipe.results import PromoteResult
from fmpipe.runtime.errors import UserError

_TAG, _MOST_CHAMPIONS = "champions", 200
ROLLED_BACK = "rolled_back"


def past_champions(registry: Registry) -> list[int]:
    """Return the champions in order, up to the current one. One that was set by hand in MLflow counts as the newest."""
    champion = registry.aliases().get(CHAMPION)
    if champion is None:
        return []
    recorded = json.loads(registry.client.get_registered_model(registry.name).tags.get(_TAG, "[]"))
    return recorded if recorded[-1:] == [champion] else [*recorded, champion]


def record_decision(registry: Registry, result: PromoteResult) -> PromoteResult:
    """Record the decision on the versions it is about, and move the alias if the challenger was promoted."""
    for version in {result.challenger, result.champion if result.promoted else None} - {None}:
        _record(registry, version, result)
    if result.promoted and result.champion:
        _set_champions(registry, [*past_champions(registry), result.champion])
    return result


def check_rollback(registry: Registry, steps: int) -> list[int]:
    registry.resolve(None)
    champions = past_champions(registry)
    if steps >= len(champions):
        earlier = ", ".join(map(str, champions[:-1])) or "none"
        raise UserError(f"Cannot go back {steps} from version {champions[-1]}. The earlier champions are: {earlier}.")
    return champions


def roll_back(registry: Registry, steps: int, why: str | None) -> PromoteResult:
    champions = check_rollback(registry, steps)
    kept, dropped = champions[:-steps], champions[-steps:]
    with registry.workspace.scratch() as scratch:
        registry.download(kept[-1], scratch)  # which refuses a damaged one
    result = PromoteResult(
        promoted=True,
        champion=kept[-1],
        challenger=registry.aliases().get(CHALLENGER),
        reason=f"Rolled back from version {champions[-1]}" + (f": {why}" if why else "."),
    )
    for version in dict.fromkeys([*dropped, kept[-1]]):
        _record(registry, version, result)
    for version in set(dropped) - {kept[-1]}:
        registry.tag(registry.original_of(version), ROLLED_BACK, "true")
    _set_champions(registry, kept)
    return result


def _set_champions(registry: Registry, champions: list[int]) -> None:
    """Move the alias, then store the list. If the run dies in between, the move looks like one made by hand."""
    registry.point(CHAMPION, champions[-1])
    registry.client.set_registered_model_tag(registry.name, _TAG, json.dumps(champions[-_MOST_CHAMPIONS:]))


def _record(registry: Registry, version: int | None, result: PromoteResult) -> None:
    assert version is not None
    number = 1 + sum(key.startswith("decision.") for key in registry.tags(version))
    decision = {"at": datetime.now(UTC).isoformat(timespec="seconds"), **result.model_dump(mode="json")}
    registry.tag(version, f"decision.{number}", json.dumps(decision))
    registry.client.update_model_version(registry.name, str(version), description=result.reason)
