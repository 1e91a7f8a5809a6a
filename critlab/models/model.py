"""A user's model on the bench: its snapshots, and the session that they belong to."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from msgspec import structs

from critlab import __version__
from critlab.config import OPTIONS
from critlab.errors import CritlabError, InputError
from critlab.measure.light import light_reading
from critlab.measure.maps import MAPPED_INPUTS
from critlab.measure.snapshot import measure
from critlab.models import adapt, framework_of
from critlab.models.guard import find_mismatch
from critlab.models.interface import Adapter, Choices, ModelOutline, NotDivisible
from critlab.models.memory import OutOfMemory, is_out_of_memory
from critlab.models.subject import ModelSubject
from critlab.models.weights import HasWeights, StepMeter
from critlab.session.records import Mismatch, Session, Snapshot

_LONGEST_QUOTE = 300

T = TypeVar("T")


class ModelFailure(InputError):
    """The model's own code or its framework raised an error, which is this one's cause."""

    def __init__(self, error: Exception) -> None:
        words = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())
        self.said = f"{type(error).__name__}: {words[:_LONGEST_QUOTE].rstrip('.')}"
        super().__init__(
            f"The model could not be run and differentiated on these inputs ({self.said}). Pass a"
            " batch that it accepts, with the samples along the first axis."
        )


def make_choices(**given: Any) -> Choices:
    """From the keywords that `critlab.probe`, `watch` and `tune` share."""
    for name in given:
        if name not in Choices.__dataclass_fields__:
            known = ", ".join(Choices.__dataclass_fields__)
            raise InputError(f"Unknown option {name!r}. The options for a model are {known}.")
        if name in OPTIONS and not (name == "probes" and given[name] is None):
            given[name] = OPTIONS[name].parse(given[name])
    layers = given.get("layers")
    if layers is not None:
        given["layers"] = layers = [layers] if isinstance(layers, str) else list(layers)
        if not layers or not all(isinstance(name, str) for name in layers):
            raise InputError("`layers` takes names or patterns, such as ['layer1', 'blocks.*'].")
    if given.get("input") is not None:
        given["input"] = str(given["input"])
    return Choices(**given)


@contextlib.contextmanager
def blaming_the_model() -> Iterator[None]:
    try:
        yield
    except CritlabError:
        raise
    except NotDivisible as error:  # which says nothing itself
        cause = error.__cause__
        raise ModelFailure(cause if isinstance(cause, Exception) else error) from error
    except Exception as error:
        raise (OutOfMemory if is_out_of_memory(error) else ModelFailure)(error) from error


def on_a_batch_it_takes(work: Callable[[], T]) -> T:
    """Starts again if the adapter finds on the way that the batch must be kept whole."""
    try:
        return work()
    except NotDivisible:
        return work()


class OwnModel:
    _adapt: Callable[[Any, Any, Choices], Adapter] = staticmethod(adapt)

    def __init__(self, model: Any, inputs: Any, choices: Choices, rough: bool = False) -> None:
        with blaming_the_model():
            self.adapter = self._adapt(model, inputs, choices)
        self.original, self.choices = model, choices
        self.brief, self._rough = False, rough  # see `ModelBudget`
        # Not by `isinstance`, which would read every property, and so trace the model.
        self.weights = cast(HasWeights, self.adapter) if framework_of(model) else None
        is_list = isinstance(model, list | tuple | dict)
        self.config = {
            "model": "functions" if is_list else type(model).__name__.removeprefix("FSDP"),
            "framework": self.adapter.framework,
            "probes": choices.probes,
            "probe_inputs": self.adapter.count,
            "seed": choices.seed,
        }
        # These are settled by the first snapshot.
        self._depth = self._light_inputs = 0
        self._mismatch: Mismatch | None = None

    def meter(self, step: int, light: bool) -> StepMeter | None:
        """Only after a snapshot has succeeded."""
        return StepMeter(self.weights, step, light) if self.weights else None

    def snapshot(self, maps: bool = True, spectrum: bool = True) -> tuple[Snapshot, Session]:
        """The model as it is now, and a session with no snapshots that describes it."""
        with blaming_the_model():
            return on_a_batch_it_takes(lambda: self._snapshot(maps, spectrum))

    def light_reading(self) -> Snapshot:
        """Only after a snapshot has succeeded."""
        with blaming_the_model():
            return on_a_batch_it_takes(self._light_reading)

    def _light_reading(self) -> Snapshot:
        adapter = self.adapter
        with adapter.held():
            shown = min(self._light_inputs, adapter.count)
            rows = range(shown if adapter.divisible else adapter.count)
            observe = functools.partial(adapter.observe, rows=rows, shown=shown, light=True)
            return light_reading(self._depth, observe)

    def _snapshot(self, maps: bool, spectrum: bool) -> tuple[Snapshot, Session]:
        with self.adapter.held():
            subject = ModelSubject(self.adapter, self.choices, self.brief)
            outline, notes = subject.outline, subject.budget.notes()
            if self._rough or not spectrum:
                subject.budget.roughen()
                notes = []
            if not self._depth:
                self._mismatch = find_mismatch(self.adapter, self.choices.seed)
            snapshot = measure(subject, self.choices.seed, [None] * MAPPED_INPUTS if maps else ())
        self._depth, self._light_inputs = len(outline.layers), subject.budget.light_inputs
        return snapshot, self._session(outline, subject.budget.probes, notes)

    def _session(self, outline: ModelOutline, probes: int | None, notes: list[str]) -> Session:
        return Session(
            origin=self.adapter.framework,
            config=self.config
            | {"probes": probes, "probe_inputs": self.adapter.count}
            | ({"parameters": self.weights.parameters} if self.weights else {}),
            environment={"critlab": __version__, "device": self.adapter.device},
            layers=outline.layers,
            n_input=outline.n_input,
            normalised=outline.normalised,
            structure=structs.replace(outline.structure, mismatch=self._mismatch),
            notes=outline.notes + notes,
        )
