"""How the treatments meet each query's label."""

from fmpipe.events.related import CONTROL, ChangingAttributes
from fmpipe.job.related import POPULATION
from fmpipe.job.values import spelled
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, literal, only_row, run

EXPOSURE = ("treated_after", "left_after", "control", "held_out")


def lasting(task: Task) -> str:
    """Return how long a treatment may change the outcome."""
    assert task.spec.treatment is not None
    return str(task.spec.treatment.lasts or task.spec.target.horizon)


def name_treatment_rows(db: Connection, task: Task) -> None:
    """Create the view `treatment_rows`, with the `entity`, `time` and `is_control` of each one who was chosen."""
    table, keys = task.treatments, task.spec.treatment
    assert table is not None
    assert keys is not None
    rows, flag = (
        f"{table.database}.events",
        f"coalesce(as_flag({CONTROL}) = 'true', false)" if keys.control else "false",
    )
    if keys.control and (
        odd := only_row(db.execute(f"SELECT min(unread({CONTROL}, as_flag({CONTROL}))) FROM {rows}"))[0]
    ):
        raise UserError(
            f"treatment.control: '{keys.control}' has '{odd}'. It must be true for one who was left alone, and false "
            "or empty for one who was treated. Map it in treatment.sql."
        )
    db.execute(f"CREATE OR REPLACE TEMP VIEW treatment_rows AS SELECT entity, time, {flag} AS is_control FROM {rows}")


def exposures(db: Connection, task: Task, rows: str, until: str = "'infinity'") -> str:
    """Return a table with the `EXPOSURE` of each entity and cutoff in `rows`. Treatments count up to `until`."""
    spec, heads = task.spec, [head.target for head in task.spec.heads.values()]
    name_treatment_rows(db, task)
    longest = max(heads, key=lambda target: target.waits(-1))
    reach = f"{longest.lead} {(longest.horizons or [longest.horizon or spelled(0)])[-1]}"
    db.execute(f"""CREATE OR REPLACE TEMP TABLE exposed AS
                   SELECT entity, cutoff, cutoff - {literal(lasting(task))}::INTERVAL AS since,
                       least(cutoff + {literal(reach)}::INTERVAL, max({until}::TIMESTAMPTZ)) AS ends
                   FROM {rows} GROUP BY entity, cutoff""")
    members = (each for each in task.related if each.name == POPULATION and isinstance(each, ChangingAttributes))
    exits = next((each.outcomes for each in members), "(FROM treatment_rows WHERE false)")
    db.execute(f"CREATE OR REPLACE TEMP VIEW exit_rows AS SELECT entity, time FROM {exits}")
    holdout = 0 if spec.treatment and spec.treatment.control else spec.output.holdout or 0
    run(db, "queries/exposures", lasts=lasting(task), reach=reach, holdout=holdout)
    return "exposures"
