"""Each shortcut of a ranking's training and scoring, against its plain form."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from fmpipe.inference.members import Withheld
from fmpipe.job import Train
from fmpipe.job.ranking import RANKING_MODELS
from fmpipe.targets.ranking import batches, items, network, predictor
from fmpipe.targets.ranking.lists import Lists
from fmpipe.training.stepper import Stepper
from tests.random_arrays import DAYS, ITEMS, random_ranking, ranker_named, without_dropout


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    return random_ranking(tmp_path_factory.mktemp("arrays"))


def first_batch(model, arrays):
    stepper = Stepper(model, arrays, Train(batch_size=120))
    return next(iter(stepper.feed.batches(stepper.epoch(0))))


def losses_and_gradients(model, batch):
    losses = without_dropout(model.network)(batch)
    weighted = (losses[:, 0] * torch.linspace(0, 1, len(losses))).mean()
    return losses, torch.autograd.grad(weighted, list(model.network.parameters()), materialize_grads=True)


@pytest.mark.parametrize("name", RANKING_MODELS)
def test_a_batch_that_is_read_by_length_has_less_padding_and_the_same_gradients(arrays, monkeypatch, name):
    batch = first_batch(model := ranker_named(name), arrays)
    assert not batches.by_length(batch)
    whole, read = losses_and_gradients(model, batch), []
    monkeypatch.setattr(batches, "_STEPS_PER_PART", 3)
    model.network.sequence.head.register_forward_hook(lambda *_: read.append(1))
    assert_close(losses_and_gradients(model, batch), whole, atol=1e-4, rtol=1e-3)
    parts = [part for _, part in batches.by_length(batch)]
    assert len(read) == len(parts) > 2
    assert sum(part.steps.numel() for part in parts) < 0.7 * batch.steps.numel()


def test_the_kept_softmax_gives_the_gradients_of_torchs_log_sum(arrays, monkeypatch):
    batch = first_batch(model := ranker_named("fm_lstm"), arrays)
    ours = losses_and_gradients(model, batch)
    monkeypatch.setattr(network._LogSumExp, "apply", lambda scores: scores.logsumexp(1))
    assert_close(ours, losses_and_gradients(model, batch), atol=1e-4, rtol=1e-3)


def test_a_batch_may_draw_no_negative(arrays, monkeypatch):
    monkeypatch.setattr(batches.Negatives, "draw", lambda _: (np.zeros(0, np.int64), np.zeros(0)))
    losses, gradients = losses_and_gradients(model := ranker_named("fm_lstm"), first_batch(model, arrays))
    assert all(each.isfinite().all() for each in (losses, *gradients))


@pytest.mark.parametrize(("reads_popularity", "days"), [(True, DAYS), (False, 1)])
def test_only_a_network_that_reads_popularity_gets_that_of_each_day(arrays, reads_popularity, days):
    batch = first_batch(ranker_named("fm_lstm", reads_popularity=reads_popularity), arrays)
    assert len(batch.negative_popularity) == days


@pytest.mark.parametrize("most_kept", [0, 2**25])
def test_popularity_is_the_same_whether_or_not_it_is_kept(arrays, monkeypatch, most_kept):
    monkeypatch.setattr(items, "_MOST_KEPT", most_kept)
    own, days, some = items.Items.of(arrays), np.array([[2], [0]]), np.arange(0, ITEMS, 7)
    found, counts = own.popularity(days, some), own.counts[days, some]
    assert found[..., :-1].tolist() == np.log((counts + 1) / (own.mean_counts[days] + 1)).tolist()
    assert found[..., -1].tolist() == (counts[..., items.WHOLE_LOG] == 0).tolist()


def test_choices_that_differ_only_for_own_items_share_one_search(arrays, monkeypatch):
    def counted(*given, search=Lists.best_others, **options):
        searches.append(1)
        return search(*given, **options)

    model, rows, searches = ranker_named("fm_lstm"), arrays.rows("valid"), []
    monkeypatch.setattr(Lists, "best_others", counted)
    choices = torch.tensor(predictor._VECTOR_WEIGHTS)
    together = model._lists(arrays, rows, Withheld(arrays.unseen), choices[None])
    assert len(searches) == 4
    for choice, lists in zip(choices, together, strict=True):
        model.network.chosen.copy_(choice)
        assert model.predict(arrays, rows).tolist() == lists.tolist()
