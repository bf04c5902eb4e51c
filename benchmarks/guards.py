"""How many real days the guards hold, and how many harmful faults they let through.

    python benchmarks/guards.py JOB [--faults N] [--days N] [--last DAY] [--seed N]

A quick model is trained as of the first day. The guards then live through the days, and each held one is released.
After a healthy morning, a seeded fault goes into one table. It is harmful if it moves a tenth of the day's scores by
more than 0.1, or changes a tenth of the published keys. It is caught if the day is held with that table named, and
for a fault in a column with that column too.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import fmpipe
from fmpipe.events.schema import Schema
from fmpipe.events.source import Source
from fmpipe.guards.doubts import Doubt
from fmpipe.guards.guards import Guards
from fmpipe.guards.memory import Memory
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.days import every_day
from fmpipe.pipeline.fit import fit
from fmpipe.runtime.process import tune_memory
from fmpipe.scoring.scorer import Scorer
from fmpipe.session import Session
from fmpipe.storage.workspace import Workspace

QUICK = {"split": {}, "train.epochs": 1, "train.ensemble": 1, "model.window": 8, "model.trees": 100}
ONE_DAY, MORNINGS_WITH_FAULTS = timedelta(1), 6
REACHES, SHARES = (1, 1, 3, 10, 10_000, 10_000), (0.2, 0.5, 0.9, 1.0, 1.0)
"""A fault is in the rows of so many last days, and of this share of the keys."""

Change = Callable[[pd.Series, np.random.Generator], object]
COLUMN_FAULTS: dict[str, dict[str, Change]] = {
    "numeric": {
        "times 100": lambda cells, _: cells * 100,
        "times 3": lambda cells, _: cells * 3,
        "divided by 10": lambda cells, _: cells / 10,
        "zero": lambda cells, _: 0,
        "negated": lambda cells, _: -cells,
        "null": lambda cells, _: None,
        "nulls to 0": lambda cells, _: cells.fillna(0),
        "shuffled": lambda cells, random: random.permutation(cells),
    },
    "text": {
        "recoded": lambda cells, _: "x" + cells,
        "constant": lambda cells, _: cells.mode()[0],
        "null": lambda cells, _: None,
    },
    "label": {"flipped": lambda cells, _: ~cells, "null": lambda cells, _: None},
    "key": {"recoded": lambda cells, _: "x" + cells},
    "time": {"6 hours early": lambda cells, _: cells - pd.Timedelta(hours=6)},
}


@dataclass
class Site:
    """A job whose tables are frames, as its SQL leaves them."""

    job: fmpipe.Job
    folder: Path

    def __post_init__(self) -> None:
        with Session.of_job(self.job, Workspace(self.folder)) as session:
            task = session.task(DataSpec.of(self.job))
            self.schemas, self.frames = {each.name: each for each in (task.schema, *task.other_tables)}, {}
            for name, schema in self.schemas.items():
                with session.warehouse(task.spec) as warehouse, warehouse.connect() as db:
                    with Source.of(session.store.snapshot, schema, ()).open(db):
                        rows = db.sql("FROM raw").df()
                    texts = [*schema.events.entity, *(each.name for each in schema.columns if each.role != "numeric")]
                    numbers = {
                        each.name: pd.to_numeric(rows[each.name]) for each in schema.columns if each.role == "numeric"
                    }
                    times = {time: pd.to_datetime(rows[time]) for time in filter(None, [schema.events.time])}
                    self.frames[name] = rows.astype(dict.fromkeys(texts, "string")).assign(**numbers, **times)
                self.frames[name].to_parquet(self.folder / f"{name}.parquet")

    def reading(self, faulty: str = "") -> fmpipe.Job:
        """Return the job over the frames' files. The `faulty` table has a file of its own."""
        keys = self.job.model_dump(exclude_unset=True)
        for name in self.frames:
            section = keys["events"] if name == "events" else keys["related"][name]
            section |= {"path": self.folder / f"{'faulty' if name == faulty else name}.parquet", "sql": None}
        return fmpipe.Job.model_validate(keys)

    def train(self, day: date) -> None:
        with Session.of_job(job := self.reading(), Workspace(self.folder)) as session:
            dataset = session.dataset(DataSpec.of(job), day)
            self.bundle, self.trained = fit(job, dataset)[0], dataset.profiles

    @contextmanager
    def scorer(self, first: date, faulty: str = "") -> Iterator[Scorer]:
        spec = self.bundle.manifest.spec.reading(job := self.reading(faulty))
        with Session.of_job(job, Workspace(self.folder)) as run, Scorer.open(run, self.bundle, 1, spec, first) as found:
            yield found

    def judge(
        self, scorer: Scorer, memory: Memory, day: date, scores: dict[date, pa.Table]
    ) -> tuple[Guards, list[Doubt]]:
        guards = Guards(self.bundle.manifest, scorer.task, scorer.log, self.trained, memory, [day])
        doubts, before = guards.doubts(day, reported=[day - ONE_DAY]), day - ONE_DAY
        if before in scores and guards.compares_scores:
            doubts += guards.score_doubts(day, scores[day], before, scores[before], same_model=True)
        return guards, doubts


def with_fault(
    rows: pd.DataFrame, schema: Schema, day: date, random: np.random.Generator
) -> tuple[pd.DataFrame, str, list[str]]:
    """Return the rows with a random fault that ends on `day`, its name, and the columns that it is in."""
    events, reach, share = schema.events, random.choice(REACHES), random.choice(SHARES)
    keys = rows.groupby(events.entity, dropna=False).ngroup().to_numpy()
    chosen = random.permutation(keys.max() + 1)[keys] < share * (keys.max() + 1)
    if events.time:
        chosen &= (rows[events.time].dt.tz_localize(None) >= pd.Timestamp(day - timedelta(int(reach) - 1))).to_numpy()
    where = f"{share:.0%} of the keys" + (f", last {reach} days" if events.time and reach < 10_000 else "")
    roles = {each.name: "numeric" if each.role == "numeric" else "text" for each in schema.columns}
    roles |= {events.entity[-1]: "key"} | ({events.time: "time"} if events.time else {})
    roles |= {schema.target.column: "label"} if schema.target.column else {}
    numbers, kind = (
        [name for name in roles if roles[name] == "numeric"],
        random.choice(["rows", "column", "column", "swap"], p=[0.25, 0.35, 0.35, 0.05]),
    )
    if kind == "rows" and events.time and not events.id and random.random() < 0.4:
        return pd.concat([rows, rows[chosen]]), f"twice, {where}", []
    if kind == "rows":
        return rows[~chosen], f"missing, {where}", []
    rows = rows.astype(dict.fromkeys(numbers, float))
    if kind == "swap" and numbers[1:]:
        pair = random.choice(numbers, 2, replace=False).tolist()
        rows.loc[chosen, pair] = rows.loc[chosen, pair[::-1]].to_numpy()
        return rows, f"{' and '.join(pair)} swapped, {where}", pair
    column = str(random.choice(list(roles)))
    name = str(random.choice(list(COLUMN_FAULTS[roles[column]])))
    rows = rows.astype({column: "boolean"} if roles[column] == "label" else {})
    if chosen.any():
        rows.loc[chosen, column] = COLUMN_FAULTS[roles[column]][name](rows.loc[chosen, column], random)
    drops_rows = name == "null" and column in events.entity  # a row without its entity is no event
    return rows, f"{column} {name}, {where}", [] if drops_rows else [column]


def is_harmful(right: pa.Table, wrong: pa.Table, keys: list[str]) -> bool:
    ours, theirs = (each.select([*keys, "score"]).to_pandas().drop_duplicates(keys) for each in (right, wrong))
    both = ours.merge(theirs, on=keys)
    moved = ((both["score_x"] - both["score_y"]).abs() > 0.1).sum()
    return bool(moved >= 0.1 * len(ours) or len(both) <= 0.9 * max(len(ours), len(theirs)))


def real_days(site: Site, days: list[date], kept: set[date]) -> tuple[dict[date, pa.Table], dict[date, Memory]]:
    """Print the held days. Return the scores, and the memory on the morning of those `kept` days that were healthy."""
    memory, memories, held = Memory(), {}, 0
    with site.scorer(days[0]) as scorer:
        scores = {day: pa.concat_tables(batch.scores(day)) for batch in scorer.encode(days) for day in batch.days or ()}
        for day in days:
            before = memory.model_copy(deep=True) if day in kept else None
            guards, doubts = site.judge(scorer, memory, day, scores)
            guards.learn(day, doubts)
            if doubts:
                held += 1
                print(f"  {day} was held:", "; ".join(map(str, doubts[:2])), flush=True)
            elif before and len(scores[day]):
                memories[day] = before
    print(f"{site.job.name}: {held} of {len(days)} real days from {days[0]} to {days[-1]} were held.", flush=True)
    return scores, memories


def faults(
    site: Site, count: int, scores: dict[date, pa.Table], memories: dict[date, Memory], random: np.random.Generator
) -> None:
    outcomes = Counter[str]()
    for _ in range(count):
        day, table = list(memories)[random.integers(len(memories))], str(random.choice(["events", *site.frames]))
        schema = site.schemas[table]
        is_of_today = schema.is_event or site.job.target.as_of == "event"
        rows, fault, columns = with_fault(site.frames[table], schema, day if is_of_today else day - ONE_DAY, random)
        rows.to_parquet(site.folder / "faulty.parquet")
        try:
            with site.scorer(day, table) as scorer:
                wrong, task = scorer.table(day), scorer.task
                doubts = site.judge(scorer, memories[day].model_copy(deep=True), day, scores | {day: wrong})[1]
        except fmpipe.UserError:
            outcomes["refused"] += 1
            continue
        named = any(
            each.table == table and (not columns or set(columns) & set(each.column.split(", "))) for each in doubts
        )
        outcome = "caught" if named else "held without its name" if doubts else "missed"
        if not is_harmful(scores[day], wrong, task.sampler.label_keys + task.item_columns):
            outcome = "harmless, held" if doubts else "harmless"
        elif not named:
            print(f"  {outcome} on {day}: {table}, {fault}.", *doubts[:1], flush=True)
        outcomes[outcome] += 1
    print(f"{site.job.name}: {dict(outcomes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job")
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--days", type=int, default=92)
    parser.add_argument("--last", type=date.fromisoformat, help="default: the log's last whole day")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tune_memory()
    with tempfile.TemporaryDirectory() as folder:
        site, random = Site(fmpipe.load_job(arguments.job, QUICK), Path(folder)), np.random.default_rng(arguments.seed)
        last = arguments.last or site.frames["events"][site.job.events.time].max().date() - ONE_DAY
        days = every_day(last - timedelta(arguments.days - 1), last)
        site.train(days[0])
        kept = {days[n] for n in random.choice(len(days), MORNINGS_WITH_FAULTS, replace=False)}
        faults(site, arguments.faults, *real_days(site, days, kept), random)


if __name__ == "__main__":
    main()
