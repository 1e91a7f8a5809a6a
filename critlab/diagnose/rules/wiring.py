"""Mistakes in how a model is put together or fed."""

from critlab.activations import BOUNDS, RECTIFIERS
from critlab.diagnose.remedies import Remedy, rerun
from critlab.diagnose.rules.rule import NO_PROGRESS, NO_SIGNAL, Hit, Reading, rule
from critlab.formatting import listed, number, printable
from critlab.session.derived import input_size
from critlab.session.records import Cut, Session

_USUAL_Q = (1e-5, 1e3)
_TINY_Q = 1e-5
_BEYOND_BOUNDS = 10  # a loss
_OFTEN_FLAT = 0.5
_ONE_FEATURE = 1.1  # dimensions
_CAUSES = {"detach": "detach or stop_gradient", "no_grad": "no_grad", "rounding": "rounding"}


@rule("The gradient is cut", explains=("stalled",), forecast=False)
def cut_gradient(reading: Reading) -> Hit | None:
    """The signal passes between two layers and its derivative does not, as after a detach.

    Limits: A fault for the whole signal, a warning for one branch, a note if the layers before are
    frozen.
    """
    hits = filter(None, [*map(_traced_cut, reading.session.structure.cuts), _flat_layer(reading)])
    depth = len(reading.session.layers)
    hit = min(hits, key=lambda hit: ("fault", "warning", "note").index(hit.severity), default=None)
    return hit._replace(layer=None) if hit and hit.layer == depth else hit


def _traced_cut(cut: Cut) -> Hit:
    sides = f"between {printable(cut.before)} and {printable(cut.after)}"
    if cut.kind == "straight_through":
        evidence = f"The signal is rounded {sides}, and its gradient is passed straight through."
        text = "None is needed. The gains are those of the signal before it is rounded."
        return Hit("note", cut.layer, evidence, lambda: Remedy(text))
    where = "" if cut.whole else " on one branch"
    said = f"No gradient passes{where} {sides}, though the signal does"
    if cut.frozen:
        text = "None is needed: the layers before it are frozen."
        return Hit("note", cut.layer, f"{said}.", lambda: Remedy(text))
    text = f"Remove the {_CAUSES[cut.kind]} there, or freeze the layers before it."
    if cut.kind == "rounding":
        text = "Pass the gradient straight through the rounding: x + (x.round() - x).detach()."
    if cut.whole:
        evidence = f"{said}, so the layers up to there cannot learn."
        return Hit("fault", cut.layer, evidence, lambda: Remedy(text))
    evidence = f"{said}, so the layers before it learn nothing from that branch."
    return Hit("warning", cut.layer, evidence, lambda: Remedy(text))


def _flat_layer(reading: Reading) -> Hit | None:
    """A cut that no trace shows, such as a sign, leaves a chi of zero."""
    now, session = reading.now, reading.session
    layer = next((i for i in reading.trunk if now.variation and now.chi[i] == 0), None)
    if layer is None or not now.variation[layer] or (now.weight and now.weight[layer] == 0):
        return None
    if session.structure.mismatch and session.structure.mismatch.layer == layer:
        return None
    if now.saturated and now.saturated[layer] == 1:  # flat on both sides, as a step is
        return None
    after = reading.name(layer + 1) if layer + 1 < len(session.layers) else "the head"
    cut = f"No gradient passes between {reading.name(layer)} and {after}, though the signal does"
    if layer < session.structure.frozen_layers:
        text = "None is needed: the layers before it are frozen."
        return Hit("note", layer, f"{cut}.", lambda: Remedy(text), NO_SIGNAL, is_final=True)
    text = "Remove the detach, stop_gradient or rounding there, or freeze the layers before it."
    return Hit(
        "fault",
        layer,
        f"{cut}, so the layers up to there cannot learn.",
        lambda: Remedy(text),
        NO_SIGNAL,
    )


@rule("Layers are not registered", explains=("stalled",), forecast=False)
def unregistered_layers(reading: Reading) -> Hit | None:
    """A PyTorch model calls layers that it holds in a plain list or dict, so they do not train.

    Limits: A warning. Frozen layers are left out.
    """
    if not (holders := reading.session.structure.unregistered):
        return None
    evidence = (
        f"The weights in {printable(listed(holders))} are not among the model's parameters(), so"
        " an optimiser made from those does not train them, and state_dict() does not save them."
    )
    text = "Hold them in an nn.ModuleList, ModuleDict or ParameterList, or freeze them."
    return Hit("warning", None, evidence, lambda: Remedy(text))


@rule("A derivative disagrees with the forward pass", forecast=False)
def wrong_derivative(reading: Reading) -> Hit | None:
    """A small change moves a layer's output otherwise than automatic differentiation says.

    Limits: Off by over 10%.
    """
    mismatch = reading.session.structure.mismatch
    if not mismatch:
        return None
    layer = mismatch.layer if mismatch.layer < len(reading.session.layers) else None
    real = "is not zero, as its derivative is"
    if mismatch.ratio is not None:
        real = f"is {number(mismatch.ratio)} times its derivative's"
        if 0.8 < mismatch.ratio < 1.25:
            real = "is its derivative's, but in another direction"
    evidence = (
        f"By finite differences, the gain of {'the head' if layer is None else reading.name(layer)}"
        f" {real}. The figures from there on are not those of the forward pass."
    )
    text = (
        "Look there for a custom backward pass, or for a step outside the framework, as through"
        " NumPy. If it is meant, probe a copy with plain operations in its place."
    )
    hidden = NO_SIGNAL if mismatch.ratio is None else ()
    return Hit("warning", layer, evidence, lambda: Remedy(text), hidden, is_final=True)


@rule("Samples affect each other", explains=NO_PROGRESS, forecast=False)
def samples_mix(reading: Reading) -> Hit | None:
    """A change of one sample moves the others of its batch, and no batch norm explains it.

    Limits: A warning.
    """
    mixing = reading.session.structure.mixing
    if reading.session.structure.mixes_first_axis:
        evidence = (
            "The model mixes along the inputs' first axis, and was measured along the second."
        )
        text = "If the samples lie along the first, pass batch_first=True. If not, none is needed."
        return Hit("warning", None, evidence, lambda: Remedy(text))
    if mixing in (None, "batch_norm"):
        return None
    text = "Check the axis of each softmax, mean and reshape: the first one holds the samples."
    if mixing == "attention":
        text = "Make attention run along the tokens: in PyTorch, pass batch_first=True."
    evidence = "A change of one sample moves others of its batch, and the model has no batch norm."
    return Hit("warning", None, evidence, lambda: Remedy(text))


@rule("The inputs are all the same")
def equal_inputs(reading: Reading) -> Hit | None:
    """The inputs that were measured do not differ, as a dummy batch's do not.

    Limits: A warning: measure on real data.
    """
    now = reading.now
    if now.variation_input != 0 or (reading.session.structure.embedded and now.q_input == 0):
        return None
    evidence = "The inputs do not differ, so it cannot be told what the network does to real ones."
    hidden = ("input_scale", "output_activation", "dead_units", "saturation", *NO_SIGNAL)
    text = "Measure it on a batch of real data."
    return Hit("warning", None, evidence, lambda: Remedy(text), hidden, is_final=True)


@rule(
    "The inputs are far from unit scale",
    explains=(
        "exploding",
        "saturation",
        "dead_units",
        "attention_logits",
        "rate_too_high",
        "not_finite",
        *NO_PROGRESS,
    ),
)
def input_scale(reading: Reading) -> Hit | None:
    """The inputs are very large or very small, and the first layer does not rescale them.

    Limits: A mean square outside 1e-5 to 1e3.
    """
    session, now, (low, high) = reading.session, reading.now, _USUAL_Q
    size, first = now.q_input, next(iter(now.q), None)
    if session.structure.embedded or not size or low < size < high:
        return None
    if size < 1 and first and now.variation:  # a bias is no signal
        first *= now.variation[0] or 0
    if session.repair and session.repair.evens_out_inputs:
        return _evened_out(size)
    rescaled = first is not None and (first < high / 10 if size > 1 else first > 100 * low)
    # A bounded activation keeps the size down by going flat, or a sine by going round.
    flat = bool(now.saturated) and (now.saturated[0] or 0) > _OFTEN_FLAT
    winding = not session.normalised and size * next(iter(reading.gains), 0) > high
    if rescaled and not flat and not winding:
        return None
    evidence = (
        f"The first weights get inputs with a root mean square of {number(size**0.5)}, not about 1."
    )
    several = min(input_size(session), now.observed_inputs or 0) > 2
    if drowned := size > 1 and several and now.dimension_input < _ONE_FEATURE:
        evidence += " One feature drowns the others."
    text = "Standardise each feature to a mean of 0 and a deviation of 1, and only once."
    return Hit(
        "fault" if drowned or max(size, now.q[-1] or 0) < _TINY_Q else "warning",
        None,
        evidence,
        lambda: rerun(session, text, standardize=True),
        hides=("inputs_merge", "inputs_scatter"),
    )


def _evened_out(size: float) -> Hit:
    """A gain counts a change of 1 in every column alike, which says little where units differ."""
    evidence = (
        f"The first weights get inputs with a root mean square of {number(size**0.5)}. Tuning made"
        " up for that, but no one rate suits all layers, and the gains read too high."
    )
    text = "Standardise each feature to a mean of 0 and a deviation of 1."
    hidden = ("exploding", "inputs_merge", "inputs_scatter")
    return Hit("warning", None, evidence, lambda: Remedy(text), hidden, is_final=True)


def has_fixed_output(session: Session) -> bool:
    """Whatever the weights. Keras's loss may fall all the same, since it reads the logits."""
    return session.structure.output_activation == "softmax" and session.structure.classes == 1


@rule("The output has an activation", explains=("stalled",), forecast=False)
def output_activation(reading: Reading) -> Hit | None:
    """The last activation keeps the output from its targets, or the loss applies it again.

    Limits: A note, unless the output cannot change.
    """
    session, now = reading.session, reading.now
    kind = session.structure.output_activation
    if has_fixed_output(session):
        evidence = "The model ends in a softmax over one value, so its output is always 1."
        return Hit("fault", None, evidence, lambda: Remedy("Use a sigmoid, or two outputs."))
    if kind in BOUNDS and (now.last_loss or 0) > _BEYOND_BOUNDS:
        evidence = (
            f"The model ends in a {kind}, which keeps its output within {BOUNDS[kind]}, and the"
            f" loss is {number(now.last_loss)}."
        )
        text = f"If the targets lie outside that range, remove the last {kind} or rescale them."
        return Hit("note", None, evidence, lambda: Remedy(text))
    if kind == "softmax" and session.origin in ("torch", "model"):  # Keras's losses expect one
        evidence = "The model ends in a softmax, which PyTorch's cross_entropy would apply again."
        text = "If the loss is cross_entropy, remove the softmax and return the logits."
        return Hit("note", None, evidence, lambda: Remedy(text))
    in_head = now.dead_head is not None
    if kind not in RECTIFIERS or now.q_output != 0 or not all(now.q if in_head else now.q[:-1]):
        return None
    evidence = (
        f"The model ends in a {kind} that is off for every input, so its output is always 0 and"
        " nothing gets a gradient."
    )
    layer = None if in_head else len(now.q) - 1
    hidden = ("dead_units", "rate_too_low", *NO_SIGNAL)
    return Hit("fault", layer, evidence, lambda: Remedy(f"Remove the last {kind}."), hidden)
