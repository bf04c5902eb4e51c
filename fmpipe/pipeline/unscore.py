"""Taking days out of the score tables."""

from datetime import date

from fmpipe.guards.memory import Memory
from fmpipe.job import Job
from fmpipe.job.days import every_day
from fmpipe.pipeline.shared_scores import claimed_table
from fmpipe.results import UnscoreResult
from fmpipe.scoring.monitoring_table import read_monitoring_table, write_monitoring_table
from fmpipe.scoring.published_table import remove_published
from fmpipe.scoring.score_table import day_file, scored_days
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.sinks.opening import place_of


def unscore(job: Job, workspace: Workspace, first: date, last: date) -> UnscoreResult:
    """Remove the days from the published table, the Parquet table and its shadow, with what monitoring has of them."""
    table, days = claimed_table(job, workspace), set(every_day(first, last))
    with workspace.lock(f"daily-{job.name}"):
        # The published table comes first, so that a kill leaves no day there without its record.
        removed = set(remove_published(job, workspace, days, for_good=True) if job.output.publish else ())
        removed |= days & set(scored_days(table))
        for each in (table, workspace.shadow(job.name)):
            for day in days & set(scored_days(each)):
                files.remove(day_file(each, day))
    with workspace.lock(f"monitoring-{job.name}"):
        entries = read_monitoring_table(file := workspace.monitoring_table(job.name))
        if any(entry.day in days for entry in entries):
            write_monitoring_table(file, [entry for entry in entries if entry.day not in days])
    with Memory.changing(workspace, job.name) as memory:
        memory.drop_days(days.__contains__)
    return UnscoreResult(dates=sorted(removed), path=table, published=place_of(job) if job.output.publish else None)
