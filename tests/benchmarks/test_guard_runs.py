"""The guard's benchmark: its runs, how they are measured, and the rule on the loss alone."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.guard import loss_rule, trial
from benchmarks.guard.runs import SPLITS, families, runs
from benchmarks.guard.training import Recipe, Training

FIT, HELD_OUT = families("fit"), families("held_out")
FAMILIES = FIT | HELD_OUT
CAUSES = {"rate", "no_warm_up", "attention_logits", "dying_units", "overflow"}


@pytest.mark.parametrize("split", SPLITS)
def test_each_split_has_every_cause_and_is_half_doomed(split):
    doomed = [run for run in runs(split) if run.outcome != "healthy"]
    later = [run for run in doomed if run.outcome == "fails_later"]
    assert {run.cause for run in doomed} == CAUSES
    assert 0.45 < len(doomed) / len(runs(split)) < 0.55
    assert len(later) >= len(doomed) / 3
    assert all(0 < run.fails_at < run.steps for run in later)


def test_the_splits_share_no_family_and_no_run_is_stored_twice():
    assert not FIT.keys() & HELD_OUT.keys()
    assert all(run.family in families(run.split) for run in runs())
    assert len({run.name for run in runs()}) == len(runs())


def test_measuring_leaves_a_run_the_same_to_the_bit():
    recipe = Recipe(seed=3, steps=45).but(dropout=0.2, norm="bn")
    training = Training(FIT["mlp"], recipe)
    plain = [training.step().item() for _ in range(recipe.steps)]
    assert trial.train(FIT["mlp"], recipe, 0.0).losses.tolist() == plain


def test_a_run_goes_on_after_it_overflows():
    training = next(run for run in runs("fit") if run.name.endswith("overflow_at_once")).start()
    assert len(training.inputs) == 64
    assert training.inputs.isfinite().all()
    assert not any(training.step().isfinite() for _ in range(3))


@pytest.mark.parametrize("name", ["gpt", "bert", "vit", "conformer", "swin", "bigru"])
def test_logits_are_measured_and_normed_in_each_kind_of_attention(name):
    training = Training(FAMILIES[name], Recipe().but(start="he100"))
    model, inputs = training.model, training.inputs
    plain = model(inputs)
    assert trial.measure(training).logit > 100
    with trial.queries_and_keys(model, lambda q, k: (q, k)):
        assert torch.equal(model(inputs), plain)
    with trial.qk_norm(model):
        assert not torch.allclose(model(inputs), plain)


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("mlp", "features.1"),
        ("bigru", "classifier.0.0"),
        ("pointnet", "points.0.0"),
        ("squeezenet", "stem.0"),
        ("siamese", "tower.0.0"),
        ("coordinate", "layers.0.0"),
    ],
)
def test_dead_units_are_counted_and_leak_when_mended(name, layer):
    training = Training(FAMILIES[name], Recipe().but(depth=1, width=20))
    bias = training.model.get_submodule(layer).bias
    bias.data[:19], bias.data[19] = -1e2, 10
    assert trial.measure(training).dead == pytest.approx(0.95)
    training.step()
    assert not bias.grad[:19].any()
    with trial.leaky_relus(training.model):
        training.step()
    assert bias.grad[:19].all()


@pytest.mark.parametrize("name", ["conformer", "swin", "grn"])
def test_post_norm_leaves_no_path_around_the_norms(name):
    training = Training(HELD_OUT[name], Recipe().but(depth=2, place="post"))
    blocks = training.model.coarse if name == "swin" else training.model.blocks
    tokens = (2, 2) if name == "swin" else (6,)
    out = blocks(100 * torch.randn(4, *tokens, training.knobs.width))
    assert out.std().item() == pytest.approx(1, abs=0.01)


def test_a_run_fails_where_its_progress_is_lost_for_good():
    progress = np.r_[np.ones(100), np.zeros(30), np.ones(70), np.zeros(100)]
    lost = trial.Trial(np.ones(300), progress, [], False)
    assert (lost.outcome, lost.fails_at) == ("fails_later", 200)
    assert replace(lost, progress=progress.clip(0.4)).outcome is None


def falling(seed):
    noise = np.random.RandomState(seed).lognormal(0, 0.1, 300)
    return (0.5 + 2 * np.exp(-np.arange(300) / 30)) * noise


def test_the_loss_rule_hears_a_rise_a_stall_and_a_nan():
    limits = loss_rule.fit([(falling(seed), "healthy") for seed in range(40)], 0.0)
    curve = falling(0)
    assert loss_rule.first_alarm(curve, limits) is None
    assert loss_rule.first_alarm(np.r_[curve[:150], curve[150:] + 2], limits) == 150
    assert loss_rule.first_alarm(np.r_[curve[:80], math.nan], limits) == 80
    assert loss_rule.first_alarm([math.inf], limits) == 0
    assert loss_rule.first_alarm([2.3] * 300, limits) < 60


@pytest.mark.parametrize(("share", "alarms"), [(0.0, 0), (0.05, 1)])
def test_the_loss_rule_spends_its_false_alarms_on_catching_doomed_runs(share, alarms):
    healthy = [falling(seed) for seed in range(20)]
    healthy[7][100:200] += 5
    doomed = np.r_[healthy[0][:260], healthy[0][260:] + 0.5]
    curves = [*((curve, "healthy") for curve in healthy), (doomed, "fails_later")]
    limits = loss_rule.fit(curves, share)
    assert sum(loss_rule.first_alarm(curve, limits) is not None for curve in healthy) == alarms
    assert (loss_rule.first_alarm(doomed, limits) is not None) == bool(alarms)
