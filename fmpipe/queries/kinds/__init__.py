"""The query kinds, and which one a job has."""

from fmpipe.job.data_spec import DataSpec
from fmpipe.queries.kinds.candidates import CandidateQueries, CandidateTrainingQueries
from fmpipe.queries.kinds.event import EventQueries
from fmpipe.queries.kinds.forecast import ForecastQueries
from fmpipe.queries.kinds.label_table import ActiveLabelQueries, ListedLabelQueries
from fmpipe.queries.kinds.plain_table import PlainTableQueries
from fmpipe.queries.kinds.ranking import HorizonRanking, NextBasketRanking
from fmpipe.queries.task import QueryKind


def kind_of(spec: DataSpec) -> QueryKind:
    if spec.target.item:
        return HorizonRanking(spec) if spec.target.horizon else NextBasketRanking(spec)
    if spec.target.aggregate:
        return ForecastQueries(spec)
    if spec.target.path:
        return ActiveLabelQueries(spec) if spec.target.active_within else ListedLabelQueries(spec)
    if spec.candidates:
        return CandidateQueries(spec) if spec.scoring else CandidateTrainingQueries(spec)
    return EventQueries(spec) if spec.events.entity else PlainTableQueries(spec)
