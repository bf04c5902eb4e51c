"""The section `[treatment]`, which says who was acted on, and when."""

from typing import TYPE_CHECKING

from fmpipe.job.data import TableKeys
from fmpipe.job.values import Columns, Duration

if TYPE_CHECKING:
    from fmpipe.job.sections import Job

TREATMENT = "treatment"
"""The name of its table among the other tables."""


class Treatment(TableKeys):
    time: str
    on: Columns = []
    lasts: Duration | None = None
    control: str | None = None


def treatment_faults(job: "Job", treatment: Treatment) -> dict[str, object]:
    """Return by message whether each fault is there."""
    return {
        "[treatment] needs events.entity": not job.events.entity,
        "[treatment] weighs one label for each query, and a ranking has a list. Remove it": job.target.item,
        f"[treatment] is the table '{TREATMENT}'. Give [related.{TREATMENT}] another name": TREATMENT in job.related,
        "treatment.lasts has no default without a horizon. Say how long a treatment may change the outcome": not (
            treatment.lasts or job.target.horizon
        ),
        "treatment.on must name one column for each of events.entity": len(treatment.on)
        not in (0, len(job.events.entity)),
    }
