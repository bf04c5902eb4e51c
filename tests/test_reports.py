"""What the HTML reports say. A drill looks at them in a browser."""

import html
import re
from datetime import timedelta

import pytest

from fmpipe.pipeline.train import train
from fmpipe.reports.monitoring import monitoring_report
from fmpipe.results import HeldDay
from fmpipe.scoring.monitoring_table import Entry
from tests.logs import DAY, job_over, shop

NAMES = [f"前回の購入から今回の購入までに閲覧した商品のカテゴリーと価格帯の組み合わせ<{n}>" for n in range(3)]


@pytest.mark.drill
@pytest.mark.charts
def test_a_training_report_opens_with_a_verdict_gives_its_splits_and_explains_its_columns(space, tmp_path):
    changes = {"name": "reported", "features.categorical": NAMES[0], "train.epochs": 4}
    result = train(job_over(tmp_path, shop().rename(columns={"item": NAMES[0]}), changes), space)
    text = " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<.*?>", " ", result.report.read_text())).split())
    gain = 1 - result.metrics.test["log_loss"] / result.baseline.test["log_loss"]
    assert f"fm_lstm This model is {gain:.1%} better" in text
    assert f"valid {result.rows.valid} 2024-04-01 2024-04-09" in text
    assert "The score is the probability that 'clicked' is true. It is predicted for each event" in text
    for words in (NAMES[0], "(gap) is the time from each event", "clicked is the label of earlier events"):
        assert words in text


@pytest.mark.charts
def test_a_column_has_its_whole_name_and_one_colour_in_every_chart_and_its_limit_is_drawn():
    def report(limit):
        entries = [
            Entry(measure=measure, column=name, value=sign * n, limit=limit, day=DAY + timedelta(day), model_version=1)
            for measure, sign in [("drift", 1), ("null_rate", -1)]
            for n, name in enumerate(NAMES)
            for day in range(3)
        ]
        return monitoring_report("shop", entries)

    legend = re.findall(r'<li><i style="color: (#\w+)"></i> (.*?)</li>', report(5))
    assert (len(legend), len(set(legend)), len(dict(legend))) == (6, 3, 3)
    assert {html.unescape(name) for _, name in legend} == set(NAMES)
    dotted = r'<path d="M [^"]*L[^"]*"[^>]*stroke-dasharray'
    assert [len(re.findall(dotted, report(limit))) for limit in (5, None)] == [6, 0]


@pytest.mark.charts
def test_the_monitoring_report_lists_closed_alerts_draws_the_worst_columns_and_breaks_its_lines_at_a_held_day():
    values = {"worst": [9, 0, None, 0, 0], **{f"mild_{n}": [0, 0, None, 0, 1.1] for n in range(6)}}
    entries = [
        Entry(
            measure="drift", column=name, value=value, limit=1, alert=value > 1, day=DAY + timedelta(n), model_version=1
        )
        for name, own in values.items()
        for n, value in enumerate(own)
        if value is not None
    ]
    held = HeldDay(day=DAY + timedelta(2), table="events", column="<b>", reason="odd", outcome="held")
    page = monitoring_report("shop", entries, [held])
    text = html.unescape(re.sub(r"<[^>]*>", "|", page.partition("<figure>")[0]))
    assert f"|{DAY}||closed||worst||drift of 'worst' is 9, above its limit of 1.|" in text
    assert f"|{held.day}||held||events||<b>||odd|" in text
    assert "</i> worst</li>" in page
    assert len(re.findall(r'<path d="M [^"M]*L[^"M]*M [^"M]*L[^"M]*"[^>]*stroke-dasharray', page)) == 6
