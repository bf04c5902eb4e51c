"""The job file: its sections, and reading it."""

from fmpipe.job.data import Events, Features
from fmpipe.job.operation import Monitor, Promotion, Retention, Schedule
from fmpipe.job.question import Candidates, Output, Split, Target
from fmpipe.job.related import Related
from fmpipe.job.sections import Job, Model, Resources, Train

__all__ = [
    "Candidates",
    "Events",
    "Features",
    "Job",
    "Model",
    "Monitor",
    "Output",
    "Promotion",
    "Related",
    "Resources",
    "Retention",
    "Schedule",
    "Split",
    "Target",
    "Train",
]
