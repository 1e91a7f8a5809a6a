"""PyTorch models against dense Jacobians."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import critlab
from critlab.models import budget
from tests.models.dense import (
    Model,
    assert_maps_show,
    assert_matches,
    dense_figures,
    linears,
    own_jacobians,
    ratios,
)


def test_activations_and_skips_written_in_forward_belong_to_their_blocks():
    def wiring(model, x):
        x = torch.tanh(model.first(x))
        x = x + model.inner[1](model.inner[0](x).relu())
        x += model.last(x.clone()).sin()
        return model.head(x).softmax(1)

    first, inner, last, head = nn.Linear(9, 16), linears(2), nn.Linear(16, 16), nn.Linear(16, 3)
    inputs = torch.randn(20, 9)
    reading = critlab.probe(Model(wiring, first=first, inner=inner, last=last, head=head), inputs)
    blocks = [
        lambda x: torch.tanh(first(x)),
        lambda x: x + inner[1](inner[0](x).relu()),
        lambda x: x + last(x).sin(),
    ]
    assert [layer.name for layer in reading.layers] == ["first", "inner", "last"]
    assert_matches(reading, dense_figures(blocks, head, inputs))


def test_a_named_module_is_measured_alone_and_the_gain_through_its_skip():
    def wiring(model, x):
        for layer in model.layers:
            x = x + layer(x)
        return x

    layers, inputs = linears(2), torch.randn(16, 16)
    reading = critlab.probe(Model(wiring, layers=layers), inputs, layers="layers.*")
    first, second = (layer.weight.detach() for layer in layers)
    assert reading.chi == pytest.approx(
        [w.square().sum().item() / 16 for w in (first, second)], rel=0.03
    )
    through_skip = second @ (torch.eye(16) + first)
    assert reading.gain[1] == pytest.approx(through_skip.square().sum().item() / 16, rel=0.03)


def test_skips_across_many_blocks_count_in_the_gain_and_not_in_chi():
    def wiring(model, x):
        skips = []
        for layer in model.down:
            skips.append(x := layer(x).tanh())
        for layer in model.up:
            x = layer(x + skips.pop()).tanh()
        return x

    model, inputs = Model(wiring, down=linears(4), up=linears(4)), torch.randn(16, 16)
    reading = critlab.probe(model, inputs, probes=200)
    assert len(reading.layers) == 8
    assert reading.gain[-1] == pytest.approx(
        (own_jacobians(model, inputs) ** 2).sum(1).mean(), 0.04
    )
    second = own_jacobians(lambda x: model.down[1](x).tanh(), model.down[0](inputs).tanh())
    assert reading.chi[1] == pytest.approx((second**2).sum(1).mean(), rel=0.03)


def test_in_place_activations_change_nothing_even_on_views():
    def model(inplace):
        torch.manual_seed(1)
        return nn.Sequential(
            *(nn.Linear(6, 6), nn.ReLU(inplace), nn.Linear(6, 6), nn.ReLU(inplace))
        )

    inputs = torch.randn(8, 3, 6)
    for layers in (None, ["*"]):
        plain, in_place = (critlab.probe(model(flag), inputs, layers=layers) for flag in (0, 1))
        assert (in_place.chi, in_place.gain, in_place.q) == (plain.chi, plain.gain, plain.q)
        assert min(plain.chi) > 0


def test_an_activation_in_place_whose_result_is_not_assigned():
    def wiring(model, x):
        for layer in model.layers:
            x = layer(x)
            x.relu_()
        return x

    layers, inputs = linears(2, 6), torch.randn(16, 3, 6)
    blocks = [lambda x, layer=layer: layer(x).relu() for layer in layers]
    reading = critlab.probe(Model(wiring, layers=layers), inputs, probes=200)
    assert_matches(reading, dense_figures(blocks, lambda x: x, inputs))


def test_tokens_in_a_dict_through_attention_with_masks_tuples_and_sequence_first():
    def attend(layer, x, padding):
        mixed, weights = layer.attention(x, x, x, key_padding_mask=padding)
        return layer.norm(x + mixed), weights

    def wiring(model, tokens, padding):
        x = (model.embed(tokens) + model.place(torch.arange(4))).transpose(0, 1)
        for layer in model.layers:
            x, _ = layer(x, padding=padding)
        return {"loss": x.sum(), "hidden": x, "logits": model.head(x[0])}

    layers = nn.ModuleList(
        Model(attend, attention=nn.MultiheadAttention(6, 2), norm=nn.LayerNorm(6)) for _ in range(2)
    )
    embed, place, head = nn.Embedding(11, 6), nn.Embedding(4, 6), nn.Linear(6, 3)
    tokens, padding = torch.randint(11, (16, 4)), torch.tensor([[0, 0, 0, 1]] * 16).bool()
    model = Model(wiring, embed=embed, place=place, layers=layers, head=head)
    reading = critlab.probe(model, {"tokens": tokens, "padding": padding})
    blocks = [lambda x, f=f: f(x.transpose(0, 1), padding)[0].transpose(0, 1) for f in layers]
    embedded = (embed(tokens) + place(torch.arange(4))).detach()
    assert_matches(reading, dense_figures(blocks, lambda x: head(x[:, 0]), embedded))
    assert "from the embeddings" in reading.notes[1]


def test_a_recurrent_layer_and_a_checkpointed_one():
    def wiring(model, x):
        return checkpoint(lambda h: model.dense(h).tanh(), model.lstm(x)[0], use_reentrant=False)

    lstm, dense, inputs = nn.LSTM(4, 6, batch_first=True), nn.Linear(6, 6), torch.randn(16, 3, 4)
    reading = critlab.probe(Model(wiring, lstm=lstm, dense=dense), inputs)

    def whole(x):
        return dense(lstm(x[None])[0]).tanh()

    jacobians = [torch.autograd.functional.jacobian(whole, x) for x in inputs]
    assert reading.gain[1] == pytest.approx(
        torch.stack(jacobians).square().sum().item() / 192, rel=0.04
    )


def batch_normalised(depth, width):
    return [
        nn.Sequential(
            nn.Linear(width, width), nn.BatchNorm1d(width, track_running_stats=False), nn.ReLU()
        )
        for _ in range(depth)
    ]


def test_under_batch_statistics_a_jacobian_is_one_samples_own(monkeypatch):
    """In a batch of 12, counting what samples leak into each other would add a quarter to chi."""
    monkeypatch.setattr(budget, "FULLY_PROBED_INPUTS", 1)
    blocks, head, inputs = batch_normalised(3, 24), nn.Linear(24, 3), torch.randn(12, 24)
    figures = dense_figures(blocks, head, inputs)
    reading = critlab.probe(nn.Sequential(*blocks, head), inputs, probes=64)
    ratios_aside = dict.fromkeys(
        ["participation", "surviving", "singular_values", "effective_rank"]
    )
    assert_matches(reading, figures, chi=0.05, gain=0.08, **ratios_aside)
    monkeypatch.undo()
    assert_matches(critlab.probe(nn.Sequential(*blocks, head), inputs, probes=200), figures)


def test_a_fresh_batchnorm_net_reads_1_47_in_training_and_1_in_evaluation():
    model = nn.Sequential()
    for _ in range(6):
        model.extend([nn.Linear(200, 200, bias=False), nn.BatchNorm1d(200), nn.ReLU()])
        nn.init.kaiming_normal_(model[-3].weight)
    inputs = torch.randn(256, 200)
    assert np.mean(critlab.probe(model, inputs, probes=4).chi[1:]) == pytest.approx(
        math.pi / (math.pi - 1), rel=0.03
    )
    evaluated = critlab.probe(model.eval(), inputs, probes=4)
    assert np.mean(evaluated.chi[1:]) == pytest.approx(1, rel=0.08)
    assert any("running statistics" in note for note in evaluated.notes)
    assert critlab.probe(model, inputs, probes=4, training=True).chi[3] > 1.35


def test_dropout_has_one_mask_for_each_input_at_every_snapshot():
    model = nn.Sequential(nn.Linear(200, 200, bias=False), nn.Dropout(0.75))
    nn.init.eye_(model[0].weight)
    inputs = torch.randn(16, 200)
    reading = critlab.probe(model, inputs)
    assert reading.chi == pytest.approx([4], rel=0.1)
    # With a new mask for each probe, all 200 directions would seem to be in use.
    assert reading.participation == pytest.approx([50], rel=0.1)
    torch.rand(1)
    assert critlab.probe(model, inputs) == reading


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_half_precision_is_measured_in_float32(dtype):
    model = nn.Sequential(*(part for _ in range(12) for part in (nn.Linear(8, 8), nn.Tanh())))
    model, inputs = model.to(dtype), torch.randn(8, 8).to(dtype)
    with torch.autocast("cpu"), torch.inference_mode():
        reading = critlab.probe(model, inputs)
    assert reading.gain == critlab.probe(copy.deepcopy(model).float(), inputs.float()).gain
    assert reading.gain[-1] > 0
    assert model[0].weight.dtype == dtype


def test_a_large_output_gives_the_top_singular_values_and_says_so():
    model, inputs = nn.Sequential(nn.Linear(150, 180), nn.Tanh()), torch.randn(4, 150)
    reading, jacobians = critlab.probe(model, inputs, probes=64), own_jacobians(model, inputs)
    exact = np.linalg.svd(jacobians, compute_uv=False).mean(0)
    assert reading.singular_values == pytest.approx(exact[:10], rel=0.02)
    assert reading.effective_rank == pytest.approx(ratios(jacobians).mean(), rel=0.1)
    assert "top 10 of 150" in reading.notes[-1]


def test_an_image_classifier_gets_maps_without_the_images_themselves():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(4 * 6 * 8, 12))
    inputs = torch.randn(6, 1, 8, 10)
    maps = critlab.probe(model, inputs, probes=2).maps
    assert [(each.image, each.sensitivity.shape) for each in maps] == [(None, (10, 8, 10))] * 4
    assert_maps_show(maps[3], own_jacobians(model, inputs)[3], model(inputs)[3])


def test_rescaling_the_input_inside_the_model_is_no_part_of_the_gain():
    inner, pixels = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.randint(256, (8, 8)).byte()
    reading = critlab.probe(Model(lambda model, x: model.inner(x / 255), inner=inner), pixels)
    assert reading.gain == critlab.probe(inner, pixels / 255).gain


def test_chunks_change_no_figure_and_bound_what_is_held(monkeypatch):
    model = nn.Sequential(
        nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 3)
    )
    inputs, batches = torch.randn(40, 32), []
    whole = critlab.probe(model, inputs)
    monkeypatch.setattr(budget, "_HELD_VALUES", 1600)
    model.register_forward_pre_hook(lambda _, args: batches.append(len(args[0])))
    chunked = critlab.probe(model, inputs)
    assert max(batches) <= 10
    for name in ("chi", "gain", "surviving", "singular_values"):
        assert getattr(chunked, name) == pytest.approx(getattr(whole, name), rel=1e-5)


def test_chunks_shrink_to_the_memory_that_a_container_leaves(monkeypatch):
    model, batches = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32)), []
    monkeypatch.setattr(budget, "free_memory", lambda: 20_000)
    model.register_forward_pre_hook(lambda _, args: batches.append(len(args[0])))
    critlab.probe(model, torch.randn(40, 32))
    assert max(batches) < 20


def test_a_batch_that_cannot_be_chunked_is_cut_short_and_says_so(monkeypatch):
    model, inputs = nn.Sequential(*batch_normalised(2, 8)), torch.randn(64, 8)
    monkeypatch.setattr(budget, "_HELD_VALUES", 200)
    reading = critlab.probe(model, inputs, probes=2)
    assert reading.chi == critlab.probe(model, inputs[:16], probes=2).chi
    assert "To bound memory, only the first 16 inputs are used." in reading.notes


def test_overflow_is_a_result():
    model = nn.Sequential(*(part for _ in range(8) for part in (nn.Linear(8, 8), nn.LeakyReLU())))
    for layer in model[::2]:
        nn.init.normal_(layer.weight, std=1e7)
    reading = critlab.probe(model, torch.randn(4, 8))
    assert (reading.verdict.phase, reading.range_fault.kind) == ("chaotic", "overflow")


def test_a_reading_is_a_snapshot_that_prints_and_pickles():
    model = nn.Sequential()
    model.add_module("[b]<i>", nn.Linear(4, 4))
    reading = critlab.probe(model, np.ones((1, 4)))
    assert isinstance(reading, critlab.Snapshot)
    assert "[b]<i>" in repr(reading) and "Verdict" in str(reading)
    assert "[b]&lt;i&gt;" in reading._repr_html_()
    assert pickle.loads(pickle.dumps(reading)).verdict == reading.verdict


def test_a_gain_that_leaks_between_samples_have_swamped_stays_positive():
    for seed in range(3):
        torch.manual_seed(seed)
        blocks = (nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU()) for _ in range(30))
        reading = critlab.probe(nn.Sequential(*blocks), torch.randn(32, 4), probes=2)
        assert min(reading.chi + reading.gain) > 0


class Fourier(nn.Module):
    def __init__(self, stored_as):
        super().__init__()
        weights = torch.randn(4, 4, 3, dtype=torch.cfloat) / 2
        self.weights = nn.Parameter(stored_as(weights))

    def forward(self, x):
        weights = self.weights if self.weights.is_complex() else torch.view_as_complex(self.weights)
        modes = torch.fft.rfft(x)
        kept = torch.zeros_like(modes)
        kept[..., :3] = torch.einsum("bim,iom->bom", modes[..., :3], weights)
        return torch.fft.irfft(kept).tanh()


@pytest.mark.parametrize("stored_as", [torch.clone, torch.view_as_real])
def test_a_signal_is_followed_through_complex_numbers(stored_as):
    torch.manual_seed(0)
    blocks = [Fourier(stored_as) for _ in range(3)]
    head, inputs = nn.Sequential(nn.Flatten(), nn.Linear(32, 3)), torch.randn(16, 4, 8)
    reading = critlab.probe(nn.Sequential(*blocks, head), inputs, probes=128)
    assert_matches(reading, dense_figures(blocks, head, inputs))
    parts = torch.view_as_real(blocks[0].weights) if stored_as is torch.clone else blocks[0].weights
    assert reading.weight[0] == pytest.approx(parts.square().mean().sqrt().item(), rel=1e-4)
