"""What a check found: progress against rate, and the loss of each trial."""

import base64
import io

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from critlab.formatting import option_value
from critlab.report.check import points, progress_label
from critlab.report.figures import style
from critlab.session.records import Session

_ABOVE_START = 1.6  # times the first loss: where the trials' plot ends


def rates(axes: Axes, session: Session) -> bool:
    check = session.check
    shown = [each for each in points(check) if each.lr] if check else []
    if not check or not shown:
        return False
    lrs = style.floats(each.lr for each in shown)
    shares = style.floats(max(each.progress or 0, 0) for each in shown)
    top = max(0.2, shares.max())
    if check.lr_range:
        axes.axvspan(*check.lr_range, color=style.GREEN, alpha=0.1, lw=0, label="makes progress")
    axes.plot(lrs, shares, color=style.GREY, zorder=2)
    for point, share in zip(shown, shares, strict=True):
        colour, marker = style.HEALTH[point.health], "X" if point.progress is None else "o"
        axes.plot(point.lr, share, marker, color=colour, markersize=6, mec="white", mew=0.6)
        axes.annotate(
            point.words,
            (point.lr, share),
            (0, 6),
            textcoords="offset points",
            ha="center",
            fontsize=6.5,
            color=colour,
            bbox={"facecolor": axes.get_facecolor(), "linewidth": 0, "pad": 0.5, "alpha": 0.85},
        )
    for lr, name, look in ((check.lr, "yours", ":"), (check.suggested_lr, "use", "-")):
        if lr:
            colour = style.INK if name == "yours" else style.GREEN
            axes.axvline(
                lr, color=colour, ls=look, lw=0.9, zorder=1, label=f"{name}: {option_value(lr)}"
            )
    style.log_scale(axes, lrs / 1.5, lrs * 1.5, direction="x")
    axes.yaxis.set_major_formatter(style.PERCENT)
    axes.set(
        title=f"Progress after {check.steps} steps",
        xlabel="learning rate",
        ylabel=progress_label(check),
        ylim=(-0.06 * top, 1.2 * top),
    )
    style.legend(axes)
    return True


def trials(axes: Axes, session: Session) -> bool:
    check = session.check
    if not check or not (first := check.trials[0].losses[0]):
        return False
    colours = style.SEQUENTIAL(np.linspace(0, 1, len(check.trials)))
    for trial, colour in zip(check.trials, colours, strict=True):
        label = option_value(trial.lr) + (", warmed up" if trial.warm_up else "")
        width, look = 2 if trial.lr == check.lr else 1, "--" if trial.warm_up else "-"
        axes.plot(style.floats(trial.losses), look, color=colour, lw=width, label=label)
    losses = [loss for trial in check.trials for loss in trial.losses if loss is not None]
    lowest, highest = min(losses), min(max(losses), first + (_ABOVE_START - 1) * abs(first))
    margin = 0.05 * ((highest - lowest) or abs(first))
    axes.set(
        title="Loss at each rate",
        xlabel="step",
        ylabel="training loss",
        ylim=(lowest - margin, highest + margin),
    )
    style.legend(axes, columns=4)
    return True


def check_svg(session: Session) -> str:
    """Both plots as an HTML image."""
    drawn = io.BytesIO()
    with matplotlib.style.context(["default", style.STYLE]):
        figure = Figure((7.6, 3.1), layout="constrained")
        left, right = figure.subplots(1, 2)
        if not (rates(left, session) & trials(right, session)):
            return ""
        figure.savefig(drawn, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
    return f'<img alt="Progress against learning rate" style="max-width: 100%" src="{source}">'
