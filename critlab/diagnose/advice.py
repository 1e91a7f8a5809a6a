"""The change most likely to mend a run, as the readout's last words."""

from dataclasses import replace

from critlab.activations import ACTIVATIONS
from critlab.config import Config, command_line
from critlab.diagnose.course import Course
from critlab.diagnose.remedies import built_in_config, ignores_scale
from critlab.diagnose.verdict import phase_of
from critlab.formatting import counted, printable
from critlab.session.derived import net_gains

HOLD_WEIGHT = 0.1

_SHARPENED = "Nothing needs mending. To keep the net gain near 1 all the same:"
_SCALE_FREE = (
    "A normalised block with no bias and no skip ignores the scale of its weights: such blocks need"
    " skips or less depth. "
)
_DIVERGED = "The steps were too large for this network. Try a lower learning rate"
_STALLED = "The start was sound, so the steps are the likely cause. Try a lower learning rate"


def advice(course: Course) -> list[str]:
    """A reason and, on its own, the command to run. Nothing for a healthy run."""
    if not course.diverged and course.verdict.phase in (None, "critical"):
        return []
    config = built_in_config(course.session)
    if config is None:
        return _for_own_model(course)
    reason, mended = _for_built_in(course, config)
    return [reason, printable(command_line(mended))]


def _start_at_fault(course: Course) -> bool:
    start = course.start.phase
    if start in (None, "critical") or course.sharpened:
        return False
    return start == course.verdict.phase or not course.learned


def _for_own_model(course: Course) -> list[str]:
    if course.sharpened:
        return []
    if not _start_at_fault(course):
        if course.diverged or course.stalled:
            return [(_DIVERGED if course.diverged else _STALLED) + "."]
        return ["Training moved it there. A lower learning rate is the first thing to try."]
    caveat = _SCALE_FREE if course.session.normalised else ""
    if course.session.origin in ("numpy", "cupy"):
        return [
            f"{caveat}To mend the start, divide a layer's weights by the root of its chi per unit."
        ]
    reason = "If this model is yet to be trained, rescale its layers until the gain stays near 1:"
    return [caveat + reason, "critlab.tune(model, inputs)"]


def _for_built_in(course: Course, config: Config) -> tuple[str, Config]:
    if _start_at_fault(course):
        return _mend_start(course, config)
    if course.diverged or course.stalled:
        reason = _DIVERGED if course.diverged else _STALLED
        # A tenth of an absurd rate is still absurd.
        usual = Config.lr if config.optimizer == "adam" else 10 * Config.lr
        lr = float(f"{min(config.lr / 10, usual):.3g}")
        return f"{reason}, such as {lr:g}:", replace(config, lr=lr)
    held = replace(config, hold_chi=float(f"{10 * config.hold_chi or HOLD_WEIGHT:.3g}"))
    if course.sharpened:
        return _SHARPENED, held
    return "Training moved it there. To hold the net gain near 1 while it trains:", held


def _mend_start(course: Course, config: Config) -> tuple[str, Config]:
    ordered = course.start.phase == "ordered"
    if config.residual > 1 and not ordered:
        reason = "A skip above 1 multiplies the gain at every block, whatever the weights. Try:"
        return reason, replace(config, residual=1.0, init="critical")
    if config.sigma_w2 == 0:
        reason = "The weights start at zero, so no signal passes. Try:"
        return reason, replace(config, sigma_w2=Config.sigma_w2, init="critical")
    if ignores_scale(config):
        flat = (
            "These blocks are normalised and have no bias and no skip, so they ignore the scale"
            " of their weights: neither --sigma-w2 nor --init critical can move chi."
        )
        if config.arch == "lenet":
            unnormalised = replace(config, norm="none", init="critical")
            return f"{flat} Without the normalisation they can:", unnormalised
        return f"{flat} A skip around each block can:", replace(config, residual=1.0)
    damped = config.norm != "none" and not config.residual and ordered
    if damped and _scales_with_its_input(config.activation):
        reason = "Under normalisation a bias holds chi below 1 at any scale of the weights. Try:"
        return reason, replace(config, sigma_b2=0.0)
    if config.init != "critical":
        reason = "The start is at fault. To tune each layer's scale until the gain stays near 1:"
        return reason, replace(config, init="critical")
    if config.arch == "lenet":
        reason = "Tuning the scales was not enough. Try the plain network:"
        return reason, replace(config, norm="none", sigma_b2=0.0, activation="relu")
    depth = _critical_depth(course)
    reason = f"Tuning the scales was not enough. It stays critical for {counted(depth, 'layer')}:"
    return reason, replace(config, depth=depth, weights=None)


def _scales_with_its_input(activation: str) -> bool:
    function = ACTIVATIONS[activation]
    return all(function(2 * x, float)[0] == 2 * function(x, float)[0] for x in (-1.0, 1.0))


def _critical_depth(course: Course) -> int:
    gains = net_gains(course.session, course.first)
    outside = (i for i, gain in enumerate(gains) if gain is None or phase_of(gain) != "critical")
    return max(1, next(outside, len(gains)))
