"""A job's question in sentences, for a reader who has not seen the job file."""

from fmpipe.job import Target
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.related import POPULATION
from fmpipe.job.values import seconds


def question_lines(spec: DataSpec) -> list[str]:
    """Return what is predicted, for whom, and what a treatment changes about that."""
    asked = [f"{name or 'The score'} is {predicted(own.target)}." for name, own in spec.heads.items()]
    left_alone = (
        "Scores are the outcome if an entity is left alone. Labels that a treatment touched are left out, and the "
        "controls are weighted to stand in for them."
    )
    trial = f"This is a trial on {spec.sample or 1:.0%} of the entities."
    return [*asked, _population(spec), *([left_alone] if spec.treatment else []), *([trial] if spec.sample else [])]


def predicted(target: Target) -> str:
    rows = "exits from the population" if target.of == POPULATION else f"rows of {target.of}" if target.of else "events"
    rows += f" with {target.for_each} = {target.only_value}" if target.for_each else ""
    start = f"{target.lead} after the cutoff" if seconds(target.lead) else "the cutoff"
    span = f"in the {target.horizon} from {start}"
    if target.item:
        when = span if target.horizon else "next"
        return f"the order of the {target.top_k} values of '{target.item}' that an entity is likeliest to have {when}"
    if target.horizons:
        event = f"one of the entity's {rows}" + (f" meets {target.event}" if target.event else " comes")
        return f"the probability that {event} within {', '.join(target.horizons)} from {start}"
    if amount := {"count(*)>0": "any", "count(*)=0": "no"}.get("".join(target.sql.lower().split())):
        return f"the probability that the entity has {amount} {rows} {span}"
    subject = f"'{target.column}'" if target.column else f"{target.aggregate}, over the entity's {rows} {span},"
    forms = {
        "binary": f"the probability that {subject} is true",
        "multiclass": f"the probability of the likeliest class of {subject}",
    }
    return forms.get(target.kind, f"the expected value of {subject}").rstrip(",")


def _population(spec: DataSpec) -> str:
    target, entity, members = spec.target, " and ".join(spec.events.entity), spec.population
    if POPULATION in spec.related and members:
        who = f"each {entity} for whom a row of {spec.related[POPULATION].place} holds, at each midnight"
    elif target.active_within and (target.horizon or target.item):
        who = f"each {entity} with an event in the last {target.active_within}, at each midnight"
    elif target.path:
        who = f"each row of the table of labels, at its '{target.time}'"
    else:
        when = "at its own time" if target.as_of == "event" else "at the midnight before it"
        who = f"each event, {when}" if spec.events.time else "each row"
    return f"It is predicted for {who}" + (f", if {members.where}." if members and members.where else ".")
