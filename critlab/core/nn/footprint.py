"""The memory that a run needs, worked out before any is taken."""

import math

from critlab.core.devices.interface import LANES, Device, packs_for
from critlab.core.nn.network import Network
from critlab.core.nn.trainer import packs_per_chunk
from critlab.data.dataset import Dataset
from critlab.data.memory import require_memory
from critlab.errors import InputError

_FLOAT = 4
_TENSORS_IN_FLIGHT = 5


def require_room(device: Device, network: Network, data: Dataset) -> None:
    config = network.config
    pack = _FLOAT * LANES * network.widest
    # A backward pass needs every module's input.
    kept = _FLOAT * LANES * sum(math.prod(m.shape_in) for b in network.blocks for m in b.modules)
    in_flight = _TENSORS_IN_FLIGHT * pack
    vector = _FLOAT * network.parameters.size
    batch = packs_for(min(config.batch_size, len(data.y_train))) if config.epochs else 0
    probed = max(config.probes, packs_per_chunk(device, network))
    needs = {
        # Values, gradient and two moments; a checkpoint copies three of them.
        "Lower --depth, --channels, --width or --grid.": vector * (7 if batch else 2) + kept,
        # The epoch's short last batch has buffers of its own.
        "Lower --batch-size.": 2 * batch * (kept + in_flight),
        "Lower --probes.": probed * in_flight + 16 * _FLOAT * LANES * config.probes**2,
        "Lower --grid, or use fewer classes.": (
            4 * _FLOAT * LANES * network.classes * math.prod(network.shape)
        ),
    }
    size, remedy = sum(needs.values()), max(needs, key=needs.__getitem__)
    if device.kind == "cpu":
        require_memory(size, "This run", remedy)
        return
    require_memory(4 * vector, "This run", "Lower --depth, --channels or --width.")
    size += data.x_train.nbytes + data.x_test.nbytes
    if size > (free := device.free_bytes()):
        raise InputError(
            f"This run needs {size / 1e9:,.1f} GB of GPU memory, and {free / 1e9:,.1f} GB is free. "
            + remedy
        )
