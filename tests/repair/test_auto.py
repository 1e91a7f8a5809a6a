"""`tune` by default: what it leaves alone, what it changes, and that the result trains."""

import copy
import pickle
import random

import keras
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

import critlab
from benchmarks.diagnosis.stock import STOCK
from critlab.repair.attempts import Attempts
from tests.diagnose.training import found, images, mlp
from tests.models.dense import own_jacobians


def tune(model, inputs=None, method="auto"):
    return critlab.tune(model, images()[0][:64] if inputs is None else inputs, method, probes=2)


def changed(model, before):
    return [k for k, v in model.state_dict().items() if not torch.equal(v, before[k])]


def state(model):
    return copy.deepcopy(model.state_dict())


def accuracy_after(model, rate, steps=150, optimizer=torch.optim.Adam):
    (x, y), optimizer = images(), optimizer(model.parameters(), rate)
    torch.manual_seed(1)
    for rows in torch.randint(500, len(x), (steps, 64)):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    return (model(x[:500]).argmax(1) == y[:500]).float().mean().item()


def enlarged(model, factor):
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data *= factor
    return model


def normalised(depth, norm):
    stack = mlp(depth)
    return nn.Sequential(*(p for e in stack[:-1:2] for p in (e, norm(48), nn.ReLU())), stack[-1])


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def test_a_healthy_model_is_left_alone():
    model = mlp(3)
    before, reading = state(model), tune(model)
    assert changed(model, before) == []
    assert (reading.repair.kind, reading.suggested_lr) == ("none", None)
    assert reading.notes[-1] == "Nothing was changed: the model is healthy."


@pytest.mark.parametrize("name", ["siren", "lstm"])
def test_a_start_that_is_meant_as_it_is_stays_so(name):
    model, inputs = STOCK[name]()
    before = state(model)
    assert (tune(model, inputs).repair.kind, changed(model, before)) == ("none", [])


def test_one_zero_layer_is_all_that_is_redrawn():
    model = mlp(2)
    nn.init.zeros_(model[2].weight), nn.init.zeros_(model[2].bias)
    before, reading = state(model), tune(model)
    assert changed(model, before) == reading.repair.changed == ["2.weight"]
    assert (reading.repair.kind, reading.verdict.health) == ("mend", "healthy")
    assert pickle.loads(pickle.dumps(reading)).repair == reading.repair


def test_exploding_branches_are_shrunk_and_keep_their_directions():
    torch.manual_seed(0)
    blocks = [Residual(nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 48)) for _ in range(8)]
    model = enlarged(nn.Sequential(nn.Linear(49, 48), *blocks, nn.Linear(48, 10)), 8)
    old, reading = blocks[3][2].weight.flatten().clone(), tune(model)
    assert (reading.repair.kind, reading.verdict.health) == ("rescale", "healthy")
    assert torch.cosine_similarity(old, blocks[3][2].weight.flatten(), 0).item() > 0.9999
    assert "residual branches small at 8 layers" in " ".join(reading.notes)
    assert accuracy_after(model, reading.suggested_lr) > 0.7


@pytest.mark.parametrize(
    "make",
    [lambda: mlp(40), lambda: normalised(50, nn.LayerNorm), lambda: normalised(40, nn.BatchNorm1d)],
    ids=["plain", "layer_norm", "batch_norm"],
)
def test_a_deep_plain_stack_becomes_an_isometry_that_trains_at_the_rate_given(make):
    model = make()
    assert critlab.probe(model, images()[0][:64], probes=2).verdict.health != "healthy"
    reading = tune(model)
    assert (reading.repair.kind, reading.verdict.health) == ("isometric", "healthy")
    assert accuracy_after(model, reading.suggested_lr, steps=100) > 0.6


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU, nn.SiLU, nn.LeakyReLU, nn.Softplus])
def test_mirroring_makes_every_singular_value_equal(activation):
    model = mlp(12, activation, width=16)
    tune(model, method="isometric")
    jacobians = own_jacobians(model[:-2], images()[0][:3])
    values = torch.linalg.svdvals(torch.as_tensor(jacobians).reshape(3, 16, 49))[:, :8]
    assert values.max() / values.min() == pytest.approx(1, abs=1e-3)


def test_a_causal_convolution_passes_each_position_to_itself():
    def layer():
        return nn.ConstantPad1d((2, 0), 0), nn.Conv1d(8, 8, 3), nn.ReLU()

    model = nn.Sequential(*(part for _ in range(4) for part in layer()), nn.Conv1d(8, 2, 1))
    tune(model, torch.randn(32, 8, 6), "isometric")
    for conv in model[4:-1:3]:
        assert conv.weight[..., 2].any() and not conv.weight[..., :2].any()


def test_weights_far_too_large_are_seen_behind_norms():
    model, inputs = enlarged(normalised(2, nn.LayerNorm), 30), images()[0][:64]
    assert critlab.probe(model, inputs, probes=2).verdict.health == "healthy"
    assert "times as large as He's" in " ".join(tune(model, inputs).notes)
    assert model[3].weight.std() < 0.3


def test_an_isometry_of_sigmoids_needs_large_weights_and_is_not_held_to_be_odd():
    model = mlp(8, nn.Sigmoid)
    assert tune(model).repair.kind == "isometric"
    assert tune(model).repair.kind == "none"


def test_a_router_starts_even_and_its_experts_pass_the_signal_linearly():
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.router, self.out = nn.Linear(49, 2, bias=False), nn.Linear(48, 49)
            self.experts = nn.ModuleList(nn.Linear(49, 48) for _ in range(2))

        def forward(self, x):
            answers = torch.stack([expert(x).relu() for expert in self.experts], 1)
            return self.out((self.router(x).softmax(1)[:, :, None] * answers).sum(1))

    model, inputs = nn.Sequential(*(Mixture() for _ in range(4)), mlp(1)), images()[0][:64]
    tune(model, method="isometric")
    assert model[0].router(inputs).square().mean() < 0.1
    for mixture in model[:-1]:
        mixture.router.weight.data.zero_()
    halves = model[:-1](inputs[:32]) + model[:-1](inputs[32:]) - model[:-1](0 * inputs[:32])
    torch.testing.assert_close(model[:-1](inputs[:32] + inputs[32:]), halves, atol=1e-3, rtol=0)


@pytest.mark.parametrize("order", [1, -1])
def test_the_gate_of_a_hand_written_recurrence_lets_new_input_in(order):
    class Mean(nn.Module):
        def __init__(self):
            super().__init__()
            self.value, self.gate = nn.Linear(8, 8), nn.Linear(8, 8)

        def forward(self, x):
            states, values, gates = [torch.zeros(len(x), 8)], self.value(x), self.gate(x).sigmoid()
            for value, gate in zip(values.unbind(1), gates.unbind(1), strict=True):
                kept, taken = (gate, 1 - gate)[::order]
                states.append(kept * states[-1] + taken * value)
            return torch.stack(states[1:], 1)

    model = nn.Sequential(*(Mean() for _ in range(4)), nn.Linear(8, 2))
    tune(model, torch.randn(64, 4, 8), "isometric")
    assert all((order * mean.gate.bias).sigmoid().max() < 0.25 for mean in model[:-1])


def test_hard_attention_is_softened():
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True) for _ in range(3)]
    model, inputs = nn.Sequential(*layers, nn.Linear(16, 3)), torch.randn(32, 6, 16)
    for layer in layers:
        layer.self_attn.in_proj_weight.data[:32] *= 100
    assert max(filter(None, critlab.probe(model, inputs, probes=2).attention_logit)) > 1000
    reading = tune(model, inputs)
    assert (reading.repair.kind, found(reading.verdict)) == ("rescale", [])
    assert max(filter(None, reading.attention_logit)) < 10


def test_where_weights_cannot_help_it_says_what_would():
    model = nn.Sequential(*(p for e in mlp(3)[:-1:2] for p in (e, nn.ReLU(), nn.Dropout(0.95))))
    before, reading = state(model), tune(model)
    assert changed(model, before) == []
    assert "Use fewer dropouts" in reading.notes[-1]


@pytest.mark.parametrize(
    ("optimizer", "rate", "bias"),
    [(torch.optim.Adam, 3e-3, True), (torch.optim.Adam, 3e-3, False), (torch.optim.SGD, 0.1, True)],
)
def test_a_trained_model_is_redrawn_only_when_that_is_asked_for(optimizer, rate, bias):
    model = mlp(3)
    for layer in model[::2] if not bias else ():
        layer.bias = None
    assert accuracy_after(model, rate, optimizer=optimizer) > 0.5
    inputs, before = 1e4 * images()[0][:64], state(model)
    reading = tune(model, inputs)
    assert (reading.repair.kind, changed(model, before)) == ("trained", [])
    assert reading.verdict.health != "healthy" and 'method="isometric"' in reading.notes[-1]
    assert tune(model, inputs, "isometric").repair.changed == changed(model, before) != []


def test_biases_that_grew_from_zero_are_a_sign_of_training():
    model = mlp(6, width=32)
    for layer in model[::2]:
        nn.init.kaiming_normal_(layer.weight), nn.init.zeros_(layer.bias)
    assert accuracy_after(model, 1e-3, steps=100) > 0.5
    assert tune(model, 1e4 * images()[0][:64]).repair.kind == "trained"


def test_drawn_biases_and_an_isometric_start_are_no_signs_of_training():
    model = mlp(30, nn.Tanh)
    for layer in model[::2]:
        nn.init.normal_(layer.bias, std=0.5)
    assert tune(model).repair.kind in ("rescale", "isometric")
    model = mlp(30)
    tune(model, method="isometric")
    assert tune(enlarged(model, 0.3)).repair.kind in ("rescale", "isometric")


@pytest.mark.parametrize("method", ["auto", "scale", "isometric"])
def test_frozen_and_tied_weights_and_random_streams_stay_so(method):
    model = mlp(20)
    model[0].requires_grad_(False), model[4].bias.requires_grad_(False)
    model[8].weight = model[6].weight
    before = state(model)
    streams = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    assert tune(model, method=method).repair.changed
    assert not {"0.weight", "0.bias", "4.bias"} & set(changed(model, before))
    assert model[8].weight is model[6].weight and not model[0].weight.requires_grad
    assert torch.equal(streams[0], torch.get_rng_state()) and streams[2] == random.getstate()
    assert (streams[1] == np.random.get_state()[1]).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_interruption_at_any_pass_leaves_every_weight_as_it_was(dtype):
    model, passes = mlp(20, width=8).to(dtype), []
    model[20].register_forward_pre_hook(lambda *_: passes.append(1))
    tune(copy.deepcopy(model))
    before = state(model)
    for last in (len(passes) // 2, len(passes) - 1):
        calls = iter(range(last))

        def interrupt(*_, calls=calls):
            if next(calls, None) is None:
                raise KeyboardInterrupt

        with model[20].register_forward_pre_hook(interrupt), pytest.raises(KeyboardInterrupt):
            tune(model)
        assert changed(model, before) == []


def test_the_best_repair_is_in_place_even_if_a_later_one_is_refused(monkeypatch):
    def run(self, kind, real=Attempts.run):
        attempt = real(self, kind)
        if kind == "isometric":
            raise critlab.InputError("refused")
        return attempt

    monkeypatch.setattr(Attempts, "run", run)
    model = mlp(24)
    reading = tune(model)
    assert reading.repair.kind == "rescale"
    again = critlab.probe(model, images()[0][:64], probes=2)
    assert again.verdict.net_gain == pytest.approx(reading.verdict.net_gain, rel=1e-3)


def test_bad_requests():
    with pytest.raises(critlab.InputError, match="isometric"):
        tune(mlp(2), method="isometrik")
    with pytest.raises(critlab.InputError, match="real data"):
        tune(mlp(2), torch.zeros(8, 49), "isometric")
    with pytest.raises(critlab.InputError, match="frozen"):
        tune(mlp(2).requires_grad_(False), method="isometric")


def test_keras_gets_the_same_isometry():
    keras.utils.set_random_seed(0)
    small = keras.initializers.RandomNormal(0, 0.01, seed=0)
    convolutions = [
        keras.layers.Conv2D(8, 3, padding="same", activation="relu", kernel_initializer=small)
        for _ in range(10)
    ]
    layers = [*convolutions, keras.layers.Flatten(), keras.layers.Dense(3)]
    model, inputs = keras.Sequential([keras.Input((7, 7, 1)), *layers]), images()[0][:64].numpy()
    inputs = inputs.reshape(-1, 7, 7, 1)
    reading = tune(model, inputs)
    assert (reading.repair.kind, reading.verdict.health) == ("isometric", "healthy")

    first = last = convolutions[0](inputs)
    for convolution in convolutions[1:]:
        last = convolution(last)
    np.testing.assert_allclose(*(np.linalg.norm(e, axis=-1) for e in (first, last)), rtol=1e-3)


def table(rows=4096):
    """Eight columns that all matter, in units from 1 to 10,000, and their classes."""
    random = torch.Generator().manual_seed(0)
    z = torch.randn(rows, 8, generator=random)
    return (z + 3) * torch.logspace(0, 4, 8), (z @ torch.randn(8, 4, generator=random)).argmax(1)


def accuracy_on(model, x, y, rate, steps=300):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for rows in torch.randint(len(x), (steps, 64), generator=torch.Generator().manual_seed(1)):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]).flatten(0, -2), y[rows].flatten()).backward()
        optimizer.step()
    return (model(x).argmax(-1) == y).float().mean().item()


def test_columns_in_their_own_units_are_evened_out_and_the_user_is_told():
    (x, y), layers = table(), (nn.Linear(8, 32), nn.Linear(32, 32), nn.Linear(32, 4))
    model = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    assert accuracy_on(copy.deepcopy(model), x, y, 1e-3) < 0.7
    reading = tune(model, x[:256])
    assert reading.verdict.health == "doubtful"
    assert "Standardise" in reading.notes[-1] and "anew" in reading.notes[-1]
    assert accuracy_on(copy.deepcopy(model), x, y, 1e-3) > 0.85


class RunningMean(nn.Module):
    """Its gate lets new input in, and is worked out for all steps before the loop."""

    def __init__(self):
        super().__init__()
        self.gate, self.candidate = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x):
        update, states = self.gate(x).sigmoid(), [torch.zeros_like(x[:, 0])]
        steps = (1 - update).unbind(1), (update * self.candidate(x)).unbind(1)
        for kept, added in zip(*steps, strict=True):
            states.append(kept * states[-1] + added)
        return torch.stack(states[1:], 1)


def test_a_gate_that_lets_new_input_in_is_opened():
    model = nn.Sequential(nn.Embedding(8, 16), *(RunningMean() for _ in range(8)), nn.Linear(16, 8))
    tokens = torch.randint(8, (256, 6))
    tune(model, tokens, "isometric")
    assert all((layer.gate.bias > 1).all() for layer in model[1:-1])
    assert accuracy_on(model, tokens, tokens, 3e-3, steps=60) > 0.9


def test_tiny_inputs_are_found_beside_a_bias():
    assert "input_scale" in found(critlab.probe(mlp(2), 1e-4 * images()[0][:64]).verdict)


class Factorised(nn.Module):
    """Ratings from the product of a user's and an item's embeddings, and a deep stack on both."""

    def __init__(self):
        super().__init__()
        self.factors, self.offsets = nn.Embedding(40, 8), nn.Embedding(40, 1)
        self.deep = nn.Sequential(nn.Linear(16, 49), mlp(30)[:-1], nn.Linear(48, 1))

    def forward(self, ids):
        pair = self.factors(ids)
        product = (pair[:, 0] * pair[:, 1]).sum(1, keepdim=True)
        return product + self.offsets(ids).sum(1) + self.deep(pair.flatten(1))


@pytest.mark.parametrize(("given", "kept"), [(0.001, 0.18), (0.25, 0.25), (1.0, 0.35)])
def test_embeddings_that_multiply_each_other_are_small(given, kept):
    model = Factorised()
    nn.init.normal_(model.factors.weight, std=given)
    tune(model, torch.randint(40, (64, 2)), "isometric")
    for table in (model.factors, model.offsets):
        assert table.weight.square().mean().sqrt().item() == pytest.approx(kept, rel=0.12)


def test_other_embeddings_of_a_usual_size_are_kept():
    model = nn.Sequential(nn.Embedding(30, 49), mlp(30))
    reading = tune(model, torch.randint(30, (64,)))
    assert reading.repair.kind == "isometric" and "0.weight" not in reading.repair.changed


def test_a_start_of_zeros_is_made_anew_in_full():
    model = mlp(2)
    for weights in model.parameters():
        nn.init.zeros_(weights)
    assert tune(model).repair.kind == "rescale"
    assert model[-1].weight.any()


class Scaled(nn.Linear):
    """A layer whose model multiplies its output by a number."""

    def __init__(self, inputs, outputs, factor):
        super().__init__(inputs, outputs)
        self.factor = factor


class ScaledStack(nn.ModuleList):
    activation = staticmethod(torch.sin)

    def forward(self, x):
        for layer in self[:-1]:
            x = self.activation(layer.factor * layer(x))
        return self[-1](x)

    def __getitem__(self, index):
        return list(self.children())[index]


def test_a_siren_without_its_own_start_gets_one_that_trains():
    torch.manual_seed(0)
    sines = [Scaled(48 if index else 2, 48, 30) for index in range(5)]
    model, points = ScaledStack([*sines, nn.Linear(48, 1)]), 2 * torch.rand(512, 2) - 1
    wave = (9 * points[:, :1]).sin() * (7 * points[:, 1:]).cos()
    reading = tune(model, points[:64])
    assert reading.repair.changed and reading.verdict.health == "healthy"
    optimizer = torch.optim.Adam(model.parameters(), reading.suggested_lr)
    for _ in range(100):
        optimizer.zero_grad()
        F.mse_loss(model(points), wave).backward()
        optimizer.step()
    assert F.mse_loss(model(points), wave) < 0.05 * wave.var()


def test_weights_that_the_model_divides_by_their_width_are_left_that_much_larger():
    model = ScaledStack([*(Scaled(49, 49, 1 / 7) for _ in range(12)), nn.Linear(49, 10)])
    model.activation = torch.tanh
    reading = tune(model)
    assert reading.verdict.health == "healthy"
    assert model[6].weight.std().item() == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("divisor", [None, 8.0])
def test_attention_gets_the_same_logits_with_or_without_its_usual_divisor(divisor, fused):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k, self.v, self.out = (nn.Linear(64, 64) for _ in range(4))

        def logits(self, x):
            products = self.q(x) @ self.k(x).mT
            return products / divisor if divisor else products

        def forward(self, x):
            if fused:
                parts, scale = (self.q(x), self.k(x), self.v(x)), None if divisor else 1.0
                return x + self.out(F.scaled_dot_product_attention(*parts, scale=scale))
            return x + self.out(self.logits(x).softmax(-1) @ self.v(x))

    model, x = nn.Sequential(Attention(), Attention(), nn.Linear(64, 3)), torch.randn(32, 6, 64)
    tune(model, x, "isometric")
    assert model[0].logits(x).std().item() == pytest.approx(0.5, rel=0.2)


def test_odd_weights_are_mended_beside_a_finding_that_no_weights_mend():
    model = enlarged(normalised(2, nn.LayerNorm), 30)
    model[2].register_forward_hook(lambda module, args, output: output.detach())
    reading = tune(model)
    assert "cut_gradient" in found(reading.verdict) and reading.repair.changed


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dim", [0, None])
@pytest.mark.parametrize("wrap", [nn.utils.parametrizations.weight_norm, nn.utils.weight_norm])
def test_weight_normalisation_gets_the_same_start_as_plain_weights(wrap, dim):
    plain, model, x = mlp(30), mlp(30), images()[0][:64]
    for layer in model[::2]:
        wrap(layer, dim=dim)
    before, reading = state(model), tune(model)
    assert reading.repair.kind == tune(plain).repair.kind == "isometric"
    assert sorted(reading.repair.changed) == sorted(changed(model, before))
    torch.testing.assert_close(model(x), plain(x), atol=1e-3, rtol=1e-3)


def test_a_pruned_network_is_tuned_under_its_masks_and_then_trains():
    model = mlp(12)
    for layer in model[2:-1:2]:
        prune.random_unstructured(layer, "weight", 0.75)
    before, reading = state(model), tune(model)
    assert reading.verdict.health == "healthy"
    assert sorted(reading.repair.changed) == sorted(changed(model, before))
    assert "2.weight_orig" in reading.repair.changed
    assert accuracy_after(model, reading.suggested_lr) > 0.55


def test_a_repair_that_can_change_nothing_is_not_reported_as_made():
    model = mlp(20)
    for layer in model[::2]:
        nn.utils.parametrizations.spectral_norm(layer)
    before, reading = state(model), tune(model)
    assert changed(model, before) == []
    assert "Nothing was changed: no weights that were tried did better." in reading.notes


def test_a_signal_that_grows_within_every_limit_is_brought_down():
    model, x = enlarged(mlp(3), 5.5), images()[0][:64]
    assert critlab.probe(model, x, probes=2).verdict.health == "healthy"
    assert "the signal grows" in " ".join(tune(model).notes)
    assert model(x).square().mean() < 1


def test_a_large_output_alone_may_be_meant():
    model = mlp(3)
    model[-1].weight.data *= 300
    assert tune(model).repair.kind == "none"


def test_large_biases_behind_skips_are_cleared():
    torch.manual_seed(0)
    blocks = [Residual(nn.Linear(49, 49), nn.Tanh(), nn.Linear(49, 49)) for _ in range(2)]
    model = nn.Sequential(*blocks, nn.LayerNorm(49, bias=False), nn.Linear(49, 10))
    for block in blocks:
        nn.init.constant_(block[0].bias, -3), nn.init.constant_(block[2].bias, -3)
    assert "far from zero" in " ".join(tune(model).notes)
    assert not blocks[0][0].bias.any()


def test_a_correction_that_drowns_the_input_is_made_small():
    torch.manual_seed(0)
    stack = enlarged(nn.Sequential(*mlp(5)[:-1], nn.Linear(48, 49)), 2.4)
    model, x = Residual(*stack), images()[0][:64]
    model[-1].weight.data *= 5
    assert critlab.probe(model, x, probes=2).verdict.health == "healthy"
    assert "larger than the input" in " ".join(tune(model).notes)
    assert (model(x) - x).square().mean() < 0.02


def test_a_layer_that_is_set_to_give_the_identity_is_left_so():
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.where, self.classify = nn.Linear(49, 6), mlp(30)
            nn.init.zeros_(self.where.weight)
            self.where.bias.data = torch.eye(2, 3).flatten()

        def forward(self, x):
            pictures = x.view(-1, 1, 7, 7)
            grid = F.affine_grid(self.where(x).view(-1, 2, 3), pictures.shape, align_corners=False)
            return self.classify(F.grid_sample(pictures, grid, align_corners=False).flatten(1))

    changed = tune(Viewing(), method="isometric").repair.changed
    assert "classify.0.weight" in changed and not any("where" in name for name in changed)
