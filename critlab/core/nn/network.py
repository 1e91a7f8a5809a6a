"""The architectures: blocks and a linear head, built from a run's options."""

import math
from typing import Any

from critlab.config import Config
from critlab.core.devices.interface import Array, Device
from critlab.core.nn.layers import Activate, Affine, AffineHook, Block, MaxPool, Module, Shape
from critlab.core.nn.parameters import Parameters
from critlab.errors import InputError
from critlab.session.records import Layer

_SMALLEST_LENET_INPUT = 12


class Network:
    """Only a description until its `parameters` are placed on a device."""

    def __init__(self, config: Config, shape: Shape, classes: int) -> None:
        self.config, self.shape, self.classes = config, shape, classes
        self.normalised = config.norm == "layer"
        self.parameters = Parameters()
        self.blocks: list[Block] = []
        if config.arch == "lenet":
            self._build_lenet()
        else:
            self._build_stack()
        self.head = Affine(self.parameters, "head", self.blocks[-1].shape_out, classes, bias=True)
        self.blocks[0].affine.reads_data = True

    def _build_stack(self) -> None:
        config = self.config
        for index in range(self.config.depth):
            skip = config.residual if index else 0.0
            if config.arch == "conv":
                self._add_block(f"conv{index + 1}", config.channels, config.kernel, skip=skip)
            else:
                self._add_block(f"dense{index + 1}", config.width, skip=skip)

    def _build_lenet(self) -> None:
        height, width, _ = self.shape
        if min(height, width) < _SMALLEST_LENET_INPUT:
            raise InputError(
                f"LeNet needs images of at least {_SMALLEST_LENET_INPUT} pixels a side, and these "
                f"are {height}x{width}: raise --grid, or use --arch conv or mlp."
            )
        self._add_block("conv1", 6, side=5, pooled=True)
        self._add_block("conv2", 16, side=5, pooled=True, padded=False)
        self._add_block("dense1", 120)
        self._add_block("dense2", 84)

    def _add_block(
        self,
        name: str,
        outputs: int,
        side: int | None = None,
        skip: float = 0.0,
        pooled: bool = False,
        padded: bool = True,
    ) -> None:
        key = f"blocks.{len(self.blocks)}"
        shape = self.blocks[-1].shape_out if self.blocks else self.shape
        bias = not self.normalised or self.config.sigma_b2 > 0
        affine = Affine(self.parameters, key, shape, outputs, bias, side, padded)
        activate = Activate(
            self.parameters,
            key,
            affine.shape_out,
            self.config.activation,
            self.normalised,
            dense=side is None,
        )
        modules: list[Module] = [activate, affine] if skip else [affine, activate]
        if pooled:
            modules.append(MaxPool(affine.shape_out))
        self.blocks.append(Block(name, modules, skip))

    @property
    def layers(self) -> list[Layer]:
        return [Layer(b.name, math.prod(b.shape_in), math.prod(b.shape_out)) for b in self.blocks]

    @property
    def widest(self) -> int:
        """The most values that one sample has anywhere."""
        shapes = [module.shape_out for block in self.blocks for module in block.modules]
        return max(self.classes, *map(math.prod, [self.shape, *shapes]))

    def features(self, device: Device, x: Array, memos: list[Any] | None = None) -> Array:
        """The last block's output. Pass `memos` to collect what `backward` needs."""
        for block in self.blocks:
            x, memo = block.forward(device, x)
            if memos is not None:
                memos.append(memo)
        return x

    def backward(
        self,
        device: Device,
        d_features: Array,
        memos: list[Any],
        learn: bool,
        on_affine: AffineHook | None = None,
    ) -> Array:
        """Empties `memos` as it goes, so that their memory is reused."""
        for block in reversed(self.blocks):
            d_features = block.backward(device, d_features, memos.pop(), learn, on_affine)
        return d_features
