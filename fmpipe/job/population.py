"""The section `[population]`, which says who is predicted."""

from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import model_validator

from fmpipe.job.related import POPULATION, Related
from fmpipe.job.values import Section, fold
from fmpipe.storage.locations import DataLocation

if TYPE_CHECKING:
    from fmpipe.job.sections import Job

WHERE = "population.where"


class Eligibility(Section):
    """What a model keeps of a population, besides its table."""

    where: str | None = None
    since: str | None = None
    until: str | None = None


class Population(Related):
    path: DataLocation | None = None  # type: ignore[assignment]
    where: str | None = None

    _has_default_key: ClassVar[bool] = True

    @property
    def eligibility(self) -> Eligibility:
        return Eligibility(where=self.where, since=self.since, until=self.until)

    def as_related(self, entity: list[str]) -> dict[str, Related]:
        """Return its table by name, unless it is only a condition."""
        if not self.path:
            return {}
        keys = {key: value for key, value in self if key != "where"}
        keys["on"] = self.on or {name: name for name in entity}
        return {POPULATION: Related.model_construct(**keys)}

    @model_validator(mode="after")
    def _holds_attributes(self) -> Self:
        if self.time:
            raise ValueError("a population's rows hold from a time on. Name that column as since, and not as time")
        if not self.path and self.model_dump(exclude_defaults=True).keys() != {"where"}:
            raise ValueError("give the path of a table of who is eligible, or a condition as where")
        return self


def population_faults(job: "Job", population: Population) -> dict[str, object]:
    """Return by message whether each fault is there."""
    target, has_table = job.target, bool(population.path)
    is_by_entity = set(map(fold, population.on)) in (set(), set(map(fold, job.events.entity)))
    return {
        f"[population] is the table '{POPULATION}'. Give [related.{POPULATION}] another name": POPULATION
        in job.related,
        "[population] says who is forecast, so it needs a target with a horizon, and no table of labels": target.path
        or not target.horizon,
        "population.on must name the columns of events.entity": not is_by_entity,
        "the table of [population] takes the place of target.active_within. Remove that key": has_table
        and target.active_within != type(target).model_fields["active_within"].default,
        f"target.of = '{POPULATION}' counts exits, so [population] needs until, deleted or record": any(
            each.of == POPULATION for each in (target, *job.targets.values())
        )
        and not (population.until or population.deleted or population.record),
    }
