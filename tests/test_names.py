"""Users' names and values, from their files through a real training to the scores."""

from dataclasses import fields
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fmpipe.features.coding import encode
from fmpipe.features.encoding import NULL, RESERVED, UNSEEN
from fmpipe.pipeline.check import preflight
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.score_table import day_file
from tests.exports import LOG, TYPED, csv, dated, job_for
from tests.logs import DAY, shop
from tests.stages import prepare

IDS = ["007", "7", "12E3", "12000", "12345678901234567890", "12345678901234567891", "NA", "null"]
NAMES = {
    "item": '<b>it"em</b>',
    "price": "score",
    "dwell": "价格 (€)",
    "user": "select",
    "tags": "it's [1]",
    "at": "a t",
}
CHANGES = {
    "name": "odd_names",
    "events.entity": "select",
    "events.time": "a t",
    "features": {
        "categorical": NAMES["item"],
        "numeric": ["score", NAMES["dwell"]],
        "multi_valued": NAMES["tags"],
        "outcomes": NAMES["dwell"],
        "summaries": False,
    },
}


def test_odd_names_paths_and_ids_stay_text_through_training_scoring_and_monitoring(space, tmp_path):
    log = shop(users=len(IDS), messy=False)
    log = log.assign(user=[IDS[user] for user in log["user"]]).rename(columns=NAMES)
    (folder := tmp_path / 'it\'s "数据" [1] order by').mkdir()
    job = job_for(folder, {"log [2].csv": csv(log)}, CHANGES)
    trained = train(job, space)
    promote(job, space, forced_because="the only one")
    file = day_file(score(job, space, DAY).path, DAY)
    clean, day = pd.read_parquet(file), log[log["a t"].dt.date == DAY]
    assert list(clean) == ["id", "select", "a t", "score", "model_version"]
    assert dict(zip(clean["id"].astype(int), clean["select"], strict=True)) == day["select"].to_dict()
    assert (set(clean["select"]), clean["score"].between(0, 1).all()) == (set(IDS), True)

    monitored = monitor(job, space, None)
    assert Registry(space, job.name).client.get_run(monitored.run_id).data.metrics
    assert {"score", NAMES["item"]} <= set(trained.importance)
    assert "&lt;b&gt;it" in trained.report.read_text()
    assert not any("<b>it" in report.read_text() for report in (trained.report, monitored.report))

    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M", "lineterminator": "\r\n"}
    files = {"1.csv": "Export\n" + csv(log[::2], **options), "2.csv": csv(log[1::2], **options)}
    score(job_for(folder, files, CHANGES), space, DAY)
    np.testing.assert_allclose(pq.read_table(file)["score"], clean["score"], atol=1e-5)

    written, files["2.csv"] = file.read_bytes(), csv(log[1::2].drop(columns="score"))
    with pytest.raises(UserError, match=r"2\.csv has no column 'score'"):
        score(job_for(folder, files, CHANGES), space, DAY, DAY + timedelta(1))
    assert (list(file.parent.parent.rglob("*.parquet")), file.read_bytes()) == ([file], written)


def test_a_key_column_named_score_is_refused_with_the_fix(tmp_path):
    with pytest.raises(UserError, match=r"the column 'Score' of .* Rename it, in the file or in events\.sql"):
        preflight(job_for(tmp_path, csv(LOG.rename(columns={"id": "Score"})), {"events.id": "Score"}))


def test_an_untidy_export_gives_the_arrays_of_the_clean_file(tmp_path):
    text = "Orders\n\n" + dated("%m/%d/%Y %H:%M").replace(",", "; ").replace(".", ",")
    ours, theirs = (prepare(job_for(tmp_path, content)) for content in (text, {"log.parquet": TYPED}))
    assert ours.encoding == theirs.encoding
    for field in (field for field in fields(theirs.arrays) if field.name != "folder"):
        np.testing.assert_array_equal(getattr(ours.arrays, field.name), getattr(theirs.arrays, field.name))


def test_values_spelled_like_reserved_tokens_are_categories_of_their_own(tmp_path):
    tokens = ["NULL", "NA", "None", "nan", "<pad>", "<unk>", "(unseen)", "(none)", "0"]
    prepared = prepare(job_for(tmp_path, csv(LOG.assign(item=np.resize([*tokens, "", " ", None], len(LOG))))))
    field = next(field for field in prepared.encoding.fields if field.name == "item")
    assert sorted(field.values) == sorted(tokens)
    assert prepared.table("SELECT count(*) - count(field_0) AS n FROM events")["n"].item() == len(LOG) // 4
    rows = encode(field, pa.array([None, "new", *field.values]))[0][:, 0]
    assert rows.tolist() == [NULL, UNSEEN, *range(RESERVED, RESERVED + len(tokens))]


def test_too_many_classes_are_refused_before_training(tmp_path):
    changes = {"target": {"kind": "multiclass", "column": "dwell"}, "features": {"categorical": "item"}}
    with pytest.raises(UserError, match="classes, and the limit is 1,000"):
        prepare(job_for(tmp_path, {"log.parquet": shop(messy=False)}, changes))
