"""Which blocks are found, chosen and skipped."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import critlab
from critlab.models import adapt
from critlab.models.interface import Choices


def outline(model, inputs, **choices):
    adapter = adapt(model, inputs, Choices(**choices))
    with adapter.held():
        return adapter.outline


def sizes(model, inputs, **choices):
    return [
        (layer.name, layer.n_in, layer.n_out) for layer in outline(model, inputs, **choices).layers
    ]


def names(model, inputs, **choices):
    return [name for name, _, _ in sizes(model, inputs, **choices)]


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.one, self.two = nn.Conv2d(before, after, 3, padding=1), nn.Conv2d(after, after, 1)
        self.norm = nn.BatchNorm2d(after)
        self.shortcut = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x):
        branch = self.two(self.norm(self.one(x)).relu_())
        branch += self.shortcut(x)
        return branch.relu_()


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.layer1 = nn.Sequential(Residual(4, 4), Residual(4, 4))
        self.layer2 = nn.Sequential(Residual(4, 6), Residual(6, 6))
        self.fc = nn.Linear(6, 3)

    def forward(self, x):
        x = functional.max_pool2d(self.norm(self.stem(x)).relu(), 2)
        return self.fc(self.layer2(self.layer1(x)).mean((2, 3)))


IMAGES = torch.zeros(4, 3, 8, 8)


def test_a_sequential_is_grouped_at_its_weights():
    model = nn.Sequential(
        *(nn.ZeroPad2d(1), nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.ZeroPad2d(1), nn.Conv2d(4, 2, 3), nn.Tanh(), nn.Flatten()),
        *(nn.Linear(32, 9), nn.GELU(), nn.Dropout(), nn.Linear(9, 3), nn.LogSoftmax(1)),
    )
    assert sizes(model, IMAGES) == [
        ("1:Conv2d", 192, 64),
        ("6:Conv2d", 64, 32),
        ("9:Linear", 32, 9),
    ]
    assert outline(model, IMAGES).notes[1] == "Skipped as the head: 12."


def test_a_resnet_gives_its_stem_and_residual_blocks_without_the_global_pooling():
    assert sizes(ResNet(), IMAGES) == [
        ("stem", 192, 64),
        ("layer1.0", 64, 64),
        ("layer1.1", 64, 64),
        ("layer2.0", 64, 96),
        ("layer2.1", 96, 96),
    ]


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_transformer_gives_its_attention_and_mlp(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    model = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), enable_nested_tensor=False)
    parts = [f"layers.{index}.{part}" for index in (0, 1) for part in ("self_attn", "mlp")]
    assert names(model, torch.zeros(4, 6, 8)) == parts


def test_a_stack_with_no_head_keeps_its_last_layer():
    for activation in (nn.ReLU, nn.Sigmoid, nn.Identity):
        model = nn.Sequential(*(part for _ in range(3) for part in (nn.Linear(4, 4), activation())))
        assert len(names(model, torch.zeros(2, 4))) == 3


def test_a_module_called_twice_is_two_layers():
    tied = nn.Linear(4, 4)
    model = nn.Sequential(nn.Sequential(tied, nn.Tanh()), nn.Sequential(tied, nn.Tanh()))
    assert len(set(names(model, torch.zeros(2, 4)))) == 2
    assert names(model, torch.zeros(2, 4), layers=["0.0"]) == ["0.0", "0.0#2"]


def test_layers_takes_names_and_patterns_in_the_order_of_the_model():
    assert names(ResNet(), IMAGES, layers=["layer2", "layer1"]) == ["layer1", "layer2"]
    assert names(ResNet(), IMAGES, layers=["layer2.*"]) == ["layer2.0", "layer2.1"]
    assert names(ResNet(), IMAGES, layers=["layer*"]) == ["layer1", "layer2"]
    notes = " ".join(outline(ResNet(), IMAGES, layers=["layer2"]).notes)
    assert "counted in the gain: stem, layer1.0.one" in notes
    assert "after the last block: fc." in notes


def test_only_a_norm_makes_a_model_normalised():
    class HomeMadeRMSNorm(nn.Module):
        def forward(self, x):
            return x * x.square().mean(1, keepdim=True).rsqrt()

    def normalised(*parts):
        return outline(nn.Sequential(*parts, nn.ReLU()), torch.ones(2, 4)).normalised

    assert normalised(nn.Linear(4, 4), HomeMadeRMSNorm())
    assert normalised(nn.Linear(4, 4), nn.GroupNorm(2, 4))
    assert not normalised(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)))


@pytest.mark.parametrize(
    ("model", "inputs", "options", "says"),
    [
        (nn.Sequential(nn.ReLU()), torch.ones(2, 4), {}, "nothing to measure.*`layers`: 0"),
        (ResNet(), IMAGES, {"layers": ["layr1"]}, "Did you mean layer1"),
        (ResNet(), IMAGES, {"layers": []}, "takes names or patterns"),
        (ResNet(), IMAGES, {"probes": 0}, "whole number from 1"),
        (ResNet(), IMAGES, {"layer": "stem"}, "Unknown option 'layer'"),
        (ResNet(), IMAGES[:0], {}, "no samples"),
        (ResNet(), IMAGES / 0, {}, "NaN"),
        (ResNet(), iter([IMAGES]), {}, "must be an array or tensor"),
        (ResNet(), torch.ones(2, 4), {}, "could not be run.*RuntimeError"),
        (nn.LazyLinear(3), torch.ones(2, 4), {}, "run it on a batch first"),
        ([nn.Linear(4, 4)], torch.ones(2, 4), {}, "in a Sequential"),
        ("model.pt", IMAGES, {}, "not str"),
    ],
)
def test_bad_input_gets_one_line(model, inputs, options, says):
    with pytest.raises(critlab.InputError, match=says) as raised:
        critlab.probe(model, inputs, **options)
    assert "\n" not in str(raised.value)


def test_a_module_that_only_adds_or_reshapes_around_a_norm_is_none_itself():
    class AddNorm(nn.Module):
        def __init__(self, norm):
            super().__init__()
            self.layer, self.norm = nn.Linear(8, 8), norm

        def forward(self, x):
            return self.norm((x + self.layer(x)).view(x.shape))

    class PlainNorm(nn.Module):
        def forward(self, x):
            return x * x.square().mean(1, keepdim=True).rsqrt()

    for norm, normalised in ((nn.Identity, False), (PlainNorm, True)):
        model = nn.Sequential(*(AddNorm(norm()) for _ in range(3)))
        assert outline(model, torch.randn(8, 8)).normalised == normalised


def test_under_a_long_skip_each_block_ends_where_the_next_begins():
    class PreNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.one, self.two = nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 8)

        def forward(self, x):
            return self.two(self.one(self.norm(x)).relu())

    class Denoiser(nn.Sequential):
        def forward(self, x):
            return x - super().forward(x)

    model, x = Denoiser(*(PreNorm() for _ in range(5))), torch.randn(32, 8)
    assert critlab.probe(model, x).q[0] == pytest.approx(model[0](x).square().mean().item(), 1e-4)
