"""A day as a morning reads it from its cache, and as a run from nothing does."""

from datetime import timedelta

from fmpipe.events.store import EventStore
from fmpipe.storage.workspace import Workspace
from tests.jobs import day_inputs, differing
from tests.logs import DAY


class Morning:
    """One day as a model reads it, with all that `daily` uses."""

    def __init__(self, bundle, job, day, **options):
        self.inputs, log, fingerprints = day_inputs(bundle, job, day, guarded=True, **options)
        self.facts = [log.first_day, log.last_day, log.newest, log.rows_by_day, log.cell_formats, len(log.bad_rows)]
        month = [day - timedelta(n) for n in range(30)]
        self.facts += [fingerprints, [[profile.days.get(each) for each in month] for profile in log.profiles]]
        self.events = log.events


def incremental(bundle, job, folder, day=DAY, as_of=None):
    with EventStore.of_morning(job, Workspace(folder / "workspace")) as store:
        found = Morning(bundle, job, day, as_of=as_of, store=store)
    found.cache = next(iter(store.caches.values()))
    return found


def assert_as_from_nothing(bundle, job, folder, day=DAY, as_of=None):
    ours, whole = incremental(bundle, job, folder, day, as_of), Morning(bundle, job, day, as_of=as_of, every_row=True)
    assert not differing(ours.inputs, whole.inputs)
    assert ours.facts == whole.facts
    return ours
