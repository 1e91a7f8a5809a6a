"""The records of a session. These classes are the file format.

A value that is not finite or was not measured is `None`, never NaN.
"""

import math
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from critlab.session.measures import MEASURES

FORMAT = 2

Status = Literal["running", "finished", "stopped", "diverged", "failed"]
# Whose network was measured: critlab's own, one that it trained from --model, or one in that
# framework that was only probed or watched.
Origin = Literal["built_in", "model", "torch", "keras", "numpy", "cupy", "unknown"]
Phase = Literal["ordered", "critical", "chaotic"]
Rank = Literal["holds", "thins", "collapses"]
Health = Literal["healthy", "doubtful", "failing"]
Severity = Literal["note", "warning", "fault"]
CutKind = Literal["detach", "no_grad", "rounding", "straight_through"]
# Nothing was changed for `none` and for `trained`. The rest go from the least change to the most.
RepairKind = Literal["none", "trained", "scale", "mend", "rescale", "isometric"]
# How a whole run at one rate would go.
Outlook = Literal["too_low", "slow", "trains", "unsteady", "too_high", "blows_up", "stalls"]
# What progress is measured from: a constant prediction, the network's own start, or a start that
# already fits the data.
Baseline = Literal["constant", "start", "trained"]
Values = list[float | None]


def recorded(value: float | None) -> float | None:
    """A measurement as it is stored: float32 has no more than seven digits to give."""
    return float(f"{value:.7g}") if value is not None and math.isfinite(value) else None


def recorded_list(values: Iterable[float | None]) -> Values:
    return [recorded(value) for value in values]


class Layer(Struct, frozen=True):
    """A measured block, with the number of values that enter and leave it for one sample."""

    name: str
    n_in: int
    n_out: int


class Cut(Struct, frozen=True, kw_only=True):
    """A place where the signal passes and its own gradient does not.

    Layers are indices into `Session.layers`, with the head after the last.
    """

    kind: CutKind
    layer: int  # that of the last weights before it
    holder: int  # the layer that it is in
    before: str  # the nearest modules with weights, on either side
    after: str
    whole: bool  # there is no way around it
    frozen: bool = False  # no weights before it are meant to train

    @property
    def rounds(self) -> bool:
        return self.kind in ("rounding", "straight_through")


class Mismatch(Struct, frozen=True):
    """The first layer whose derivative disagrees with finite differences of its forward pass."""

    layer: int  # index into `Session.layers`, with the head after the last
    ratio: float | None  # the real gain over the derivative's; None if that is zero


class Structure(Struct, frozen=True, kw_only=True):
    """What the diagnosis needs to know of how the network is built."""

    # The first so many layers end in a norm or feed one, so their output's scale is arbitrary.
    normalised_layers: int | None = None  # unset: all, if the session is `normalised`
    frozen_layers: int = 0  # the first so many have no weights that train
    skips: list[int] = []  # the layers with a skip around them
    # A skip without weights goes from the input to the output, and no other goes past a layer.
    has_global_skip: bool = False
    convolutional: bool = False  # most layers are
    embedded: bool = False  # the input is the embeddings of tokens
    # The first layer is a single map of the input, so its gain only sets the input's unit.
    input_stage: bool = False
    classes: int | None = None  # the outputs for one sample, or for one token
    gives_scores: bool = True  # of classes, not one value or a picture or the input again
    has_head: bool = True  # or the last layer gives the output itself
    per_token: bool = False  # there is an output for each token
    output_activation: str | None = None  # the function that the output comes straight from
    undropped: float = 1.0  # the product of 1 − rate over the dropouts that the signal must pass
    # What lets one sample affect another.
    mixing: Literal["batch_norm", "attention", "other"] | None = None
    # The inputs' first axis could hold the samples, but the model keeps only the second apart.
    mixes_first_axis: bool = False
    cuts: list[Cut] = []  # the gains are measured across them
    mismatch: Mismatch | None = None
    unregistered: list[str] = []  # attributes with layers that the model's parameters lack


class Input(Struct, frozen=True):
    """A user's file that a run read."""

    path: str  # relative to the session
    checksum: str = ""  # of its bytes; empty where it is not known
    outside: bool = False  # it is outside the session's project, so `path` is only its name


class Pictures(Struct, frozen=True):
    """Images on one scale: signed bytes in C order, where 127 stands for `scale`."""

    shape: tuple[int, int, int]  # count, height, width
    scale: float
    data: bytes


class Maps(Struct, frozen=True):
    """The Jacobian of the logits at one recorded input."""

    label: int | None  # the input's true class, if it is known
    predicted: int
    image: Pictures | None  # the input itself, if it may be stored
    classes: list[int]  # whose rows `sensitivity` holds
    sensitivity: Pictures
    singular_values: Values  # at this input, one for each of `directions`
    directions: Pictures  # v1, v2, ...


class RangeFault(Struct, frozen=True):
    """Where float32 gave out. Values that depend on it are null from this layer on."""

    layer: int  # index into `Session.layers`
    # Under "gradient" the forward pass is finite, and the loss's gradient is not from here back.
    kind: Literal["overflow", "underflow", "gradient"]


class Snapshot(Struct, kw_only=True):
    """Everything measured at one step. Lists have one entry per layer, `singular_values` aside.

    An empty list was not measured. Each stored key of the table of measures is an attribute.
    """

    step: int = 0
    epoch: float = 0.0
    seconds: float = 0.0
    loss: float | None = None  # on the test set
    accuracy: float | None = None
    train_loss: float | None = None  # mean over the steps since the last snapshot
    last_loss: float | None = None  # mean training loss over the last 20 steps
    chi: Values = []
    chi_error: Values = []
    gain: Values = []
    q: Values = []
    q_input: float | None = None
    participation: Values = []
    probe_participation: Values = []
    surviving: Values = []
    singular_values: Values = []
    effective_rank: float | None = None
    range_fault: RangeFault | None = None
    maps: list[Maps] = []  # kept for a few snapshots only
    measures: dict[str, Values | float | None] = {}  # every other measure, by its key

    def __getattr__(self, key: str) -> Any:
        measure = MEASURES.get(key)
        if measure is None or measure.derive:
            raise AttributeError(f"a snapshot has no attribute {key!r}")
        return self.measures.get(key, [] if measure.per_layer else None)


class Theory(Struct, frozen=True, kw_only=True):
    """Mean-field predictions for the network at initialisation."""

    note: str  # what the figures assume, or why there are none
    chi: Values = []  # per unit, for each layer; empty where the theory does not apply
    q: Values = []  # for each layer
    cosine: Values = []  # between two inputs, for each layer
    chi_star: float | None = None  # far from the input
    q_star: float | None = None  # of the pre-activations; None where the signal grows for ever
    correlation_depth: float | None = None  # None where it is infinite or not defined
    trainable_depth: float | None = None


class Fan(Struct, frozen=True):
    """q against depth with the initial weights rescaled to sigma_w2 = 2 alpha."""

    alphas: list[float]
    q: list[Values]  # one list of layers for each alpha


class Finding(Struct, frozen=True, kw_only=True):
    """One thing that a rule found."""

    code: str
    severity: Severity
    layer: str | None = None  # by name
    step: int = 0  # where it began
    evidence: str
    cause: str | None = None  # the code of the finding that accounts for this one
    remedy: str
    command: str | None = None  # carries out the remedy, and can be pasted


class Alert(Struct, frozen=True, kw_only=True):
    """A warning or fault as it was said during training, or taken back."""

    step: int
    finding: Finding
    passed: bool = False


class Bin(Struct, array_like=True):
    """One scalar over a range of steps. The last four are of its finite values alone."""

    first: int
    last: int
    not_finite: int = 0  # how many were
    count: int = 0
    total: float = 0.0
    low: float | None = None
    high: float | None = None

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None


class Verdict(Struct, frozen=True, kw_only=True):
    """What a snapshot says. A field is None where the measurements cannot support it."""

    step: int | None = None  # of the latest reading that health and findings rest on
    health: Health | None = None
    findings: list[Finding] = []  # the worst first, and causes before their symptoms
    phase: Phase | None = None
    rank: Rank | None = None
    net_gain: float | None = None
    near_threshold: bool = False
    growth: float | None = None  # of the net gain per layer, over the later half
    crossing_depth: int | None = None  # where that growth would take a critical net out of range
    worst_layer: int | None = None  # index of the layer whose chi per unit is furthest from 1


class Repair(Struct, frozen=True, kw_only=True):
    """What `tune` did to a user's model."""

    kind: RepairKind
    changed: list[str] = []  # the parameters, by name
    suggested_lr: float | None = None  # for Adam
    evens_out_inputs: bool = False  # the first weights make up for the units of their columns


class Trial(Struct, frozen=True, kw_only=True):
    """A few steps from the start at one rate, on a copy. Lists have one entry per step."""

    lr: float
    warm_up: int = 0  # the steps over which the rate rose
    losses: Values
    progress: Values  # over the later half of the steps so far: 0 at the baseline, 1 at no loss
    blew_up: bool = False
    uses_inputs: bool = False  # its outputs came to fit their own targets, beyond chance
    outlook: Outlook | None = None
    steps_needed: int | None = None  # to begin to learn, as forecast


class TriedRemedy(Struct, frozen=True, kw_only=True):
    """A change that was made on the copy, on top of those before it."""

    code: str  # of the finding
    change: str
    before: Trial
    after: Trial
    helped: bool
    suggested_lr: float | None = None  # with the change


class Check(Struct, frozen=True, kw_only=True):
    """What `check` found by training a copy."""

    lr: float  # as set up
    optimizer: str
    warms_up: bool = False  # its schedule does
    steps: int  # at which trials are compared
    total_steps: int  # of the run that is forecast
    baseline: Baseline = "constant"
    suggested_lr: float | None = None
    lr_range: tuple[float, float] | None = None
    needs_warmup: bool = False  # at `lr`
    trials: list[Trial] = []
    remedies: list[TriedRemedy] = []


class Session(Struct, kw_only=True):
    """A run: what it was, what was measured, and the verdict on its last usable snapshot."""

    format: int = FORMAT
    status: Status = "running"
    message: str = ""  # why it stopped, diverged or failed
    origin: Origin = "unknown"
    config: dict[str, Any] = {}
    inputs: dict[str, Input] = {}  # by option; in memory, `config` says where each is now
    environment: dict[str, str] = {}
    layers: list[Layer] = []
    n_input: int | None = None  # values in one input, if not the first layer's n_in
    normalised: bool = False  # whether any layer is: see `structure`
    structure: Structure = Structure()
    classes: list[str] = []
    # The scores of the best constant prediction, where the labels are known.
    constant_loss: float | None = None
    constant_accuracy: float | None = None
    total_steps: int | None = None
    steps_per_epoch: int | None = None
    first_loss: float | None = None  # the first training loss that was reported
    diverged_at: int | None = None  # the first step whose loss was not finite
    notes: list[str] = []  # what a reader should know: skipped modules, an unusable GPU
    scales: list[float] = []  # factors that a critical start applied to each layer's weights
    repair: Repair | None = None
    check: Check | None = None
    theory: Theory | None = None
    fan: Fan | None = None
    traces: dict[str, list[Bin]] = {}  # the loss and other scalars, by name
    alerts: list[Alert] = []
    # Light readings come from a forward pass alone, and have no chi, gains or spectrum.
    light_reading: Snapshot | None = None  # the latest, unless a snapshot has followed it
    before_nan: Snapshot | None = None  # the last one before a NaN could reach the weights
    snapshots: list[Snapshot] = []
    verdict: Verdict = Verdict()

    @property
    def is_run(self) -> bool:
        """Whether critlab trained it, so that `config` has the options to do it again."""
        return self.origin in ("built_in", "model")
