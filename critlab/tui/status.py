"""The lines around the panels: what the run is, its state, its verdict and how far it has come."""

from collections.abc import Sequence

from critlab.formatting import MISSING, counted, duration, number, percent
from critlab.report.readout import NO_VERDICT, age, facts
from critlab.report.traces import NOT_FINITE, bin_by
from critlab.runs.feed import Feed
from critlab.session.derived import r_squared
from critlab.session.live import LIVE_STATES
from critlab.session.records import Health
from critlab.session.traces import LOSS
from critlab.tui.drawing.box import reading
from critlab.tui.drawing.canvas import Canvas, Span, fitting, length, shorten
from critlab.tui.drawing.inks import HEALTH_INKS, HEALTH_SIGNS
from critlab.tui.drawing.table import Column
from critlab.tui.view import View

STATE_INKS = {
    "running": "accent",
    "replay": "accent",
    "starting": "accent",
    "diverged": "failing",
    "failed": "failing",
    "dead": "failing",
    "unreadable": "failing",
}


def badge(state: str) -> list[Span]:
    word = "● LIVE" if state == "running" else state.upper()
    return [(f" {word} ", f"bold {STATE_INKS.get(state, 'foreground')} reverse")]


def draw_title(canvas: Canvas, name: str, about: Sequence[str], *right: Sequence[Span]) -> None:
    """The top line. What stands on the right is given from the edge inwards, as room allows."""
    end = canvas.width
    for spans in filter(None, right):
        if end == canvas.width or end - length(spans) > 28:
            end = canvas.part(width=end - 1).right(0, spans) - 1
    left = canvas.part(width=end)
    x = left.put(1, 0, "critlab", "bold accent") + 2
    x = left.put(x, 0, shorten(name, left.width - x), "bold") + 2
    left.spans(x, 0, fitting(([(fact, "muted")] for fact in about if fact), end - x, " · "))


FINDING_COLUMN = Column("finding", numeric=False, narrowest=20)


def health_word(health: Health | None) -> Span:
    """For a cell of a table."""
    return f"{HEALTH_SIGNS[health]} {health}" if health else MISSING, HEALTH_INKS[health]


def draw_verdict(canvas: Canvas, view: View, feed: Feed) -> None:
    """Health, its age and the facts that describe the network, and the scores on the right."""
    snapshot, verdict, scores = view.snapshot, view.verdict, _scores(view)
    word = f" {(verdict.health or NO_VERDICT).upper()} "
    x = canvas.put(1, 0, word, f"bold {HEALTH_INKS[verdict.health]} reverse") + 1
    first, *others = facts(view.session, snapshot, verdict)
    if verdict.health == "healthy" and verdict.findings:
        others.insert(0, counted(len(verdict.findings), "note"))
    reached, slack = max(view.end, feed.progress.step), 0
    if view.cursor is None and verdict.step is not None and (feed.alive or reached > verdict.step):
        first, others = age(verdict, reached), [first, *others]
        # The age keeps changing its length, and what stands beside it should not flicker.
        slack = max(0, len(age(verdict, verdict.step + 10)) - len(first))
    room = canvas.width - x - len(first) - slack - 3
    end = canvas.part(width=canvas.width - 1).right(0, fitting(scores, room))
    groups = [[(first, "bold")], *([(fact, "muted")] for fact in others)]
    canvas.spans(x, 0, fitting(groups, end - x - slack - 2, " · "))


def _scores(view: View) -> list[list[Span]]:
    """The test set's, or else the training loss. A NaN outdates them, and a step the start's."""
    snapshot, traced = view.snapshot, bin_by(view.session, LOSS, view.step)
    if traced and not traced.count:
        return [reading("loss", NOT_FINITE, "bold failing")]
    # A user's model may train for minutes before its second snapshot.
    if traced and snapshot.step == 0 < view.step:
        return [reading("loss", number(traced.mean), "bold")]
    losses = (snapshot.loss, traced.mean if traced else None, snapshot.train_loss)
    loss = next((each for each in losses if each is not None), None)
    scores = (
        ("acc", percent, snapshot.accuracy),
        ("R²", number, r_squared(view.session, snapshot)),
        ("loss", number, loss),
    )
    return [reading(name, show(value), "bold") for name, show, value in scores if value is not None]


def progress_words(feed: Feed, view: View) -> list[list[Span]]:
    """Where the cursor is, then the pace and the time left, most important first."""
    session, progress, live = view.session, feed.progress, feed.state in LIVE_STATES
    following = live and view.cursor is None
    step = max(progress.step, view.end) if following else view.step
    per_epoch, total = session.steps_per_epoch, session.total_steps
    steps = [(f"step {step:,}", "bold"), (f"/{total:,}" if total else "", "muted")]
    groups = [steps]
    if per_epoch and total:
        epochs = f"{total / per_epoch:.1f}"
        epoch = f"epoch {step / per_epoch:{len(epochs)}.1f}"
        groups = [[(epoch, "bold"), (f"/{epochs.removesuffix('.0')}", "muted")]]
    if following and progress.activity:
        groups.append([(progress.activity, "accent")])
    elif following and progress.seconds_left is not None:
        groups.append([(duration(progress.seconds_left), ""), (" left", "muted")])
    elif not following and view.snapshot.seconds and view.snapshot.step == step:
        groups.append([(duration(view.snapshot.seconds), "muted")])
    if per_epoch and total:
        groups.append([(f"step {step:>{len(f'{total:,}')},}", "muted")])
    if following and progress.steps_per_second:
        groups.append([(f"{number(progress.steps_per_second)} steps/s", "muted")])
    return groups


def device_words(feed: Feed) -> list[Span]:
    """The device, and for a live run on a GPU its load and memory."""
    device = feed.session.environment.get("device", "")
    spans = [(shorten(device, 24), "muted")] if device else []
    if feed.progress.gpu is not None and feed.state in LIVE_STATES:
        from critlab.core.devices.gpu.load import gpu_load

        if load := gpu_load(feed.progress.pid, feed.progress.gpu):
            memory = f"{load.used_bytes / 2**30:.1f}/{load.total_bytes / 2**30:.0f} GiB"
            spans.append((f" {load.percent:.0f}% {memory}", ""))
    return spans
