"""What training finds by itself in typed logs and in text, and what it says of it."""

import numpy as np
import pandas as pd
import pytest

import fmpipe
from fmpipe.features.inputs import inputs_of
from fmpipe.features.words import term_counts
from fmpipe.inference.explain import input_effects
from tests.logs import PLAIN, START, job_over, shop
from tests.stages import prepare, scores

CUTOFFS = pd.date_range(START + pd.Timedelta(days=8), periods=45)


def typed_job(folder, types, stays=1_800, causes=(3.0, -3.0), changes=None):
    """Each stay has its own level of each type. A high level of the type 2 raises the risk, and one of 4 lowers it."""
    random = np.random.default_rng(0)
    level, cutoff = random.normal(size=(stays, types)), random.choice(CUTOFFS, stays)
    stay = np.arange(stays).repeat(40)
    kind = np.where(
        np.arange(len(stay)) % 40 < 12, np.arange(len(stay)) % 40 % 6, random.integers(types, size=len(stay))
    )
    log = pd.DataFrame({"stay": stay, "kind": [f"k{n}" for n in kind]})
    log["at"] = cutoff[stay] - pd.to_timedelta(random.integers(60, 80_000, len(stay)), unit="s")
    log["value"] = 10 * kind + level[stay, kind] + random.normal(size=len(stay)) / 5
    parts = level[:, [2, 4]] * causes
    labels = pd.DataFrame(
        {
            "stay": np.arange(stays),
            "cutoff": cutoff,
            "died": random.logistic(size=stays) < parts.sum(axis=1) - 3 * any(causes),
        }
    )
    labels.to_parquet(folder / "labels.parquet")
    keys = {
        "events": {"path": folder / "log.parquet", "entity": "stay", "time": "at"},
        "features": {"categorical": ["kind"], "numeric": ["value"]},
        "target": {
            "kind": "binary",
            "path": folder / "labels.parquet",
            "time": "cutoff",
            "column": "died",
            "horizon": "1 day",
        },
        "model": {"window": 4, "embedding_size": 4, "deep_sizes": [16], "combination_size": 16, "attention_size": 16},
        "output": {"reasons": 2},
    }
    return job_over(folder, log, keys | (changes or {})), parts


def types_in(prepared):
    return {each.type[1] for each in inputs_of(prepared.encoding) if each.type}


def test_screening_finds_the_two_types_that_matter_among_hundreds(tmp_path):
    found = types_in(prepare(typed_job(tmp_path, types=300)[0]))
    assert {"k2", "k4"} <= found
    assert len(found) < 25


def test_screening_keeps_nothing_where_no_type_matters(tmp_path):
    assert types_in(prepare(typed_job(tmp_path, types=8, causes=(0, 0))[0])) == set()


@pytest.mark.drill
def test_the_first_reason_of_the_riskiest_rows_names_the_true_cause_with_its_sign(tmp_path):
    job, parts = typed_job(tmp_path, types=8, stays=3_000)
    bundle = (prepared := prepare(job)).train()
    days = [day.date() for day in CUTOFFS[-8:]]
    riskiest = pd.concat(scores(bundle, job, day) for day in days).nlargest(50, "score")
    right = 0
    for stay, (first, _) in zip(riskiest["stay"], riskiest["reasons"], strict=True):
        # Where both causes are about as strong, either is true.
        causes = [kind for kind, part in zip((2, 4), parts[stay], strict=True) if part > 0.7 * parts[stay].max()]
        is_high = "typical" in first["text"] and float(first["value"]) > float(first["text"].split()[-1])
        right += first["effect"] > 0 and any(
            f"kind = k{kind} " in first["text"] and is_high == (kind == 2) for kind in causes
        )
    assert right >= 45
    effects = input_effects(bundle, prepared.arrays)
    assert {(each.name.split(" = ")[1][:2], each.direction) for each in effects[:4]} == {
        ("k2", "raises"),
        ("k4", "lowers"),
    }


PHRASES = {
    "latin": ("the screen is BROKEN", "the screen is lovely"),
    "chinese": ("屏幕已经坏了请退款", "屏幕非常好看谢谢"),
    "hindi": ("फ़ोन टूट गया है", "फ़ोन बहुत अच्छा है"),
}


def noted(script, rows=900):
    log, random = shop(rows=rows, messy=False), np.random.default_rng(0)
    is_bad = random.random(rows) < 0.4
    log["note"] = [f"{PHRASES[script][not bad]} {random.integers(10**6)}" for bad in is_bad]
    log.loc[::11, "note"] = None
    return log.assign(
        clicked=is_bad ^ (random.random(rows) < 0.1),
        amount=50.0 * is_bad + random.normal(size=rows),
        mood=np.where(is_bad, "low", random.choice(["mid", "high"], rows)),
    )


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("script", "changes", "metric", "limit"),
    [
        ("latin", PLAIN | {"model": {"name": "dcnv2", "blend": True}}, "log_loss", 0.5),
        ("chinese", {"target.kind": "regression", "target.column": "amount"}, "rmse", 12),
        ("hindi", {"target.kind": "multiclass", "target.column": "mood"}, "log_loss", 0.7),
    ],
)
def test_a_text_in_any_script_predicts_any_label_and_none_of_it_is_stored(tmp_path, script, changes, metric, limit):
    job = job_over(tmp_path, noted(script), {"features": {"text": ["note"]}, "model.blend": True} | changes)
    model = fmpipe.fit(job)
    assert model.metrics.test[metric] < limit
    assert next(iter(model.importance)) == "note"
    model.save(tmp_path / "model")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "model").rglob("*") if file.is_file()).lower()
    for word in (phrase.split()[-1][-6:].lower() for phrase in PHRASES[script]):
        assert word.encode() not in stored
    pd.testing.assert_frame_equal(fmpipe.load_model(tmp_path / "model").predict(), model.predict())


def test_training_queries_get_scores_that_have_not_seen_their_label(tmp_path):
    log, random = shop(messy=False), np.random.default_rng(0)
    log["note"] = [" ".join(f"w{n}" for n in random.integers(1_500, size=8)) for _ in log.index]
    prepared = prepare(job_over(tmp_path, log, {"features": {"text": ["note"], "summaries": False}}))
    rows = prepared.arrays.rows("train")
    assert abs(np.corrcoef(prepared.arrays.summary[rows, 0], prepared.arrays.label[rows])[0, 1]) < 0.1


def test_terms_do_not_depend_on_case_or_on_how_letters_are_composed_and_their_hashes_never_change():
    counts = term_counts(["Café ＡＢ", "cafe\u0301 ab"])  # noqa: RUF001
    assert (counts[0] != counts[1]).nnz == 0
    assert counts[0].indices[:3].tolist() == [10401, 649824, 1838856]


def test_a_rule_comes_from_the_related_column_that_tells_most(tmp_path):
    log = shop(messy=False)
    users = (
        log.groupby("user", as_index=False)
        .agg(keen=("dwell", "mean"))
        .assign(noise=lambda own: own["user"] % 2, other=1.0)
    )
    users.to_csv(tmp_path / "users.csv", index=False)
    related = {
        "users": {"path": tmp_path / "users.csv", "on": "user", "numeric": ["noise", "other", "keen"], "fixed": True}
    }
    names = [rule.name for rule in prepare(job_over(tmp_path, log, {"related": related})).encoding.rules]
    assert next(name for name in names if name.startswith("users_")) == "users_keen"
    assert "users_other" not in names
