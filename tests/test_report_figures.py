"""Each figure of a backtest's page is recomputed from its predictions file. A drill looks at the pages in a browser."""

import html
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from sklearn.metrics import log_loss, roc_auc_score

import fmpipe
from fmpipe.pipeline.effect import effect
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.run import run
from fmpipe.reports.backtest import _retraining, _Rise
from tests.campaigns import DAY, START, Business
from tests.drills.servers import browser_page
from tests.logs import FORECAST, job_over, shop
from tests.purchases import HORIZON, purchases, ranking_job
from tests.stages import prepare

LOG = shop(users=100, rows=4_000, messy=False).assign(known=lambda rows: rows["at"])
LOG = LOG.assign(size=np.where(LOG["clicked"], 1.0, 4.0), region=np.where(LOG["user"] % 3, "north", "south"))
TREES = {"model": {"name": "lightgbm", "trees": 30}, "split": {}}


def tables(file):
    """By the first two names of its header, each table of a page as a frame of numbers, where cells are such."""
    found = {}
    for table in re.findall(r"(?s)<table>(.*?)</table>", file.read_text()):
        header, *rows = (
            list(map(html.unescape, re.findall(r"<t[hd][^>]*>(.*?)</t", row))) for row in table.split("<tr>")[1:]
        )
        found[tuple(header[:2])] = pd.DataFrame([list(map(number, row)) for row in rows], columns=header)
    return found


def number(cell):
    if not (found := re.fullmatch(r"([-+\d,.]+)(%?)( ±.*)?", cell)) or cell.count("-") > 1:
        return cell
    return float(found[1].replace(",", "")) / (100 if found[2] else 1)


def mean(rows, column):
    return np.average(rows[column], weights=rows["weight"])


def near(shown, expected, tolerance=6e-4):
    np.testing.assert_allclose(np.array(shown, float), np.array(expected, float), atol=tolerance)


def periods(result, rows):
    return [rows[rows["score_date"].between(fold.first_day, fold.last_day)] for fold in result.folds]


@pytest.fixture(scope="module")
def weighted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weighted")
    job = job_over(folder, LOG, {"model.name": "lr", "split": {}, "target.weight": "size", "report.segments": "region"})
    theirs = LOG.assign(score_date=LOG["at"].dt.normalize(), score=0.05 + 0.9 * LOG["clicked"].astype(float))
    result = fmpipe.backtest(job, folds=2, top=7, against=theirs[["id", "score_date", "score"]], workspace=folder)
    return result, tables(result.report), pd.read_parquet(result.predictions)


@pytest.mark.drill
def test_the_periods_and_segments_count_the_weights(weighted):
    result, shown, rows = weighted
    expected = [
        [
            len(own),
            log_loss(own["label"], own["score"], sample_weight=own["weight"]),
            roc_auc_score(own["label"], own["score"], sample_weight=own["weight"]),
            mean(own, "score") / mean(own, "label"),
        ]
        for own in periods(result, rows)
    ]
    near(shown["period", "rows"][["rows", "log_loss", "auc", "predicted over actual"]], expected)
    assert shown["segment", "rows"]["segment"].tolist() == ["region = north", "region = south"]
    expected = [
        [
            len(own),
            mean(own, "score"),
            mean(own, "label"),
            log_loss(own["label"], own["score"], sample_weight=own["weight"]),
        ]
        for _, own in rows.groupby("region")
    ]
    near(shown["segment", "rows"][["rows", "mean score", "mean label", "log_loss"]], expected)


@pytest.mark.drill
def test_the_tenths_and_the_top_of_each_day_count_the_weights(weighted):
    _, shown, rows = weighted
    rows = rows.sort_values(["score_date", "score"], ascending=[True, False]).assign(
        hits=rows["label"] * rows["weight"]
    )
    days = rows.groupby("score_date")["weight"]
    tenths = rows.groupby(10 * (days.cumsum() - rows["weight"]) // days.transform("sum"))
    expected = [[mean(own, "score"), mean(own, "label"), mean(own, "label") / mean(rows, "label")] for _, own in tenths]
    near(shown["tenth", "rows"][["mean score", "hit rate", "lift"]], expected, 0.006)
    near(shown["tenth", "rows"]["gain"], tenths["hits"].sum().cumsum() / rows["hits"].sum())
    top, line = (
        rows.groupby("score_date").head(7),
        shown["top N a day", "median threshold"].set_index("top N a day").loc[7],
    )
    thresholds = top.groupby("score_date")["score"].min()
    assert line["its range"] == f"{thresholds.min():.4f} to {thresholds.max():.4f}"
    near(line[["median threshold", "of all rows"]], [thresholds.median(), mean(rows, "label")])
    near(line[["hit rate", "share of all labels"]], [mean(top, "label"), top["hits"].sum() / rows["hits"].sum()])
    assert abs(mean(rows, "label") - rows["label"].mean()) > 0.1


def test_a_segment_is_no_key_and_no_feature(tmp_path):
    log = LOG.assign(region=np.where(LOG["user"] % 2, "north", "North"))
    model = fmpipe.fit(job_over(tmp_path, log, TREES | {"report.segments": ["region", "size"]}))
    assert "region = North" in model._report
    assert "region" not in model.importance
    assert len(model.predict(log.drop(columns=["region", "size"])))


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("keys", [{"report.segments": ["region"]}, {"rules": {"own": "length(region)"}}], ids=str)
def test_the_guards_know_a_morning_from_training_though_it_reads_fewer_columns(tmp_path, keys):
    plain, own = (prepare(job_over(tmp_path, LOG, each), profiled=True).dataset.log.profiles for each in ({}, keys))
    assert [each.form for each in own] == [each.form for each in plain] != []


@pytest.mark.drill
def test_the_headline_says_when_the_users_own_scores_are_better(weighted):
    result, shown, _ = weighted
    assert '"verdict">Your scores are better than this model' in result.report.read_text()
    near(shown["from", "rows in both"]["their log_loss"], [-np.log(0.95)] * 2)


@pytest.mark.drill
def test_the_page_of_an_amount_has_its_total_and_its_coverage(tmp_path):
    target = {
        "target.kind": "regression",
        "target.aggregate": "coalesce(sum(price), 0)",
        "target.quantiles": [0.1, 0.9],
    }
    result = fmpipe.backtest(job_over(tmp_path, LOG, FORECAST | TREES | target), folds=1, workspace=tmp_path)
    rows = pd.read_parquet(result.predictions)
    errors = rows["score"] - rows["label"]
    expected = [np.sqrt((errors**2).mean()), errors.abs().mean(), rows["score"].sum() / rows["label"].sum()]
    expected += [rows["label"].between(rows["p10"], rows["p90"]).mean()]
    near(
        tables(result.report)["period", "rows"][["rmse", "mae", "predicted over actual", "within the quantiles"]],
        [expected],
    )


@pytest.mark.drill
def test_the_page_of_a_ranking_gives_the_hits_of_all_lists_too(tmp_path):
    log = purchases()
    log = (
        log[(log["user"] % 2 == 0) | (log["at"] < "2024-04-08")]
        .drop_duplicates("id")
        .assign(known=lambda rows: rows["at"])
    )
    result = fmpipe.backtest(ranking_job(tmp_path, log, HORIZON, {"split": {}}), folds=1, top=2, workspace=tmp_path)
    rows, within = pd.read_parquet(result.predictions), pd.Timedelta(HORIZON.get("active_within", "365 days"))
    days = map(pd.Timestamp, set(rows["score_date"]))
    lists = sum(log["user"][log["at"].between(day - within, day, "left")].nunique() for day in days)
    hits = rows[rows["rank"] <= 2].groupby(["user", "score_date"])["label"].max()
    shown = tables(result.report)["top N of a list", "hits, of all lists"].set_index("top N of a list").loc[2]
    near(shown, [hits.sum() / lists, hits.mean()])
    assert lists > 1.5 * len(hits)


@pytest.mark.parametrize(
    ("rises", "advice"),
    [
        ({21: (0.138, 0.09, 0.18)}, "21 days older loses more than 1%. These periods cannot tell how often"),
        ({21: (0.004, -0.02, 0.03)}, "These periods cannot tell"),
        ({7: (0, -0.004, 0.004), 14: (0.02, -0.01, 0.05)}, "Retraining every 7 days loses under 1%."),
    ],
)
def test_advice_on_retraining_goes_only_as_far_as_the_intervals(rises, advice):
    assert advice in _retraining({days: _Rise(*own) for days, own in rises.items()})[0]


@pytest.mark.drill
@pytest.mark.charts
@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("pdftoppm")), reason="needs chromium and poppler")
def test_each_page_fits_a_phone_and_keeps_its_colours_in_print(tmp_path, space):
    job = Business().with_campaign(first=60).job(tmp_path, name="printed", report={"segments": "population.region"})
    pages = [run(job, space, as_of=(START + 100 * DAY).date(), release=True).train.report, monitor(job, space).report]
    pages += [effect(job, space).report, fmpipe.backtest(job, folds=2, workspace=space.root).report]
    with browser_page(width=390) as browser:
        for page in pages:
            browser.goto(page.as_uri())
            browser.screenshot(path=tmp_path / f"{page.stem}.png", full_page=True)
            assert (page.stem, browser.evaluate("document.documentElement.scrollWidth")) == (page.stem, 390)
            browser.add_style_tag(content="svg { visibility: hidden }")  # whose lines have the same colours
            browser.pdf(path=tmp_path / f"{page.stem}.pdf", print_background=False)
            subprocess.run(
                ["pdftoppm", "-png", "-r", "60", f"{page.stem}.pdf", f"{page.stem}-page"], cwd=tmp_path, check=True
            )
            pixels = np.concatenate([imread(each).reshape(-1, 3) for each in tmp_path.glob(f"{page.stem}-page*.png")])
            colours = set(re.findall(r'<i style="color: (#\w+)"', page.read_text()))
            assert colours or page.stem != "backtest"
            for colour in colours:
                assert (np.abs(pixels - to_rgb(colour)).max(axis=1) < 0.02).any(), (page.stem, colour)
    assert not re.search(r">202[2356]<", pages[1].read_text())  # its one day is not drawn among years
