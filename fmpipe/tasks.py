"""All samplers and targets, and which of each a job has."""

from fmpipe.job.data_spec import DataSpec
from fmpipe.queries.candidates import CandidatePairs, LoggedCandidates
from fmpipe.queries.population import EligibleEntities, Members
from fmpipe.queries.sampler import Sampler
from fmpipe.queries.samplers import ActiveEntities, EachBasket, EachEvent, EachRow, ListedCutoffs, ListedThenActive
from fmpipe.queries.task import Task
from fmpipe.targets.columns import EventLabel, ListedLabel
from fmpipe.targets.forecast import Forecast
from fmpipe.targets.ranking.target import HorizonItems, NextBasket
from fmpipe.targets.several.target import SeveralTargets
from fmpipe.targets.survival.target import TimeToEvent
from fmpipe.targets.target import Target

SAMPLERS: list[type[Sampler]] = [
    EachEvent,
    EachRow,
    ActiveEntities,
    EligibleEntities,
    Members,
    EachBasket,
    ListedCutoffs,
    ListedThenActive,
    LoggedCandidates,
    CandidatePairs,
]
TARGETS: list[type[Target]] = [EventLabel, ListedLabel, Forecast, TimeToEvent, SeveralTargets, HorizonItems, NextBasket]


def task_of(spec: DataSpec) -> Task:
    (sampler,), (target,) = (
        [each for each in SAMPLERS if each.fits(spec)],
        [each for each in TARGETS if each.fits(spec)],
    )
    return Task(spec, sampler(spec), target(spec))
