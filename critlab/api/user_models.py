"""`critlab.probe`, `critlab.watch` and `critlab.tune`: the bench for a user's own model."""

from typing import Any

from msgspec.structs import asdict
from rich.console import RenderableType

from critlab.api.result import Result
from critlab.models.model import OwnModel, make_choices
from critlab.repair.attempts import Method
from critlab.repair.user_model import tune_model
from critlab.report.tables import as_html, as_text, check_html, snapshot_report
from critlab.runs.joint import watcher_for
from critlab.runs.recorder import Recorder
from critlab.runs.watch import OnFault, Watcher
from critlab.session.records import Check, Layer, Repair, Session, Snapshot, Verdict
from critlab.session.storage import StrPath


class Reading(Snapshot, kw_only=True, dict=True):
    """A snapshot that knows its model, and prints as a table in a terminal or a notebook."""

    @classmethod
    def of(cls, snapshot: Snapshot, session: Session) -> "Reading":
        with Recorder() as recorder:
            recorder.begin(session)
            recorder.add(snapshot)
        return cls._of_session(session)

    @classmethod
    def _of_session(cls, session: Session) -> "Reading":
        reading = cls(**asdict(session.snapshots[0]))
        vars(reading)["session"] = Result.of(session)
        return reading

    @property
    def session(self) -> Result:
        """A finished session with this one snapshot."""
        return vars(self)["session"]  # type: ignore[no-any-return]

    @property
    def layers(self) -> list[Layer]:
        return self.session.layers

    @property
    def verdict(self) -> Verdict:
        return self.session.verdict

    @property
    def notes(self) -> list[str]:
        """What was measured and what was skipped."""
        return self.session.notes

    @property
    def scales(self) -> list[float]:
        """What `tune` multiplied each layer's weights by, with `method="scale"`."""
        return self.session.scales

    @property
    def repair(self) -> Repair | None:
        """What `tune` did."""
        return self.session.repair

    @property
    def suggested_lr(self) -> float | None:
        """From `check`, for your optimiser. From `tune`, for Adam, if it changed the model."""
        found = self.check or self.repair
        return found.suggested_lr if found else None

    @property
    def check(self) -> Check | None:
        """What `check` found by training a copy: its trials, and the remedies that it tried."""
        return self.session.check

    @property
    def lr_range(self) -> tuple[float, float] | None:
        """The lowest and the highest rate that make progress."""
        return self.check.lr_range if self.check else None

    @property
    def needs_warmup(self) -> bool | None:
        """Whether your rate trains with a warm-up and not without. None if it was not checked."""
        return self.check.needs_warmup if self.check else None

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of_session, (self.session,)

    def __rich__(self) -> RenderableType:
        return snapshot_report(self.session, self)

    def __repr__(self) -> str:
        return as_text(self.__rich__())

    def _repr_html_(self) -> str:
        return check_html(self.session) if self.check else as_html(self.__rich__())


def probe(model: Any, inputs: Any, **options: Any) -> Reading:
    """Measure a PyTorch or Keras model, or a list of NumPy or CuPy functions, leaving it as it is.

    `inputs` is a batch: an array or tensor, or a tuple or dict of them. The options are:

    layers: names or patterns of the modules to measure. Unset, blocks are found from the dataflow.
    input: of several, the name of the one to perturb. Unset: the one that the weights act on.
    training: whether dropout and batch statistics are on. Unset: PyTorch's own modes; on for Keras.
    head: for a list of functions, the one from the last layer's output to the logits.
    normalised: whether the output's scale is arbitrary. Unset: whether the model has a norm.
    probes: at each of the first 16 inputs. Unset: up to 48, for about ten training steps in all.
    probe_inputs, seed: as for a run (256 and 0).
    """
    return Reading.of(*OwnModel(model, inputs, make_choices(**options)).snapshot())


def watch(
    model: Any,
    inputs: Any,
    *,
    optimizer: Any = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    config: Any = None,
    on_fault: OnFault = "warn",
    every: int | None = None,
    total_steps: int | None = None,
    steps_per_epoch: int | None = None,
    **options: Any,
) -> Watcher:
    """Guard your training loop, and record it as a session that `critlab attach` shows live.

    Call the result's `step(loss)` after each update. Each new warning or fault is logged, and
    returned by `step`. It changes no bit of the training.

    optimizer: whose rate and gradient are traced. Unset: any that holds the model's parameters.
    out, overwrite, resume: the session's file, and whether to replace or continue one that exists.
    config: your own options, which `critlab compare` shows.
    on_fault: "warn", "raise" for a `TrainingFault`, or a function to call with the finding.
    every: steps between full snapshots. Unset, as often as costs about 1% of the time.
    `options` are those of `probe`, but `training` is on unless turned off.
    """
    return watcher_for(
        model,
        inputs,
        make_choices(**{"training": True} | options),
        every=every,
        out=out,
        overwrite=overwrite,
        resume=resume,
        config=config,
        optimizer=optimizer,
        on_fault=on_fault,
        total_steps=total_steps,
        steps_per_epoch=steps_per_epoch,
        as_result=Result.of,
    )


def tune(model: Any, inputs: Any, method: Method = "auto", **options: Any) -> Reading:
    """Repair the start of a fresh PyTorch or Keras model in place, and measure the result.

    auto: leaves a healthy or a trained model alone, and else takes the least change that clears
        its findings.
    scale: scales each block's last weights until the gain from the input stays at 1.
    isometric: draws new weights, with which a network of any depth passes its signal unchanged.

    The result's `notes` say what was changed and what is left to do, and `suggested_lr` is a rate
    for Adam. `options` are those of `probe`, but `training` is on unless turned off. An error
    leaves every weight as it was.
    """
    choices = make_choices(**{"training": True} | options)
    return Reading.of(*tune_model(OwnModel(model, inputs, choices), method))
