"""Shows a device the layers of a run beforehand, so that it can compile their kernels together."""

from critlab.core.devices.interface import LANES, Device, packs_for
from critlab.core.nn.layers import Affine, Module
from critlab.core.nn.network import Network


def compile_layers(device: Device, network: Network, batch_size: int) -> None:
    """The parameters must be on the device. What this leaves out is compiled when it is needed."""

    def measure() -> None:
        for module in _unlike_modules(network):
            y, memo = module.forward(device, x := device.zeros((1, *module.shape_in, LANES)))
            module.jvp(device, x, memo)
            module.backward(device, y, memo, learn=False)

    def train() -> None:
        for module in _unlike_modules(network):
            x = device.zeros((packs_for(batch_size), *module.shape_in, LANES))
            module.backward(device, *module.forward(device, x), learn=True)

    def rehearse() -> None:
        measure()
        if network.config.epochs:
            device.replayable(train)()

    device.compile_ahead(rehearse)


def _unlike_modules(network: Network) -> list[Module]:
    modules = [*(module for block in network.blocks for module in block.modules), network.head]
    by_kind = {
        (
            type(each),
            each.shape_in,
            each.shape_out,
            isinstance(each, Affine) and each.reads_data,
        ): each
        for each in modules
    }
    return list(by_kind.values())
