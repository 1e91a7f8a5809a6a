"""Well-known networks, all of which should be found healthy. Most need `transformers`.

Each entry gives a model that maps one tensor to one tensor, and a few inputs for it. Those in
`STOCK` are fresh and in train mode, with their real depths and starts but narrow. Those in
`TRAINED` are downloaded from Hugging Face, and are in eval mode.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis.tasks import fashion

Maker = Callable[[], tuple[nn.Module, Tensor]]

SENTENCES = [
    "The ferry left an hour late, and most of the passengers slept on the benches until it docked.",
    "Mix the flour with cold butter, add a little water, and leave the dough to rest for an hour.",
    "A second study found no such effect, although it followed twice as many patients for longer.",
    "He had never seen snow before, so he stood in the yard with his coat open and simply looked.",
    "The council voted on Tuesday to close the old bridge to lorries until it has been repaired.",
    "If the file does not exist, the function creates it and returns the number of bytes written.",
    "Two goals in the last ten minutes gave the visitors their first win since the end of August.",
    "Most of the light that reaches the forest floor has already passed through several leaves.",
]
VOCABULARY = 1000


def pictures(side: int, count: int = 8) -> Tensor:
    """Standardised Fashion-MNIST, enlarged, in three equal channels."""
    grey = F.interpolate(fashion(14)[0][:count], side, mode="bilinear")
    return grey.repeat(1, 3, 1, 1)


def tokens() -> Tensor:
    return torch.randint(5, VOCABULARY, (8, 16))


class Logits(nn.Module):
    """A `transformers` model that returns a tensor."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


def fresh(head: str, kind: str, **options: Any) -> nn.Module:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **options)
    return Logits(getattr(transformers, f"AutoModelFor{head}").from_config(config))


def vision(kind: str, side: int, **options: Any) -> tuple[nn.Module, Tensor]:
    return fresh("ImageClassification", kind, num_labels=10, **options), pictures(side)


def language(head: str, kind: str, **options: Any) -> tuple[nn.Module, Tensor]:
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
    return fresh(head, kind, use_cache=False, **ids, **options), tokens()


class DenseLayer(nn.Sequential):
    def __init__(self, channels: int, growth: int) -> None:
        super().__init__(
            *(nn.BatchNorm2d(channels), nn.ReLU(), nn.Conv2d(channels, 4 * growth, 1, bias=False)),
            *(nn.BatchNorm2d(4 * growth), nn.ReLU()),
            nn.Conv2d(4 * growth, growth, 3, padding=1, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


class DenseNet121(nn.Module):
    def __init__(self, growth: int = 8) -> None:
        super().__init__()
        channels = 2 * growth
        self.features = nn.Sequential(
            nn.Conv2d(3, channels, 7, 2, 3, bias=False),
            *(nn.BatchNorm2d(channels), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        )
        for index, count in enumerate((6, 12, 24, 16)):
            layers = (DenseLayer(channels + i * growth, growth) for i in range(count))
            self.features.append(nn.Sequential(*layers))
            channels += count * growth
            after = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU())
            if index < 3:
                after.extend([nn.Conv2d(channels, channels // 2, 1, bias=False), nn.AvgPool2d(2)])
                channels //= 2
            self.features.append(after)
        self.classifier = nn.Linear(channels, 10)
        nn.init.zeros_(self.classifier.bias)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean((2, 3)))


def double_conv(a: int, b: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU()),
        *(nn.Conv2d(b, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU()),
    )


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (8, 16, 32, 64, 128)) -> None:
        super().__init__()
        self.downs = nn.ModuleList(double_conv(a, b) for a, b in pairwise((3, *widths)))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in pairwise(widths[::-1]))
        self.merges = nn.ModuleList(double_conv(a, b) for a, b in pairwise(widths[::-1]))
        self.out = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        kept = []
        for down in self.downs[:-1]:
            kept.append(down(x))
            x = F.max_pool2d(kept[-1], 2)
        x = self.downs[-1](x)
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat([kept.pop(), up(x)], 1))
        return self.out(x)


class WordLSTM(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True)
        self.decode = nn.Linear(width, VOCABULARY)

    def forward(self, ids: Tensor) -> Tensor:
        return self.decode(self.lstm(self.embed(ids))[0])


class Siren(nn.Module):
    OMEGA = 30

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise((2, *[width] * 4, 3)))
        for index, layer in enumerate(self.layers):
            bound = math.sqrt(6 / width) / self.OMEGA if index else 1 / layer.in_features
            nn.init.uniform_(layer.weight, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = torch.sin(self.OMEGA * layer(x))
        return self.layers[-1](x)


def seeded(make: Maker) -> tuple[nn.Module, Tensor]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model, inputs = make()
    return model.train(), inputs


ENCODER = {"hidden_size": 96, "num_attention_heads": 3, "intermediate_size": 384}
_FRESH: dict[str, Maker] = {
    "resnet-18": lambda: vision(
        "resnet",
        64,
        layer_type="basic",
        depths=[2, 2, 2, 2],
        embedding_size=16,
        hidden_sizes=[16, 32, 64, 128],
    ),
    "resnet-50": lambda: vision("resnet", 64, embedding_size=16, hidden_sizes=[64, 128, 256, 512]),
    "mobilenet-v2": lambda: vision(
        "mobilenet_v2", 64, depth_multiplier=0.5, classifier_dropout_prob=0.2
    ),
    "densenet-121": lambda: (DenseNet121(), pictures(64)),
    "convnext": lambda: vision("convnext", 64, hidden_sizes=[24, 48, 96, 192]),
    "vit": lambda: vision("vit", 32, image_size=32, patch_size=8, **ENCODER),
    "swin": lambda: vision("swin", 64, image_size=64, embed_dim=24, window_size=2),
    "bert": lambda: language("MaskedLM", "bert", **ENCODER),
    "gpt-2": lambda: language("CausalLM", "gpt2", n_embd=96, n_head=3),
    "llama": lambda: language("CausalLM", "llama", **ENCODER | {"intermediate_size": 256}),
    "u-net": lambda: (UNet(), pictures(32)),
    "lstm": lambda: (WordLSTM(), tokens()),
    "siren": lambda: (Siren(), 2 * torch.rand(16, 2) - 1),
}
STOCK: dict[str, Maker] = {name: partial(seeded, make) for name, make in _FRESH.items()}


def pretrained(head: str, name: str, **options: Any) -> nn.Module:
    import transformers

    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name, **options)
    return Logits(model).eval()


def trained_vision(name: str, side: int, deviation: float) -> tuple[nn.Module, Tensor]:
    """`deviation` brings the pictures near the range that the model's own preprocessing gives."""
    return pretrained("ImageClassification", name), deviation * pictures(side)


def trained_language(head: str, name: str) -> tuple[nn.Module, Tensor]:
    from transformers import AutoTokenizer

    tokenize = AutoTokenizer.from_pretrained(name)
    ids = tokenize(SENTENCES, return_tensors="pt", truncation=True, max_length=16).input_ids
    return pretrained(head, name, use_cache=False), ids


TRAINED: dict[str, Maker] = {
    "resnet-50": partial(trained_vision, "microsoft/resnet-50", 112, 1.0),
    "distilgpt2": partial(trained_language, "CausalLM", "distilbert/distilgpt2"),
    "bert-base": partial(trained_language, "MaskedLM", "google-bert/bert-base-uncased"),
    "vit-base": partial(trained_vision, "google/vit-base-patch16-224", 224, 0.5),
}
