"""What to do about a finding, with the command that does it wherever critlab has one."""

from dataclasses import replace
from typing import Any, NamedTuple

from critlab.config import Config, command_line, make_config
from critlab.config.rates import default_rate
from critlab.errors import InputError
from critlab.formatting import printable
from critlab.session.derived import normalised_layers
from critlab.session.records import Session

TUNE = "critlab.tune(model, inputs)"
AFRESH = 'critlab.tune(model, inputs, method="isometric")'
_TUNABLE = ("model", "torch", "keras")
_LARGE_BIAS, _NARROW = 1.0, 8


class Remedy(NamedTuple):
    text: str
    command: str | None = None
    config: Config | None = None  # of the run that the command starts


def run_config(session: Session) -> Config | None:
    """The options of a run that critlab trained; None for a model that it only measured."""
    try:
        return make_config(session.config) if session.is_run else None
    except InputError:
        return None


def built_in_config(session: Session) -> Config | None:
    return run_config(session) if session.origin == "built_in" else None


def ignores_scale(config: Config) -> bool:
    """Whether every block is normalised, with no bias and no skip."""
    return config.norm != "none" and not config.sigma_b2 and not config.residual


def rerun(session: Session, text: str, **changes: Any) -> Remedy:
    """With a command if critlab trained it, and `changes` make it another run."""
    config = run_config(session)
    if config is None or replace(config, **changes) == config:
        return Remedy(text)
    changed = replace(config, **changes)
    return Remedy(text, printable(command_line(changed)), changed)


def by_tuning(session: Session, text: str) -> Remedy | None:
    """For a user's model that `tune` can reach, unless it has tried already."""
    tried = session.repair.kind if session.repair else None
    if session.origin not in _TUNABLE or tried not in (None, "scale", "trained"):
        return None
    if session.is_run:
        return rerun(session, text, init="isometric" if tried == "trained" else "critical")
    if tried == "trained":
        return Remedy("If the model is to be trained from scratch, start it afresh.", AFRESH)
    return Remedy(text, TUNE)


def rescale(session: Session) -> Remedy:
    """For a start whose gain or signal is out of range."""
    if config := built_in_config(session):
        return _new_start(session, config)
    if tuning := by_tuning(session, "If the model is yet to be trained, give it a better start."):
        return tuning
    structure, depth = session.structure, len(session.layers)
    plain = len(structure.skips) < depth / 2
    if structure.mixing == "batch_norm" and plain:
        return Remedy("Put skips around the layers, or use fewer: a norm undoes any rescaling.")
    if session.repair or session.scales or (plain and normalised_layers(session) == depth):
        return add_skips(session)
    return Remedy("Divide each layer's weights by the root of its chi per unit.")


def _plain_mistake(session: Session, config: Config) -> Remedy | None:
    """Options that no scale and no skip can make up for."""
    if config.sigma_b2 >= _LARGE_BIAS:
        return rerun(session, "Start the biases at zero.", sigma_b2=0.0)
    if config.arch == "mlp" and config.width < _NARROW:
        return rerun(session, "Use wider layers.", width=8 * _NARROW, weights=None)
    if config.arch == "conv" and config.channels < _NARROW / 2:
        return rerun(session, "Use more channels.", channels=Config.channels, weights=None)
    return None


def _new_start(session: Session, config: Config) -> Remedy:
    if mistake := _plain_mistake(session, config):
        return mistake
    if config.residual > 1:
        text = "Use a skip of 1: a larger one multiplies the gain at every block."
        return _isometric(session, config, text, residual=1.0)
    if config.weights and config.init != "critical":
        return rerun(session, "Rescale the weights until the gain stays near 1.", init="critical")
    if config.init != "isometric":
        return _isometric(session, config, "Start it as an isometry, which passes any depth.")
    if config.arch != "lenet" and config.residual < 1:
        return rerun(session, "Put a skip around each block.", residual=1.0)
    if config.arch == "lenet":
        return rerun(session, "Use the plain network.", norm="none", activation="relu")
    return rerun(session, "Use fewer layers.", depth=max(1, config.depth // 2))


def _isometric(session: Session, config: Config, text: str, **changes: Any) -> Remedy:
    """With the rate that its depth allows, unless the user's is lower."""
    changes |= {"init": "isometric", "sigma_b2": 0.0, **usual_weights()}
    rate = default_rate(replace(config, **changes))
    return rerun(
        session, text, lr=rate if config.lr == Config.lr else min(rate, config.lr), **changes
    )


def afresh(session: Session) -> Remedy:
    """For a start that reads healthy, and yet learns at no rate."""
    text = "Give it an isometric start."
    if config := built_in_config(session):
        return _isometric(session, config, text) if config.init != "isometric" else Remedy(text)
    return Remedy(text, AFRESH)


def add_skips(session: Session) -> Remedy:
    """For depth that no scale of the weights can carry, though an isometric start often can."""
    if config := built_in_config(session):
        return _new_start(session, replace(config, weights=None))
    text = "If the model is yet to be trained, give it a start that keeps its inputs apart."
    if tuning := by_tuning(session, text):
        return tuning
    if len(session.structure.skips) < len(session.layers) / 2:
        return Remedy("Put skips around the layers, or use fewer or wider ones.")
    return Remedy("Put each norm before its branch, and start the branches smaller.")


def usual_weights() -> dict[str, Any]:
    return {"sigma_w2": Config.sigma_w2, "weights": None}


def redraw(session: Session, text: str) -> Remedy:
    """For weights or biases that no rescaling can save."""
    config = built_in_config(session)
    if config is None:
        return by_tuning(session, text) or Remedy(text)
    mistake = _plain_mistake(session, config) if config.sigma_w2 else None
    return mistake or rerun(session, text, sigma_b2=0.0, **usual_weights())


def lower_rate(session: Session, text: str) -> Remedy:
    if config := run_config(session):
        # A tenth of an absurd rate is still absurd.
        lr = float(f"{min(config.lr / 10, _usual_rate(config)):.3g}")
        return rerun(session, text, lr=lr)
    return Remedy(text)


def raise_rate(session: Session) -> Remedy:
    text = "Raise the learning rate, and check that the optimiser has the model's parameters."
    if config := run_config(session):
        lr = float(f"{max(config.lr * 10, _usual_rate(config)):.3g}")
        return rerun(session, "Raise the learning rate.", lr=lr)
    return Remedy(text)


def _usual_rate(config: Config) -> float:
    if config.init == "isometric":
        return default_rate(config)
    return Config.lr if config.optimizer == "adam" else 10 * Config.lr
