"""A morning that starts from yesterday's cache gives what a run from nothing gives."""

import itertools
import random
from contextlib import suppress
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fmpipe.events import row_cache
from fmpipe.pipeline.check import preflight
from fmpipe.runtime.errors import Fault, UserError
from fmpipe.storage import files
from tests.databases import arrow, iceberg_table, in_catalog, in_delta, in_duckdb, in_postgresql
from tests.jobs import differing, untrained
from tests.logs import DAY, FORECAST, ITEMS, job_over, pending, shop
from tests.mornings import Morning, assert_as_from_nothing, incremental
from tests.stages import prepare

ONE_DAY = timedelta(1)
KINDS = {"day": {}, "event": {"target.as_of": "event"}, "forecast": FORECAST}
LOG = shop(messy=False)


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """Fitted to a short log, so that a summary's longest span ends within the logs below."""
    made, changes = {}, {"split": {"valid_from": "2024-03-22", "test_from": "2024-04-10"}}

    def bundle(kind):
        if kind not in made:
            made[kind] = untrained(
                prepare(job_over(tmp_path_factory.mktemp(kind), shop(), KINDS[kind] | changes)).dataset
            )
        return made[kind]

    return bundle


def by_arrival(log):
    return {day.date(): rows for day, rows in log.groupby(log["known"].fillna(log["at"]).dt.floor("D"))}


class Stores:
    """Each writes the batches that have changed, and returns the job's keys."""

    def __init__(self, folder, postgres):
        self.folder, self.server, self.written = folder, postgres, {}

    def write(self, source, batches):
        changed = [day for day in {**self.written, **batches} if self.written.get(day) is not batches.get(day)]
        keys, self.written = getattr(self, source)(batches, changed), dict(batches)
        return keys

    def files(self, batches, changed):
        (folder := self.folder / "log").mkdir(exist_ok=True)
        for day in changed:
            batches[day].to_parquet(folder / f"{day}.parquet") if day in batches else (
                folder / f"{day}.parquet"
            ).unlink()
        return {"events.path": folder}

    def duckdb(self, batches, changed):
        return in_duckdb(self.folder, self._stamped(batches, batches)) | {"events.watermark": "written"}

    def postgresql(self, batches, changed):
        return in_postgresql(self.server, self._stamped(batches, batches)) | {"events.watermark": "written"}

    def delta(self, batches, changed):
        only = {"predicate": f"batch IN ({', '.join(repr(str(day)) for day in changed)})"} if self.written else {}
        rows = self._stamped(batches, batches).drop(columns="written")
        return in_delta(self.folder, rows[rows["batch"].isin(map(str, changed))], partition_by=["batch"], **only)

    def iceberg(self, batches, changed):
        rows = self._stamped(batches, batches).drop(columns="written")
        table, _ = iceberg_table(self.folder, rows)
        if gone := [str(day) for day in changed if day in self.written]:
            table.delete(f"batch IN ({', '.join(map(repr, gone))})")
        table.append(arrow(rows[rows["batch"].isin(map(str, changed))]))
        return {"events.path": table.metadata_location}

    def _stamped(self, batches, days):
        """With the day on which each batch was last written, as a warehouse's `updated_at` has it."""
        for day in days:
            batches[day].attrs.setdefault("written", max(batches) if self.written else day)
        return pd.concat(batches[day].assign(batch=str(day), written=batches[day].attrs["written"]) for day in days)


def change_something(batches, day, draw):
    """Rewrite or remove an old batch, or add late rows or corrections to the newest."""
    old, newest = draw.choice(sorted(batches)[:-1]), max(batches)
    rows, now = (
        batches[old].dropna(subset="known").drop_duplicates("id").head(6),
        pd.Timestamp(day) - pd.Timedelta(seconds=draw.randrange(1, 3000)),
    )
    added = {
        "late rows": rows.assign(id=rows["id"] + draw.randrange(1, 10**6) * 10**4),
        "correction": rows.assign(known=now, clicked=~rows["clicked"], user=rows["user"] + draw.choice([0, 1])),
        "moved to today": pending(rows[:1]).assign(at=pd.Timestamp(day), id=rows["id"][:1] + 10**11 * day.day),
        "copies": rows,
    }
    match change := draw.choice([*added, "rewrite", "removal"]):
        case "removal":
            del batches[old]
        case "rewrite":
            batches[old] = (
                batches[old]
                .assign(price=batches[old]["price"] * 2, user=batches[old]["user"] + 1)
                .drop_duplicates("id")
            )
            batches[old] = batches[old].assign(id=batches[old]["id"] + draw.randrange(1, 10**6) * 10**4)
            batches[old].attrs = {}
        case _:
            first = added[change]
            earlier = [rows[:1].assign(id=first["id"])] * (change == "moved to today")
            batches[newest] = pd.concat([batches[newest], first, *earlier])
            batches[newest].attrs = {}


class Killed(BaseException):
    pass


def killed_at(step, monkeypatch):
    """Stop the run at its n-th write to the cache, and leave the transaction open. The drills kill real processes."""
    count = itertools.count()

    def wrap(function):
        def wrapped(*arguments, **options):
            if next(count) == step:
                raise Killed
            return function(*arguments, **options)

        return wrapped

    monkeypatch.setattr(row_cache, "run", wrap(row_cache.run))
    monkeypatch.setattr(files, "put_in_place", wrap(files.put_in_place))


def live_through(days, seed, source, kind, bundle, folder, postgres):
    """Compare each morning with a run from nothing. Return the share of the log's events that each one took."""
    draw, log = random.Random(seed), shop(seed, users=25, rows=3_000)
    arriving, stores, shares = by_arrival(log), Stores(folder, postgres), []
    batches = {day: rows for day, rows in arriving.items() if day < DAY - timedelta(days)}
    for day in (DAY - timedelta(n) for n in range(days, 0, -1)):
        batches[day] = arriving[day]
        for _ in range(draw.randrange(1, 4)):
            change_something(batches, day, draw)
        job = job_over(folder, None, KINDS[kind] | stores.write(source, batches))
        if draw.random() < 0.5:
            with pytest.MonkeyPatch.context() as patch, suppress(Killed):
                killed_at(draw.randrange(4), patch)
                incremental(bundle, job, folder, day)
        found = assert_as_from_nothing(bundle, job, folder, day, as_of=day if draw.random() < 0.25 else None)
        assert found.cache
        shares.append(found.events / log["id"].nunique())
    return shares


@pytest.mark.drill
@pytest.mark.parametrize(
    ("seed", "source", "kind"),
    [
        (0, "files", "day"),
        (1, "postgresql", "forecast"),
        (2, "delta", "event"),
        (3, "iceberg", "day"),
        (4, "duckdb", "event"),
    ],
)
def test_after_random_changes_and_kills_each_day_is_as_from_nothing(tmp_path, bundles, postgres, seed, source, kind):
    shares = live_through(2, seed, source, kind, bundles(kind), tmp_path, postgres)
    assert shares[-1] < 0.7


@pytest.mark.drill
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("source", ["files", "duckdb", "postgresql", "delta", "iceberg"])
def test_two_weeks_of_random_changes_and_kills(tmp_path, bundles, postgres, source, kind):
    shares = live_through(14, len(source + kind) + 10, source, kind, bundles(kind), tmp_path, postgres)
    # Not on every day: an old event that moves to today needs all rows since it was first known.
    assert np.median(shares) < 0.7


@pytest.mark.drill
def test_only_new_files_are_read_and_a_damaged_cache_is_rebuilt(tmp_path, bundles):
    bundle, stores, batches = bundles("day"), Stores(tmp_path, None), by_arrival(LOG)
    job = job_over(tmp_path, None, stores.write("files", {day: batches[day] for day in batches if day < max(batches)}))
    incremental(bundle, job, tmp_path)
    stores.write("files", batches)
    found = incremental(bundle, job, tmp_path)
    assert (found.cache.parts_read, found.cache.parts) == (1, len(batches))
    content = found.cache.file.read_bytes()
    found.cache.file.write_bytes(content[:20_000] + bytes(len(content) - 20_000))
    with suppress(Fault):
        incremental(bundle, job, tmp_path)
    assert not differing(incremental(bundle, job, tmp_path).inputs, found.inputs)


@pytest.mark.drill
def test_a_file_of_other_types_and_a_changed_side_table_rebuild_the_cache(tmp_path):
    (tmp_path / "a.sql").write_text("FROM source LEFT JOIN items USING (item)")
    keys = {"events.sql": tmp_path / "a.sql", "events.tables": {"items": tmp_path / "items.parquet"}}
    (folder := tmp_path / "log").mkdir()
    log = LOG.drop(columns=["price", "tags"])
    log[:-50].to_parquet(folder / "1.parquet")
    ITEMS.to_parquet(tmp_path / "items.parquet")
    job = job_over(tmp_path, None, keys | {"events.path": folder, "features.summaries": False})
    bundle = untrained(prepare(job).dataset)
    incremental(bundle, job, tmp_path)
    log[-50:].astype({"user": str}).to_parquet(folder / "2.parquet")
    assert assert_as_from_nothing(bundle, job, tmp_path).cache.parts_read == 2
    ITEMS.assign(price=ITEMS["price"][::-1].to_numpy()).to_parquet(tmp_path / "items.parquet")
    assert assert_as_from_nothing(bundle, job, tmp_path).cache


def test_files_that_pass_alone_and_not_together_are_refused(tmp_path, bundles):
    (folder := tmp_path / "log").mkdir()
    job, bundle = job_over(tmp_path, None, {"events.path": folder, "events.max_bad_rows": 1}), bundles("day")
    log = LOG.astype({"price": str})
    log[:1_000].assign(price=["cheap", *log["price"][1:1_000]]).to_parquet(folder / "1.parquet")
    incremental(bundle, job, tmp_path)
    log[1_000:].assign(price=["dear", *log["price"][1_001:]]).to_parquet(folder / "2.parquet")
    with pytest.raises(UserError, match="is not a number in 2 of its rows"):
        incremental(bundle, job, tmp_path)


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("SELECT * REPLACE (price * 2 AS price) FROM source WHERE id > 3 ORDER BY id", None),
        ("WITH top AS (SELECT max(price) AS most FROM items) FROM source, top", None),
        ("FROM source WHERE item IN (SELECT item FROM items)", None),
        ("FROM source QUALIFY row_number() OVER (PARTITION BY id) = 1", "looks across rows"),
        ("SELECT DISTINCT * FROM source", "looks across rows"),
        ("FROM source LIMIT 1000", "looks across rows"),
        ("FROM source USING SAMPLE 10%", "looks across rows"),
        ("WITH s AS (FROM source) FROM s WHERE price < (SELECT avg(price) FROM s)", "looks across rows"),
        ("SELECT source.* FROM items LEFT JOIN source USING (item)", "looks across rows"),
        ('FROM source WHERE "at" > current_date - 900', "uses current_date"),
    ],
)
def test_sql_that_looks_across_rows_is_read_whole_unless_the_job_vouches_for_it(tmp_path, sql, why):
    def reason(**keys):
        return preflight(job_over(tmp_path, LOG[:9], {f"events.{key}": value for key, value in keys.items()}))

    (tmp_path / "a.sql").write_text(sql)
    ITEMS.to_parquet(tmp_path / "items.parquet")
    keys = {"sql": tmp_path / "a.sql", "tables": {"items": tmp_path / "items.parquet"}}
    assert (why in reason(**keys)) if why else (reason(**keys) is None)
    assert reason(**keys, incremental=True) is None


@pytest.mark.drill
def test_a_related_table_reads_the_logs_file_in_its_own_dialect(tmp_path):
    LOG.drop(columns="tags").to_csv(file := tmp_path / "log.csv", index=False)
    again = {"path": file, "on": "user", "time": "at", "known_at": "known", "categorical": ["item"], "null": ["a", "b"]}
    keys = {"events.path": file, "features": {"categorical": ["item"]}, "related": {"again": again}, "model.name": "fm"}
    job = job_over(tmp_path, None, keys)
    assert_as_from_nothing(untrained(prepare(job).dataset), job, tmp_path)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("source", ["iceberg", "duckdb"])
def test_columns_that_swap_their_names_are_read_again(tmp_path, bundles, monkeypatch, source):
    table, properties = iceberg_table(tmp_path, LOG)
    table.append(arrow(LOG))

    def job(log):
        keys = in_duckdb(tmp_path, log) if source == "duckdb" else in_catalog(tmp_path, properties, monkeypatch)
        return job_over(tmp_path, None, keys)

    incremental(bundles("day"), job(LOG), tmp_path)
    for old, new in [("price", "spare"), ("dwell", "price"), ("spare", "dwell")]:
        table.update_schema().rename_column(old, new).commit()
    assert_as_from_nothing(bundles("day"), job(LOG.rename(columns={"price": "dwell", "dwell": "price"})), tmp_path)


def long_log(seed):
    """Seven more years, of which most users have left. Some old events were later moved to another user."""
    years = [shop(seed + n, users=400, rows=300) for n in range(8)]
    for n, log in enumerate(years):
        log[["at", "known"]] -= pd.Timedelta(days=365 * n)
        log["id"] += 1_000 * n
    moved = years[3].dropna(subset="known").drop_duplicates("id")
    moved = moved.assign(user=moved["user"] + 500, known=moved["known"] + pd.Timedelta(days=9))
    return pd.concat([*years, moved])


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("kind", ["day", "forecast"])
def test_without_a_cache_a_day_also_orders_only_a_part_of_a_long_log(tmp_path, bundles, kind):
    job = job_over(tmp_path, long_log(1), KINDS[kind])
    part, whole = Morning(bundles(kind), job, DAY), Morning(bundles(kind), job, DAY, every_row=True)
    assert not differing(part.inputs, whole.inputs)
    assert part.facts == whole.facts
    assert part.events < 0.6 * whole.events
