"""One run's network, data and optimiser on a device: it trains, and it can be measured."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from critlab import __version__
from critlab.config import NAMED_DATA, Config, for_data
from critlab.config.rates import rate_at
from critlab.core.devices import open_device
from critlab.core.fan import fan_of
from critlab.core.nn.footprint import require_room
from critlab.core.nn.gradients import gradient_norms, relative_updates
from critlab.core.nn.initial import initial_values
from critlab.core.nn.loss import samples_on
from critlab.core.nn.network import Network
from critlab.core.nn.rehearsal import compile_layers
from critlab.core.nn.trainer import MAX_BURST, Trainer, steps_per_epoch
from critlab.core.nn.weights import read_weights
from critlab.core.subject import CoreSubject
from critlab.data import load_dataset
from critlab.errors import InputError
from critlab.measure.geometry import Geometry, offset_gram
from critlab.measure.light import LIGHT_INPUTS, light_reading
from critlab.measure.maps import MAPPED_INPUTS, pictures
from critlab.measure.snapshot import measure
from critlab.measure.spectrum import spectrum_notes
from critlab.measure.subject import OBSERVED_INPUTS
from critlab.measure.theory import predict
from critlab.repair.built_in import isometric_notes, isometric_values
from critlab.repair.scaling import start_critically
from critlab.runs.trainee import describe_data
from critlab.session.records import Session, Snapshot, recorded, recorded_list

__all__ = ["MAX_BURST", "Experiment"]

_GRADIENT_INPUTS = 16
_MOMENTS = ("optimizer.first.", "optimizer.second.")


class Experiment:
    """Making one checks all of a run's input, and raises InputError before any long work."""

    before_nan: Snapshot | None = None  # only too high a rate gives a built-in network a NaN

    def __init__(self, config: Config, announce: Callable[[str], None] = lambda _: None) -> None:
        announce("Loading data")
        self.data = data = load_dataset(config, announce)
        self.config = config = for_data(config, is_table=data.shape[:2] == (1, 1))
        self.network = network = Network(config, data.shape, data.outputs)
        given = read_weights(Path(config.weights), network.parameters) if config.weights else {}
        announce("Opening the device")
        self.device, device_notes = open_device(config.device)
        device = self.device
        self._notes = [*device_notes, *data.notes]
        require_room(device, network, data)

        announce("Building the network")
        input_q = 1.0  # of noise, which has no training set if the run only measures
        if config.data != "noise":
            input_q = float(np.mean(np.square(data.x_train[:1024], dtype=np.float64)))
        if config.init == "isometric" and not given:
            flat = isometric_values(network, input_q)
            self._notes += isometric_notes(config)
        else:
            flat = initial_values(network)
        network.parameters.fill(flat, given)
        network.parameters.place(device, flat, trainable=config.epochs > 0)
        compile_layers(device, network, min(config.batch_size, len(data.y_train)))
        self._test = samples_on(device, data.x_test, data.y_test)
        self._subject = CoreSubject(
            device, network, self._test, min(config.probe_inputs, len(data.y_test))
        )
        self._scales: list[float] = []
        if config.init == "critical":
            announce("Tuning the critical start")
            tuning = start_critically(
                CoreSubject(device, network, self._test, len(data.y_test)), config.seed
            )
            self._scales = tuning.scales
            self._notes += tuning.notes
        self.trainer = None
        if config.epochs:
            train = samples_on(device, data.x_train, data.y_train)
            self.trainer = Trainer(device, network, train, input_q)
        self.steps_per_epoch = steps_per_epoch(len(data.y_train), config.batch_size)
        self.total_steps = config.epochs * self.steps_per_epoch

    @property
    def step(self) -> int:
        return self.trainer.step if self.trainer else 0

    def describe(self) -> Session:
        """The session before its first snapshot."""
        config, subject = self.config, self._subject
        outline, budget = subject.outline, subject.budget
        input_q = subject.linearize(range(budget.inputs)).q_input
        observed = self.data.x_test[: min(OBSERVED_INPUTS, budget.inputs)]
        session = Session(
            origin="built_in",
            config=config.to_dict(),
            environment={
                "critlab": __version__,
                "device": self.device.kind,
                "processor": self.device.description,
                "numpy": np.__version__,
                **({"gpu": str(self.device.index)} if self.device.kind == "gpu" else {}),
            },
            layers=outline.layers,
            normalised=outline.normalised,
            structure=outline.structure,
            total_steps=self.total_steps,
            steps_per_epoch=self.steps_per_epoch,
            notes=self._notes + spectrum_notes(outline, budget),
            scales=self._scales,
            theory=predict(
                config,
                self.network.shape[:2],
                input_q,
                Geometry([offset_gram(observed)]).cosines()[0],
            ),
            fan=fan_of(self.device, self.network, self._test, len(input_q)) if config.fan else None,
        )
        describe_data(session, self.data)
        return session

    def train(self, steps: int) -> NDArray[np.float32]:
        """Each step's loss. How steps are grouped into calls never changes the result."""
        if not self.trainer:
            return np.empty(0, np.float32)
        return self.trainer.train(min(steps, MAX_BURST, self.total_steps - self.step))

    def snapshot(self, maps: bool = False) -> Snapshot:
        """Measures the network, and leaves training exactly as it was."""
        mapped = MAPPED_INPUTS if maps and self.config.data != "noise" and self.data.classes else 0
        labels: list[int | None] = self.data.y_test[:mapped].tolist()
        if self.config.data not in NAMED_DATA:  # which classes are mapped would give them away
            labels = [None] * len(labels)
        subject = self._subject.at_rest()
        snapshot, scores = measure(subject, self.config.seed, labels), subject.scores()
        del subject
        snapshot.step, snapshot.epoch = self.step, round(self.step / self.steps_per_epoch, 6)
        snapshot.loss, snapshot.accuracy = map(recorded, scores)
        # A start on noise has only random labels, and sweeps measure hundreds of those.
        if snapshot.loss is not None and (self.step or self.config.data != "noise"):
            gradients = gradient_norms(self.device, self.network, self._test, _GRADIENT_INPUTS)
            snapshot.measures["gradient"] = recorded_list(gradients)
            if self.trainer and self.step:
                lr = rate_at(self.config, self.step - 1, self.total_steps)
                updates = relative_updates(
                    self.device, self.network, self.trainer.moments, self.step, lr
                )
                snapshot.measures["update"] = recorded_list(updates)
        image = self._subject.outline.image
        assert image is not None
        snapshot.maps = [
            replace(each, image=pictures(sample, image))
            for each, sample in zip(snapshot.maps, self.data.x_test, strict=False)
        ]
        return snapshot

    def light_reading(self) -> Snapshot:
        inputs = min(LIGHT_INPUTS, self._subject.budget.inputs)
        subject = CoreSubject(self.device, self.network, self._test, inputs)
        reading = light_reading(len(self.network.blocks), subject.observe)
        reading.step = self.step
        return reading

    def state(self) -> dict[str, NDArray[Any]]:
        """What a run needs to go on, on any device: a weights file's arrays, and more."""
        parameters = self.network.parameters
        state: dict[str, NDArray[Any]] = {"step": np.array(self.step)}
        state |= parameters.named(self.device.download(parameters.values))
        if self.trainer:
            for prefix, moment in zip(
                _MOMENTS, self.device.download(self.trainer.moments), strict=True
            ):
                state |= {prefix + name: array for name, array in parameters.named(moment).items()}
        return state

    def restore(self, state: dict[str, NDArray[Any]]) -> None:
        parameters = self.network.parameters
        step = int(state.get("step", 0))
        prefixes = ("", *_MOMENTS) if step else ("",)
        flats = np.zeros((3, parameters.size), np.float32)
        for prefix, flat in zip(prefixes, flats, strict=False):
            for name, parameter in parameters.by_name.items():
                if np.shape(state.get(prefix + name, ())) != parameter.file_shape:
                    raise InputError(
                        f"The checkpoint's {prefix + name} does not fit this run's network and "
                        "data: restore the files that the run used, or start it again."
                    )
            parameters.fill(flat, {name: state[prefix + name] for name in parameters.by_name})
        self.device.write(parameters.values, flats[0])
        if self.trainer:
            self.device.write(self.trainer.moments, flats[1:])
            self.trainer.go_to(step)
