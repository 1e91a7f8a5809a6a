"""The memory that a run needs, worked out before any is taken."""

import math
from typing import TYPE_CHECKING, cast

from critlab.core.devices.interface import LANES, Device, packs_for
from critlab.core.nn.gpu_footprint import take_room
from critlab.core.nn.network import Network
from critlab.core.nn.trainer import packs_per_chunk
from critlab.data.dataset import Dataset
from critlab.data.memory import require_memory

if TYPE_CHECKING:
    from critlab.core.devices.gpu.device import GpuDevice

_FLOAT = 4
_TENSORS_IN_FLIGHT = 5


def require_room(device: Device, network: Network, data: Dataset) -> None:
    config, vector = network.config, _FLOAT * network.parameters.size
    if device.kind == "gpu":
        require_memory(4 * vector, "This run", "Lower --depth, --channels or --width.")
        take_room(cast("GpuDevice", device), network, data)
        return
    pack = _FLOAT * LANES * network.widest
    # A backward pass needs every module's input.
    kept = _FLOAT * LANES * sum(math.prod(m.shape_in) for b in network.blocks for m in b.modules)
    in_flight = _TENSORS_IN_FLIGHT * pack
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
    require_memory(sum(needs.values()), "This run", max(needs, key=needs.__getitem__))
