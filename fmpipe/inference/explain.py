"""What each column contributes, measured by predicting with that column withheld."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.members import Withheld
from fmpipe.results import as_loss

MOST_IMPORTANCE_ROWS = 4_000


def columns(manifest: Manifest, arrays: Arrays) -> dict[str, Withheld]:
    """Return by feature its slots, the summaries of it or by it, and the rules that read it."""
    encoding, found = manifest.encoding, defaultdict[str, Withheld](lambda: Withheld(arrays.unseen))
    for encoded, place in zip(encoding.fields, encoding.places, strict=True):
        found[encoded.name].slots += range(place.start, place.stop)
    for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True):
        for position, owner in enumerate(summary.owners, start=place.start):
            found[owner].summaries.append(position)
    for name in manifest.objective.further_inputs(encoding, manifest.spec):
        found.setdefault(name, Withheld(arrays.unseen))
    for position, rule in ((n, rule) for n, rule in enumerate(encoding.rules) if rule.from_features):
        typical = manifest.rules[rule.name].typical if rule.name in manifest.rules else 0.0
        found[rule.owner].rules[position] = typical
        if rule.rates_of:
            found[rule.owner].run_rate = typical
    return {name: replace(withheld, names=frozenset([name])) for name, withheld in found.items()}


def without_each(bundle: Bundle, arrays: Arrays, rows: Indices) -> Iterator[tuple[str, Floats]]:
    """Yield each column's name, and the predictions (len(rows), outputs) without it."""
    for name, withheld in columns(bundle.manifest, arrays).items():
        yield name, bundle.predict(arrays, rows, withheld)


def importance(bundle: Bundle, arrays: Arrays) -> dict[str, float]:
    """Return how much withholding each column worsens the criterion on a sample of the valid split, largest first."""
    rows, objective = arrays.sample("valid", MOST_IMPORTANCE_ROWS), bundle.manifest.objective
    truth = arrays.truth(rows)
    whole = objective.error(bundle.predict(arrays, rows), truth)
    changes = {name: objective.error(found, truth) - whole for name, found in without_each(bundle, arrays, rows)}
    rises = {name: as_loss(objective.criterion, change) + 0.0 for name, change in changes.items()}
    return dict(sorted(rises.items(), key=lambda item: -item[1]))
