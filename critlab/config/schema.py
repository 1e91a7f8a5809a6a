"""Every option of a run, with its default, and the presets."""

import typing
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from critlab.activations import ACTIVATIONS
from critlab.config.option import Need, Option

NAMED_DATA = ("fashion", "mnist", "cifar10", "noise")
FILE_OPTIONS = ("data", "weights", "model")  # may name a user's file or folder
# With --model, the user's function decides these.
BUILT_IN_ONLY = (
    *("arch", "depth", "channels", "kernel", "width", "activation", "norm", "residual"),
    *("sigma_w2", "alpha", "sigma_b2", "hold_chi", "fan"),
)
MODEL_DEFAULTS: dict[str, Any] = {"probe_inputs": 64}

PRESETS: dict[str, dict[str, Any]] = {
    "stack": {},
    "lenet": {"arch": "lenet", "norm": "none", "data": "mnist", "standardize": False, "epochs": 11},
    "relu50": {
        "arch": "mlp",
        "depth": 50,
        "width": 512,
        "norm": "none",
        "data": "noise",
        "n_test": 50,
        "standardize": False,
        "epochs": 0,
        "probe_inputs": 50,
        "fan": True,
    },
}
# The stack preset's cut of the two 70,000-image sets. Other data keeps its own size and split.
STACK_CUT: dict[str, Any] = {"grid": 14, "n_train": 20_000, "n_test": 5_000, "split": "pooled"}

_STACK = Need(lambda c: c.arch != "lenet", "on LeNet, whose layers are fixed")
_CONV = Need(lambda c: c.arch in ("conv", "auto"), "without --arch conv")
_DENSE = Need(lambda c: c.arch in ("mlp", "auto"), "without --arch mlp")
_SECOND_BLOCK = Need(lambda c: c.depth > 1 or not c.residual, "at depth 1: block 1 has no skip")
_DRAWN = Need(
    lambda c: (not c.weights and c.init != "isometric") or c.fan,
    "with --weights or --init isometric, which set their own scales",
)
_BIASED = Need(lambda c: c.init != "isometric", "with --init isometric, whose biases are zero")
_DRAWN_OR_TUNED = Need(
    lambda c: not c.weights or c.init in ("gaussian", "critical"),
    "with --weights, which are not drawn",
)
_IMAGES = Need(lambda c: (c.data, c.arch) != ("noise", "mlp"), "on noise for --arch mlp")
_SPLIT = Need(lambda c: c.data != "noise" or c.split == "own", "on noise")
_UNSCALED = Need(lambda c: c.data != "noise" or not c.standardize, "on noise")
_MODEL = Need(lambda c: bool(c.model), "without --model")
_TRAINED = Need(lambda c: c.epochs > 0, "with --epochs 0", only_if_swept=True)


def _option(default: Any, group: str, help: str, **rules: Any) -> Any:
    return field(default=default, metadata={"group": group, "help": help, **rules})


@dataclass(frozen=True)
class Config:
    """A validated run. Make one with `make_config`, which applies presets and checks values."""

    preset: str = _option("stack", "Preset", "the experiment to start from", choices=(*PRESETS,))

    arch: str = _option(
        "conv",
        "Network",
        "kind of network; unset, a table gets mlp",
        choices=("conv", "mlp", "lenet", "auto"),
    )
    depth: int = _option(
        5, "Network", "number of blocks (conv, mlp)", limits=(1, 10_000), needs=_STACK
    )
    channels: int = _option(
        16, "Network", "channels of each block (conv)", limits=(1, 4_096), needs=_CONV
    )
    kernel: int = _option(3, "Network", "side of each kernel (conv)", limits=(1, 31), needs=_CONV)
    width: int = _option(
        256, "Network", "units of each block (mlp)", limits=(1, 65_536), needs=_DENSE
    )
    activation: str = _option("relu", "Network", "nonlinearity", choices=(*ACTIVATIONS,))
    norm: str = _option("layer", "Network", "normalisation", choices=("layer", "none"))
    residual: float = _option(
        0.0, "Network", "strength of the skip; 0 for none", limits=(0, 10), needs=_SECOND_BLOCK
    )
    model: str | None = _option(
        None, "Network", "train the PyTorch model that this returns", metavar="FILE.py:FUNCTION"
    )
    builder: str = _option(
        "build", "Network", "the function, if --model names none", metavar="FUNCTION", needs=_MODEL
    )
    set: str | None = _option(
        None, "Network", "a keyword for it", metavar="KEY=VALUE", repeatable=True, needs=_MODEL
    )

    init: str = _option(
        "gaussian",
        "Start",
        "initial weights",
        choices=("gaussian", "orthogonal", "critical", "isometric"),
        needs=_DRAWN_OR_TUNED,
    )
    sigma_w2: float = _option(
        2.0, "Start", "weight variance times fan-in", limits=(0, 1e8), needs=_DRAWN
    )
    sigma_b2: float = _option(0.0, "Start", "bias variance", limits=(0, 1e8), needs=_BIASED)
    weights: str | None = _option(None, "Start", "start from these weights", metavar="FILE.npz")

    data: str = _option(
        "fashion", "Data", f"{', '.join(NAMED_DATA)}, a .csv, an .npz or a folder", metavar="DATA"
    )
    label: str | None = _option(
        None, "Data", "a table's label, by name or by number from 1", metavar="COLUMN"
    )
    drop: str | None = _option(
        None, "Data", "a table's columns to leave out", metavar="COLUMN,...", repeatable=True
    )
    grid: int | None = _option(
        None, "Data", "resize images to this side", limits=(1, 1_024), needs=_IMAGES
    )
    n_train: int | None = _option(None, "Data", "training samples", limits=(1, 10**8))
    n_test: int | None = _option(None, "Data", "test samples", limits=(1, 10**8))
    split: str = _option(
        "own",
        "Data",
        "keep the data's own train/test split, or pool and shuffle both parts first",
        choices=("own", "pooled"),
        needs=_SPLIT,
    )
    standardize: bool = _option(
        True, "Data", "scale inputs to mean 0 and deviation 1", needs=_UNSCALED
    )

    epochs: int = _option(
        40, "Training", "passes over the data; 0 only measures", limits=(0, 10**6)
    )
    batch_size: int = _option(
        128, "Training", "samples per step", limits=(1, 10**6), needs=_TRAINED
    )
    lr: float = _option(
        1e-3,
        "Training",
        "learning rate; unset, --init isometric lowers it with depth",
        limits=(0, 1e38),
        needs=_TRAINED,
    )
    optimizer: str = _option(
        "adam", "Training", "update rule", choices=("adam", "sgd", "momentum"), needs=_TRAINED
    )
    weight_decay: float = _option(
        0.0, "Training", "shrinks the weights, as in AdamW", limits=(0, 1e6), needs=_TRAINED
    )
    warmup: int = _option(
        0, "Training", "steps over which the rate rises to --lr", limits=(0, 10**12), needs=_TRAINED
    )
    schedule: str = _option(
        "constant",
        "Training",
        "the rate after the warm-up; cosine lowers it to 0",
        choices=("constant", "cosine"),
        needs=_TRAINED,
    )
    loss: str = _option(
        "cross_entropy",
        "Training",
        "cross_entropy for classes, squared for a regression",
        choices=("cross_entropy", "squared"),
    )
    hold_chi: float = _option(
        0.0,
        "Training",
        "weight of a penalty that keeps the net gain near 1",
        limits=(0, 1e6),
        needs=_TRAINED,
    )
    seed: int = _option(0, "Training", "seed of weights, order and probes", limits=(0, 2**32 - 1))

    probes: int = _option(
        48, "Probing", "probes for each of the first 16 inputs", limits=(1, 1_024)
    )
    probe_inputs: int = _option(256, "Probing", "test inputs to probe at", limits=(1, 10**5))
    probe_every: int | None = _option(
        None,
        "Probing",
        "steps between snapshots; unset: densely, then each epoch",
        limits=(1, 10**12),
        needs=_TRAINED,
    )
    fan: bool = _option(False, "Probing", "also record q against depth for alpha = 0.5 ... 1.5")

    device: str = _option(
        "auto",
        "Place",
        "where to run",
        metavar="auto|cpu|gpu|gpu:N",
        pattern=r"auto|cpu|gpu(:\d+)?",
    )
    out: str | None = _option(
        None, "Place", "session file; unset: a new name in ./sessions", metavar="FILE.json"
    )
    theme: str | None = _option(None, "Place", "colour theme", metavar="NAME")

    # The options that the user set, while `arch` waits for the data to say if they have an effect.
    given: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @property
    def alpha(self) -> float:
        return self.sigma_w2 / 2

    @property
    def origin(self) -> Literal["built_in", "model"]:
        """Of its session."""
        return "model" if self.model else "built_in"

    @property
    def is_regression(self) -> bool:
        return self.loss == "squared"

    @property
    def varies_rate(self) -> bool:
        return self.warmup > 1 or self.schedule != "constant"

    def to_dict(self) -> dict[str, Any]:
        """The session file's `config`."""
        return {name: getattr(self, name) for name in OPTIONS}


def _describe_options() -> dict[str, Option]:
    options = {}
    for entry in (entry for entry in fields(Config) if entry.metadata):
        kind = (typing.get_args(entry.type) or (entry.type,))[0]
        options[entry.name] = Option(entry.name, kind, entry.default, **entry.metadata)
        if entry.name == "sigma_w2":
            options["alpha"] = Option(
                "alpha",
                float,
                1.0,
                "Start",
                "sets --sigma-w2 to twice this",
                limits=(0, 5e7),
                needs=_DRAWN,
            )
    return options


OPTIONS = _describe_options()
