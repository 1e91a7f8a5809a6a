"""The same work in PyTorch, in float32 throughout, written the way a careful user would."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from cases import Case
from peers.torch_func import rademacher
from torch.nn import functional

from critlab.core.nn.layers import Activate, Affine, Block, Module

torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.benchmark = True

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "selu": functional.selu,
    "linear": lambda x: x,
}


class Model:
    """With `last`, every tensor stays channels-last, which oneDNN and cuDNN prefer."""

    def __init__(self, case: Case, device: str, last: bool) -> None:
        self.network, self.last = case.network(), last
        self.device = "cuda" if device == "gpu" else "cpu"
        self.weights = {}
        for name, array in case.weights().items():
            parameter = self.network.parameters.by_name[name]
            if last and array.ndim > 1:
                array = parameter.from_file(array).copy()
            tensor = torch.tensor(array, device=self.device)
            if last and array.ndim == 4:
                tensor = (
                    tensor.permute(0, 3, 1, 2)
                    if len(parameter.file_shape) == 4
                    else tensor.flatten(1)
                )
            self.weights[parameter] = tensor.requires_grad_()

    def inputs(self, samples: Any) -> torch.Tensor:
        x = torch.tensor(samples, device=self.device).permute(0, 3, 1, 2)
        return x if self.last else x.contiguous()

    def module(self, module: Module, x: torch.Tensor) -> torch.Tensor:
        turned = self.last and x.ndim == 4
        if isinstance(module, Affine):
            weight, bias = self.weights[module.weight], module.bias and self.weights[module.bias]
            if module.side:
                return functional.conv2d(x, weight, bias, padding=module.pad)
            return functional.linear(
                (x.permute(0, 2, 3, 1) if turned else x).flatten(1), weight, bias
            )
        if not isinstance(module, Activate):
            return functional.max_pool2d(x, 2)
        if module.norm:
            gain, shift = (self.weights[parameter] for parameter in module.norm)
            x = functional.layer_norm(
                x.permute(0, 2, 3, 1) if turned else x, gain.shape, gain, shift
            )
            x = x.permute(0, 3, 1, 2) if turned else x
        return _ACTIVATIONS[module.activation](x)

    def block(self, block: Block, x: torch.Tensor) -> torch.Tensor:
        for module in block.modules:
            x = self.module(module, x)
        return x

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        for block in self.network.blocks:
            x = self.block(block, x)
        return self.module(self.network.head, x)


def training(case: Case, device: str, steps: int, mode: str) -> tuple[Any, Any]:
    """`mode` is eager, last (channels-last), compiled or graph (a CUDA graph)."""
    model = Model(case, device, last=mode == "last")
    samples, labels = case.samples(model.network.config.batch_size)
    x, y = model.inputs(samples), torch.tensor(labels, device=model.device).long()
    optimizer = torch.optim.Adam(
        model.weights.values(), 1e-3, fused=True, capturable=mode == "graph"
    )

    def loss_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(model.logits(x), y)

    if mode == "compiled":
        loss_of = torch.compile(loss_of, mode="reduce-overhead" if device == "gpu" else None)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    once: Callable[[], object] = step
    if mode == "graph":
        with torch.cuda.stream(torch.cuda.Stream()):  # capture needs a warm-up off the main stream
            losses = [step().item() for _ in range(3)][:2]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        once = graph.replay
    else:
        losses = [step().item() for _ in range(2)]

    def work() -> int:
        for _ in range(steps):
            once()
        if device == "gpu":
            torch.cuda.synchronize()
        return steps

    return losses, work


def snapshot(case: Case, device: str) -> tuple[Any, Any]:
    """By torch.func: with the probes that critlab uses."""
    model = Model(case, device, last=False)
    for weight in model.weights.values():
        weight.requires_grad_(False)
    x = model.inputs(case.samples(256)[0])

    def responses(x: torch.Tensor, probes: int) -> list[Any]:
        def pushed(block: Block, h: torch.Tensor, tangents: torch.Tensor) -> torch.Tensor:
            layer = functools.partial(model.block, block)
            return torch.func.vmap(lambda v: torch.func.jvp(layer, (h,), (v,))[1], chunk_size=12)(
                tangents
            )

        def reduced(rows: torch.Tensor) -> tuple[torch.Tensor, Any]:
            if len(x) > 16:
                return torch.linalg.vector_norm(rows, dim=2).square().mean(1), None
            gram = rows @ rows.mT
            return gram.diagonal(dim1=1, dim2=2).mean(1), gram

        found, chained = [], None
        for block in model.network.blocks:
            local = pushed(block, x, rademacher(probes, x))
            chained = local if chained is None else pushed(block, x, chained)
            x = model.block(block, x)
            pair = [tangents.flatten(2).transpose(0, 1) for tangents in (local, chained)]
            found.append([reduced(rows) for rows in pair])
        return found

    def participation(gram: torch.Tensor) -> float:
        diagonal = gram.double().diagonal(dim1=1, dim2=2)
        own = diagonal.square().sum(1)
        return (
            ((diagonal.sum(1) ** 2 - own) / (gram.double().square().sum((1, 2)) - own))
            .mean()
            .item()
        )

    def figures() -> list[float]:
        parts = [responses(x[:16], 48), responses(x[16:], 3)]
        layers = list(enumerate(model.network.layers))

        def mean(index: int, kind: int) -> float:
            return torch.cat([part[index][kind][0] for part in parts]).mean().item()

        rows = torch.func.vmap(
            torch.func.jacrev(lambda one: model.logits(one[None])[0]), chunk_size=32
        )(x)
        rows = rows.flatten(2).double()
        return [
            *(mean(index, 0) / layer.n_in for index, layer in layers),
            *(mean(index, 1) / x[0].numel() for index, _ in layers),
            *(participation(parts[0][index][kind][1]) for kind in (0, 1) for index, _ in layers),
            *torch.linalg.eigvalsh(rows @ rows.mT).sqrt().mean(0).flip(0).tolist(),
        ]

    return figures(), lambda: bool(figures())
