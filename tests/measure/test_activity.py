"""The forward-pass measures, gradients and updates, against plain float64 formulas."""

import keras
import numpy as np
import pytest
import torch
from torch import nn

import critlab
from critlab.config import make_config
from critlab.core.subject import CoreSubject
from critlab.measure.geometry import Geometry, offset_gram
from critlab.measure.snapshot import measure
from critlab.runs.experiment import Experiment
from tests.nn.test_trainer import labelled
from tests.oracle import placed_network


def rows(tensor):
    return np.asarray(torch.as_tensor(tensor).detach().double()).reshape(len(tensor), -1)


def mean_cosine(vectors):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.mean([a @ b for i, a in enumerate(unit) for b in unit[:i]])


def hsic(first, second):
    """Equation 5 of Song et al. 2012."""
    n = len(first)
    k, m = (x @ x.T * (1 - np.eye(n)) for x in (first, second))
    sums = k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)
    return (np.trace(k @ m) + sums) / n / (n - 3)


def assert_geometry(snapshot, inputs, outputs):
    x, outputs = rows(inputs), list(map(rows, outputs))
    cka = [hsic(x, h) / np.sqrt(hsic(x, x) * hsic(h, h)) for h in outputs]
    spectra = [np.linalg.svd(h - h.mean(0), compute_uv=False) ** 2 for h in outputs]
    assert snapshot.cosine == pytest.approx(list(map(mean_cosine, outputs)), abs=1e-5)
    assert snapshot.cka == pytest.approx(cka, abs=1e-4)
    variations = [h.var(0).mean() / (h**2).mean() for h in outputs]
    assert snapshot.variation == pytest.approx(variations, rel=1e-4)
    dimensions = [s.sum() ** 2 / (s**2).sum() for s in spectra]
    assert snapshot.dimension == pytest.approx(dimensions, rel=1e-4)


def geometry_of(values):
    return Geometry([offset_gram(values)])


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_small_differences_between_inputs_survive_at_any_scale(scale):
    random = np.random.default_rng(0)
    differences = random.standard_normal((20, 50))
    geometry = geometry_of(((1 + 1e-5 * differences) * scale).astype(np.float32))
    assert geometry.variation() == pytest.approx(1e-10 * differences.var(0).mean(), rel=0.01)
    assert geometry.cka(geometry_of(differences)) == pytest.approx(1, abs=1e-3)


def test_unrelated_wide_layers_are_not_alike():
    first, second = np.random.default_rng(0).standard_normal((2, 64, 5000))
    assert abs(geometry_of(first).cka(geometry_of(second))) < 0.05


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_built_in_core(device, activation):
    options = {"depth": 2, "channels": 12, "norm": "none", "probes": 1, "activation": activation}
    network, oracle = placed_network(device, (4, 4, 1), 3, sigma_w2=1, sigma_b2=100, **options)
    samples, x, _ = labelled(device, (4, 4, 1), 21, 3)
    snapshot = measure(CoreSubject(device, network, samples, 21), seed=0)
    outputs = [oracle.features(x, depth) for depth in (1, 2)]
    assert_geometry(snapshot, x, outputs)
    assert snapshot.q_output == pytest.approx(oracle.logits(x).square().mean().item(), rel=1e-4)
    if activation == "relu":
        expected = [(h.amax((0, 2, 3)) == 0).double().mean().item() for h in outputs]
        assert (snapshot.dead, snapshot.saturated) == (pytest.approx(expected, abs=1e-6), [])
    else:
        expected = [(h.abs() > 0.98).double().mean().item() for h in outputs]
        assert (snapshot.saturated, snapshot.dead) == (pytest.approx(expected, abs=1e-3), [])
    assert 0 < max(expected) < 1


def test_a_pytorch_model_and_its_keras_twin():
    torch.manual_seed(0)
    conv, dense, x = nn.Conv2d(2, 8, 3), nn.Linear(8 * 16, 12), torch.randn(20, 2, 6, 6)
    conv.bias.data[:3], dense.weight.data = -50, dense.weight.data * 30
    model = nn.Sequential(conv, nn.ReLU(inplace=True), nn.Flatten(), dense, nn.Tanh())
    twin = keras.Sequential([keras.Input((6, 6, 2)), keras.layers.Conv2D(8, 3, activation="relu")])
    twin.add(keras.layers.Flatten())
    twin.add(keras.layers.Dense(12, "tanh"))
    kernels = conv.weight.permute(2, 3, 1, 0), dense.weight.view(12, 8, 16).permute(2, 1, 0)
    weights = kernels[0], conv.bias, kernels[1].reshape(-1, 12), dense.bias
    twin.set_weights([weight.detach().numpy() for weight in weights])
    saturated = (model(x).abs() > 0.98).double().mean().item()
    for reading in (
        critlab.probe(model, x, probes=1),
        critlab.probe(twin, x.permute(0, 2, 3, 1).numpy(), probes=1),
    ):
        assert_geometry(reading, x, [model[:2](x), model(x)])
        assert reading.dead == [3 / 8, None]
        assert reading.saturated == [None, pytest.approx(saturated, abs=1e-6)]


def test_hand_written_layers():
    weight, x = np.random.default_rng(0).standard_normal((2, 10, 10))
    bias = np.where(np.arange(10) < 4, -100, 1)
    layers = [lambda h: np.maximum(h @ weight + bias, 0), lambda h: np.tanh(h @ weight)]
    reading, hidden = critlab.probe(layers, x, probes=1), layers[0](x)
    assert_geometry(reading, x, [hidden, layers[1](hidden)])
    assert reading.dead[0] == 0.4
    assert reading.saturated[1] == pytest.approx(np.mean(abs(layers[1](hidden)) > 0.98))


def attention_oracle(logits, causal):
    logits = torch.as_tensor(logits).double()
    tokens = logits.shape[-1]
    keys = torch.arange(1, tokens + 1) if causal else torch.full((tokens,), tokens)
    logits = logits.masked_fill(torch.arange(tokens) >= keys[:, None], -torch.inf)
    entropy = torch.special.entr(logits.softmax(-1)).sum(-1) / keys.double().log()
    return logits.max().item(), entropy[..., keys > 1].mean().item()


class Attention(nn.Module):
    def __init__(self, how, causal):
        super().__init__()
        self.how, self.causal = how, causal
        self.attention = nn.MultiheadAttention(8, 2, bias=False, batch_first=True)
        self.attention.in_proj_weight.data *= 3
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def heads(self, x):
        joined = nn.functional.linear(x, self.attention.in_proj_weight)
        return joined.unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(6) if self.causal else None
        if self.how == "module":
            x = x + self.attention(x, x, x, attn_mask=mask, need_weights=False)[0]
        else:
            q, k, v = self.heads(x)
            if self.how == "fused":
                mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
            else:
                mixed = (q @ k.mT / 2 + (mask if self.causal else 0)).softmax(-1) @ v
            x = x + self.attention.out_proj(mixed.transpose(1, 2).flatten(2))
        return x + self.down(self.up(x).relu())


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("how", ["module", "fused", "by hand"])
def test_attention_is_a_row_of_its_own_with_its_logit_and_entropy(how, causal):
    torch.manual_seed(0)
    model, x = Attention(how, causal), torch.randn(4, 6, 8)
    reading, (q, k, _) = critlab.probe(model, x, probes=1), model.heads(x)
    logit, entropy = attention_oracle(q @ k.mT / 2, causal)
    assert reading.attention_logit == [pytest.approx(logit, rel=1e-5), None]
    assert reading.attention_entropy == [pytest.approx(entropy, rel=1e-4), None]
    cosines = [mean_cosine(rows(sample)) for sample in model(x)]
    assert reading.token_cosine[1] == pytest.approx(np.mean(cosines), abs=1e-5)


def test_keras_attention():
    keras.utils.set_random_seed(0)
    attention, tokens = keras.layers.MultiHeadAttention(2, 4, use_bias=False), keras.Input((6, 8))
    model = keras.Model(tokens, tokens + attention(tokens, tokens, use_causal_mask=True))
    x = 3 * np.random.default_rng(0).standard_normal((4, 6, 8)).astype(np.float32)
    q, k = (np.einsum("ntd,dhk->nhtk", x, kernel) for kernel in attention.get_weights()[:2])
    reading = critlab.probe(model, x, probes=1)
    found = reading.attention_logit[0], reading.attention_entropy[0]
    assert found == pytest.approx(attention_oracle(q @ k.mT / 2, causal=True), rel=1e-4)


@pytest.mark.parametrize("optimizer", ["adam", "momentum", "sgd"])
def test_the_cores_update_is_the_last_steps_real_change(device, optimizer):
    options = {"depth": 2, "channels": 3, "grid": 5, "n_train": 64, "n_test": 16, "probes": 1}
    options["data"] = "noise"  # the shipped data has no such grid
    experiment = Experiment(make_config(options, {"optimizer": optimizer, "lr": 0.01}))
    experiment.train(3)
    before = experiment.state()
    experiment.train(1)
    after, keys = experiment.state(), ["blocks.0.weight", "blocks.1.weight"]
    changes = [np.linalg.norm(after[k] - before[k]) / np.linalg.norm(after[k]) for k in keys]
    assert experiment.snapshot().update == pytest.approx(changes, rel=1e-3)


@pytest.mark.parametrize("clears_first", [True, False])
def test_watch_reads_the_loops_own_gradient_and_update(tmp_path, clears_first):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 7), nn.Tanh(), nn.Linear(7, 1))
    x, weights = torch.randn(9, 5), [model[0].weight, model[2].weight]
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    with critlab.watch(model, x, every=3, probes=1, out=tmp_path / "run.json") as lab:
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            gradients = [weight.grad.norm().item() for weight in weights]
            before = [weight.detach().clone() for weight in weights]
            optimizer.step()
            if clears_first:
                optimizer.zero_grad()
            lab.step()
    changes = [((w - b).norm() / b.norm()).item() for w, b in zip(weights, before, strict=True)]
    assert lab.session.snapshots[-1].gradient == pytest.approx(gradients, rel=1e-5)
    assert lab.session.snapshots[-1].update == pytest.approx(changes, rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "relu"},
        {"activation": "tanh", "sigma_w2": 1.2, "sigma_b2": 0.05},
        {"activation": "tanh", "sigma_w2": 4, "sigma_b2": 0.3},
        {"activation": "relu", "norm": "layer", "residual": 1},
    ],
)
def test_the_cosine_follows_the_correlation_map(options):
    wide = {"arch": "mlp", "depth": 8, "width": 2048, "norm": "none", "epochs": 0, "probes": 1}
    experiment = Experiment(make_config(wide, {"probe_inputs": 32, "n_test": 32}, options))
    assert experiment.snapshot().cosine == pytest.approx(
        experiment.describe().theory.cosine, abs=0.06
    )


@pytest.mark.parametrize("form", ["offsets", "positions"])
def test_attention_is_found_with_terms_for_positions(form):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k = nn.Linear(8, 8), nn.Linear(8, 8)
            self.offsets, self.positions = torch.randn(5, 5), torch.randn(8, 5)

        def logits(self, x):
            q, k = self.q(x), self.k(x)
            if form == "offsets":
                return self.offsets.baddbmm(q, k.mT)
            return q @ k.mT + q @ self.positions

        def forward(self, x):
            return x + self.logits(x).softmax(-1) @ x

    model, x = nn.Sequential(Attention(), Attention()), torch.randn(32, 5, 8)
    logits = model[0].logits(x)
    found = critlab.probe(model, x, probes=2).attention_logit[0]
    assert logits.std() < found < 2 * logits.abs().max()
