"""`features.groups` and `features.crosses`, or their defaults, as positions among a query's flat fields."""

from itertools import combinations

from fmpipe.batches.encoding import Encoding, Level
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import fold

MOST_CROSSED_BY_DEFAULT = 10


def with_layout(encoding: Encoding, spec: DataSpec) -> Encoding:
    return encoding.model_copy(update={"groups": _groups(encoding, spec), "crosses": _crosses(encoding, spec)})


def _groups(encoding: Encoding, spec: DataSpec) -> list[list[int]]:
    """Return the job's groups, then groups of the other fields: the entity's, the query's own, and the context."""
    named = {fold(name): group for group, names in spec.features.groups.items() for name in names}
    entity = set(map(fold, spec.events.entity))
    homes = [
        named.get(fold(field.name), 0 if fold(field.name) in entity else 1 if field.from_user else 2)
        for field in encoding.own_fields
    ]
    homes += [2 if subject[0].across_entities else 0 for subject in encoding.subjects]
    if len(set(homes)) == 1:  # a plain table says nothing about its columns, so take them by thirds
        homes = [3 * position // len(homes) for position in range(len(homes))]
    order = [*spec.features.groups, 0, 1, 2]
    return [[n for n, home in enumerate(homes) if home == group] for group in order if group in homes]


def _crosses(encoding: Encoding, spec: DataSpec) -> list[list[int]]:
    """Return the job's crosses or, by default, all pairs of the first few single-valued fields, the user's first."""
    discrete = {n: field for n, field in enumerate(encoding.own_fields) if not isinstance(field, Level)}
    if crosses := spec.features.crosses:
        position = {fold(field.name): n for n, field in discrete.items()}
        return [[position[fold(name)] for name in cross] for cross in crosses]
    single = sorted((n for n in discrete if discrete[n].slots == 1), key=lambda n: not discrete[n].from_user)
    return [list(pair) for pair in combinations(single[:MOST_CROSSED_BY_DEFAULT], 2)]
