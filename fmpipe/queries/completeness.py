"""When a label is complete. Training, the gate, refits, backtests and monitoring all ask the macros created here.

A label is complete once its horizon and its delay have passed within the data, and no events are missing from its
horizon. One that is filled in earlier is biased, since whatever comes late is absent from it.
"""

from dataclasses import asdict, dataclass, field
from datetime import date, timedelta

from fmpipe.events.coverage import Coverage, Gap
from fmpipe.job import Target
from fmpipe.job.values import DAY, seconds
from fmpipe.tables.warehouse import Connection, with_texts

_WEEK = 7
_LEAST_SHARE_OF_HORIZON = 0.05
"""Gaps that are shorter together, as a public holiday is within a month, change hardly any label."""


@dataclass(frozen=True)
class Completeness:
    horizon: str = "0 days"
    delay: str = "0 days"
    lead: str = "0 days"
    first: date = date.min
    """The first day on which a horizon may begin."""
    until: date = date.max
    """The day by whose start a label must be complete."""
    gaps: list[tuple[date, date]] = field(default_factory=list)
    """The first and last days of the stretches that no horizon may touch."""

    def create_macros(self, db: Connection, log: Coverage) -> None:
        """Create those of `sql/queries/completeness.sql`. They last as long as the warehouse."""
        empty = [*log.events.outages, *log.events.closures, *(gap[:2] for gap in log.gaps if gap.days >= _WEEK)]
        stretches = {"gaps": _as_list(self.gaps), "empty": _as_list(empty)}
        db.execute(with_texts("queries/completeness", **asdict(self) | stretches))


def _as_list(stretches: list[tuple[date, date]]) -> str:
    return f"[{', '.join(f'[{first}, {last}]' for first, last in stretches)}]"


def of_events(coverage: Coverage) -> Completeness:
    """Return when labels on events are complete. Where they take long, the first to be known are not typical."""
    if not (wait := coverage.usual_wait):
        return Completeness()
    newest = max(day + timedelta(max(lags)) for day, lags in coverage.lags.items())
    return Completeness(delay=f"{wait} days", until=newest + timedelta(1))


def of_listed_labels(target: Target, log: Coverage) -> Completeness:
    """Return when the rows of a table of labels are complete. The log tells how far time has come."""
    return Completeness(str(target.horizon), target.label_delay, until=log.complete_until or date.min)


def of_horizons(target: Target, log: Coverage, outcomes: Coverage) -> Completeness:
    """Return when aggregates over the table `outcomes` are complete. Beyond its span, events are unknown."""
    horizon, tables = str(target.horizon), (log, outcomes)
    gaps = {(gap.first, gap.last) for table in tables for gap in gaps_that_matter(table, horizon)}
    return Completeness(
        horizon,
        target.label_delay if seconds(target.label_delay) else f"{outcomes.usual_wait} days",
        target.lead,
        first=max(table.first_known_day or date.max for table in tables),
        until=min(table.complete_until or date.min for table in tables),
        gaps=sorted(gaps | {outage for table in tables for outage in table.events.outages}),
    )


def of_exits(target: Target, log: Coverage, population: Coverage) -> Completeness:
    """Return when a population's exits are complete: as far as the log has come, and the table has kept changing."""
    until = log.complete_until or date.min
    changed = max((day for day in population.changes if day <= until), default=until)
    bounds = log.first_known_day or date.max, min(until, changed + timedelta(1))
    return Completeness(
        str(target.horizon), target.label_delay, target.lead, *bounds, sorted(population.events.outages)
    )


def gaps_that_matter(coverage: Coverage, horizon: str) -> list[Gap]:
    """Return the gaps that, with those near them, take a noticeable part of a horizon."""
    days = seconds(horizon) / DAY

    def missing_near(gap: Gap) -> int:
        return sum(other.days for other in coverage.gaps if abs((other.first - gap.first).days) <= days / 2)

    return [gap for gap in coverage.gaps if missing_near(gap) >= _LEAST_SHARE_OF_HORIZON * days]


def gap_warnings(coverage: Coverage, horizon: str | None, table: str, section: str) -> list[str]:
    """Name a table's gaps, and what follows from them for labels that are made over a `horizon` of it."""
    if not coverage.gaps:
        return []
    found = f"{table} has no events {_named(coverage.gaps)}, though such days usually have some."
    if horizon and (blocking := gaps_that_matter(coverage, horizon)):
        which = "them" if blocking == coverage.gaps else f"those {_named(blocking)}"
        found += f" No label is made from a horizon that touches {which}."
    return [
        f"{found} If data is missing, restore it, or list the days in {section}.outages. If nothing happened on them, "
        f"list them in {section}.closures."
    ]


def _named(gaps: list[Gap]) -> str:
    longest = ", ".join(map(str, sorted(sorted(gaps, key=lambda gap: gap.days)[-3:])))
    return f"{longest}, and in {len(gaps) - 3} shorter gaps" if gaps[3:] else longest
