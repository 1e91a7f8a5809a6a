"""critlab's own entries."""

from typing import Any

from cases import Case

from critlab.core.devices import open_device
from critlab.core.devices.interface import Device, Samples
from critlab.core.nn.initial import initial_values
from critlab.core.nn.network import Network
from critlab.core.nn.trainer import Trainer
from critlab.core.subject import CoreSubject
from critlab.measure.snapshot import measure


def placed(case: Case, device_name: str, count: int) -> tuple[Device, Network, Samples]:
    device, network = open_device(device_name)[0], case.network()
    network.parameters.place(device, initial_values(network), trainable=True)
    return device, network, Samples(*map(device.share, case.samples(count)))


def training(case: Case, device_name: str, steps: int) -> tuple[Any, Any]:
    batch = case.network().config.batch_size
    trainer = Trainer(*placed(case, device_name, batch), input_q=1.0)
    return trainer.train(2).tolist(), lambda: len(trainer.train(steps))


def snapshot(case: Case, device_name: str) -> tuple[Any, Any]:
    subject = CoreSubject(*placed(case, device_name, 256), 256)
    first = measure(subject, seed=0)
    figures = first.chi + first.gain + first.participation + first.surviving + first.singular_values
    return figures, lambda: bool(measure(subject, seed=0))
