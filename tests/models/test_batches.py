"""Batches that cannot be cut, axes that are not the first, experts, and several inputs."""

import pytest
import torch
from torch import nn
from torch.autograd.functional import jacobian
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import critlab
from tests.models.dense import Model, linears, own_jacobians

LENGTHS = torch.tensor([2, 3, 2, 4, 3, 6, 1, 5])


def gain_of(function, inputs):
    """Over the whole batch at once."""
    return jacobian(function, inputs).square().sum().item() / inputs.numel()


def graph_model():
    def wiring(model, x, graph):
        for layer in model.layers:
            h = layer(x)
            edges = graph.dtype == torch.long
            x = torch.zeros_like(h).index_add(0, graph[1], h[graph[0]]) if edges else graph @ h
            x = x.tanh()
        return x

    links = ((torch.rand(12, 12) < 0.2) | torch.eye(12, dtype=torch.bool)).float()
    return Model(wiring, layers=linears(3, 8)), torch.randn(12, 8), links


@pytest.mark.parametrize("form", [lambda a: a.nonzero().T, lambda a: a, torch.Tensor.to_sparse])
def test_a_graph_is_one_sample(form):
    model, x, links = graph_model()
    reading = critlab.probe(model, (x, form(links)), probes=400, probe_inputs=4)
    assert [(layer.n_in, layer.n_out) for layer in reading.layers] == [(96, 96)] * 3
    assert reading.gain[-1] == pytest.approx(gain_of(lambda x: model(x, form(links)), x), 0.06)
    assert reading.session.structure.mixing is None


def test_the_input_that_the_weights_act_on_is_perturbed_unless_another_is_named():
    model, x, links = graph_model()
    x, links = x.repeat(4, 1, 1), links.repeat(4, 1, 1)
    named = Model(model.wiring, layers=model.layers)
    reading = critlab.probe(named, {"graph": links, "x": x}, probes=200)
    assert reading.gain[-1] == pytest.approx(gain_of(lambda x: model(x, links), x), rel=0.06)
    assert "from the input x, with graph held" in reading.notes[1]
    other = critlab.probe(named, {"graph": links, "x": x}, input="graph", probes=200)
    assert other.gain[-1] == pytest.approx(gain_of(lambda a: model(x, a), links), rel=0.06)
    with pytest.raises(critlab.InputError, match="Did you mean graph"):
        critlab.probe(named, {"graph": links, "x": x}, input="grpah")


@pytest.mark.parametrize("lengths", [LENGTHS, LENGTHS.tolist()])
def test_packed_sequences_are_measured_as_given(lengths):
    def recur(x):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(lstm(packed)[0], batch_first=True)[0]

    lstm, embed, tokens = nn.LSTM(4, 5), nn.Embedding(9, 4), torch.randint(9, (8, 6))
    model = Model(
        lambda model, tokens, _: model.head(recur(model.embed(tokens)).mean(1)),
        embed=embed,
        lstm=lstm,
        head=nn.Linear(5, 3),
    )
    reading = critlab.probe(model, (tokens, lengths), probes=200)
    assert [(layer.name, layer.n_in, layer.n_out) for layer in reading.layers] == [("lstm", 24, 30)]
    assert reading.gain == pytest.approx([gain_of(recur, embed(tokens).detach())], rel=0.06)


def test_a_batch_that_turns_out_late_to_be_indivisible_is_measured_as_given():
    """The first rows are all as long, so the traces see nothing amiss."""

    def wiring(model, x, lengths):
        return model.layers[1](model.layers[0](x[:, : lengths.max()]).tanh()).tanh()

    model, x = Model(wiring, layers=linears(2, 4)), torch.randn(8, 3, 4)
    lengths = torch.tensor([2] * 7 + [3])
    reading = critlab.probe(model, (x, lengths), probes=200)
    assert reading.gain[-1] == pytest.approx(gain_of(lambda x: model(x, lengths), x), rel=0.06)


@pytest.mark.parametrize("tokens", [2, 5])
def test_a_hidden_axis_as_long_as_a_batch_is_not_taken_for_it(tokens):
    layer = nn.TransformerEncoderLayer(6, 2, 8, dropout=0)
    model = Model(lambda model, x: model.layer(x.transpose(0, 1)).transpose(0, 1), layer=layer)
    x = torch.randn(7, tokens, 6)
    reading = critlab.probe(model, x, probes=200)
    assert reading.gain[-1] == pytest.approx(gain_of(model, x), rel=0.05)
    assert reading.session.structure.mixing is None


def test_sequence_first_inputs_have_their_samples_along_the_second_axis():
    gru, x = nn.GRU(4, 6), torch.randn(5, 9, 4)
    model = Model(lambda model, x: model.head(model.gru(x)[0][-1]), gru=gru, head=nn.Linear(6, 3))
    reading = critlab.probe(model, x, probes=200)
    assert reading.layers[0].n_in == 20 and reading.session.structure.mixing is None
    assert reading.gain == pytest.approx([gain_of(lambda x: gru(x)[0], x)], rel=0.05)


def test_a_sequence_first_layer_is_measured_as_it_runs_and_the_doubt_is_said():
    gru, x = nn.GRU(4, 6), torch.randn(5, 9, 4)
    reading = critlab.probe(gru, x, probes=200)
    assert reading.layers[0].n_in == 20
    assert reading.gain == pytest.approx([gain_of(lambda x: gru(x)[0], x)], rel=0.05)
    assert "batch_first=True" in reading.verdict.findings[0].remedy


def test_a_state_with_its_samples_second_does_not_make_time_the_samples():
    gru = nn.GRU(4, 6, batch_first=True)
    reading = critlab.probe(gru, (torch.randn(9, 3, 4), torch.randn(1, 9, 6)), probes=2)
    assert reading.layers[0].n_in == 12 and reading.session.structure.mixing is None


@pytest.mark.parametrize(("axis", "cause"), [(1, "batch_norm"), (0, "other")])
def test_mixing_is_put_down_to_a_batch_norm_only_if_nothing_else_mixes(axis, cause):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Softmax(axis), nn.Linear(4, 4))
    x = torch.randn(8, 4)
    assert critlab.probe(model, x, probes=2).session.structure.mixing == cause
    evaluated = critlab.probe(model.eval(), x, probes=2).session.structure.mixing
    assert evaluated == (None if axis else "other")


@pytest.mark.parametrize("skip", [True, False])
def test_experts_that_are_not_picked_do_not_shift_the_blocks(skip):
    def mixture(x):
        weight, picked = gate(x).softmax(-1).max(-1)
        mixed = torch.zeros_like(x)
        for index, expert in enumerate(experts):
            if (picked == index).any():
                mixed = mixed + ((picked == index) * weight)[:, None] * expert(x).tanh()
        return (x + 3 * mixed).tanh() if skip else mixed

    gate, experts, last = nn.Linear(8, 8), linears(8, 8), nn.Linear(8, 8)
    model = Model(lambda _, x: last(mixture(x)).tanh(), gate=gate, experts=experts, last=last)
    x = torch.randn(24, 8)
    reading = critlab.probe(model, x, probes=200)
    second = own_jacobians(lambda h: last(h).tanh(), mixture(x).detach())
    assert reading.chi == pytest.approx([gain_of(mixture, x), (second**2).sum(1).mean()], rel=0.05)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(8, 24), nn.Linear(8, 8)
        self.norm = nn.BatchNorm1d(3, track_running_stats=False)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return x + self.out(((q @ k.mT).softmax(-1) @ v).transpose(1, 2).flatten(2))


def test_samples_folded_with_channels_are_followed_through_attention():
    def wiring(model, x):
        return model.blocks(x.flatten(0, 1)).reshape(x.shape)

    model = Model(wiring, blocks=nn.Sequential(*(Attending() for _ in range(3))))
    x = torch.randn(16, 2, 3, 8)
    reading = critlab.probe(model, x, probes=200, training=True)
    assert [layer.name for layer in reading.layers] == ["blocks.0", "blocks.1", "blocks.2"]
    assert reading.session.structure.mixing == "batch_norm"
    exact = (own_jacobians(model, x) ** 2).sum(1).mean()
    assert reading.gain[-1] == pytest.approx(exact, rel=0.05)


def test_a_model_may_ask_for_the_gradient_of_its_input():
    def wiring(model, x):
        x = x[:, None]
        x.requires_grad = True  # as wav2vec 2.0 does
        return model.second(model.first(x).tanh())

    model, x = Model(wiring, first=nn.Linear(8, 8), second=nn.Linear(8, 3)), torch.randn(16, 8)
    exact = gain_of(lambda x: model.first(x).tanh(), x)
    assert critlab.probe(model, x, probes=200).gain[0] == pytest.approx(exact, rel=0.06)


@pytest.mark.parametrize(
    "leaf",
    [
        lambda x: x if x.requires_grad else x.detach().requires_grad_(),
        lambda x: x.detach().requires_grad_(),
        lambda x: x.requires_grad_(),
    ],
)
def test_a_force_that_is_the_gradient_of_an_energy_has_its_hessian_measured(leaf):
    def force(model, x):
        x = leaf(x)
        return -torch.autograd.grad(model.energy(x).sum(), x, create_graph=True)[0]

    energy, x = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1)), torch.randn(16, 4)
    hessians = torch.stack([torch.autograd.functional.hessian(energy, each) for each in x])
    reading = critlab.probe(Model(force, energy=energy), x)
    exact = torch.linalg.svdvals(hessians).mean(0).tolist()
    assert reading.singular_values == pytest.approx(exact, rel=1e-3)


def test_a_model_that_counts_its_inputs_is_shown_none_out_of_range():
    def wiring(model, links):
        degrees = model.degree((links > 0).sum(2))
        return model.out(model.norm(model.read(links) + degrees))

    parts = {"degree": nn.Embedding(3, 8), "read": nn.Linear(6, 8), "out": nn.Linear(8, 2)}
    model = Model(wiring, norm=nn.BatchNorm1d(6), **parts)
    links = torch.stack([torch.eye(6)[torch.randperm(6)] for _ in range(16)])
    assert critlab.probe(model, links, training=True).session.structure.mixing == "batch_norm"
