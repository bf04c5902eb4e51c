"""A night with alerts, walked in a browser from the run's page to the report. `SCREENSHOTS` names a folder for them."""

import os
import re
import shutil
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.drills.servers import JOB, TODAY, ZONE, Served, browser_page
from tests.logs import DAYS, START, shop

pytestmark = [pytest.mark.drill, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")]

JAPANESE = [f"前回の購入から今回の購入までに閲覧した商品のカテゴリー（{word}）" for word in ("店舗", "オンライン")]  # noqa: RUF001
LONG = "average_price_of_the_items_that_the_customer_looked_at_before_this_order_in_euros"


def write_log(site, shifted):
    log, shift = shop(users=150, rows=9_000, messy=False), pd.Timestamp(TODAY) - START - pd.Timedelta(days=DAYS - 1)
    log = log.assign(at=log["at"] + shift, known=log["known"] + shift, **{LONG: log["price"]})
    bad = shifted & (log["at"].dt.date >= TODAY - timedelta(1))
    log[JAPANESE[0]], log[JAPANESE[1]] = log["item"].mask(bad, "a"), (log["id"] % 4).mask(bad, 0)
    log.to_parquet(site.folder / "log.parquet")


def test_from_a_run_with_alerts_to_its_reports(tmp_path):
    site, pictures = Served(tmp_path), Path(os.environ.get("SCREENSHOTS", tmp_path))
    job = (JOB % ZONE).replace('["item"]', str(JAPANESE)).replace('["price"]', str([LONG]))
    site.job.write_text(job, encoding="utf-8")
    write_log(site, shifted=False)
    assert site.command("run", "--date", TODAY - timedelta(9)) == 0
    write_log(site, shifted=True)
    with (
        site.serving("schedule.score=0 0 29 2 *", "output.guards=warn"),
        browser_page(site.prefect, 1400, 1000) as page,
    ):
        night, training = site.prefect.run("daily"), site.prefect.run("train")
        page.set_default_timeout(60_000)
        page.goto(f"{site.prefect.url}/v2/runs/flow-run/{night['id']}")
        expect(page.get_by_text("CompletedWithAlerts").first).to_be_visible(timeout=60_000)
        since = f"Open since {TODAY - timedelta(1)}: drift of '{JAPANESE[0]}'"
        expect(page.get_by_text(since).first).to_be_attached(timeout=60_000)
        page.screenshot(path=pictures / "night.png")
        for run, link, words in [
            (night, "Monitoring report", "Open alerts"),
            (training, "Training report", "This model is"),
        ]:
            page.goto(f"{site.prefect.url}/v2/runs/flow-run/{run['id']}?tab=Artifacts")
            page.get_by_text(f"shop-{run['name'].split()[0]}").first.click()
            address = page.get_by_role("link", name=link).first.get_attribute("href")
            page.screenshot(path=pictures / f"{link.split()[0].lower()}-summary.png")
            page.goto(address)
            report = page.frame_locator("iframe")
            expect(report.get_by_text(words).first).to_be_visible(timeout=60_000)
            for name in (*JAPANESE, LONG):
                expect(report.get_by_text(name).first).to_be_attached()
            page.keyboard.press("Escape")  # MLflow's welcome
            page.screenshot(path=pictures / f"{link.split()[0].lower()}-in-mlflow.png", animations="disabled")
        page.goto(re.search(r"\[Model version 1\]\((.*?)\)", site.prefect.artifacts(night)["markdown"])[1])
        expect(page.get_by_text("champion").first).to_be_visible(timeout=60_000)
        for name, picture in [("monitoring", "monitoring"), ("version-1", "model")]:
            page.goto((tmp_path / f"workspace/reports/shop/{name}.html").as_uri())
            assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
            page.screenshot(path=pictures / f"{picture}.png", full_page=True)
