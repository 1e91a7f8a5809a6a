"""critlab's Jacobian figures for an `nn.Sequential` of blocks and a head, with torch.func."""

import numpy as np
import torch
from torch.func import jacrev, jvp, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from critlab.measure.participation import participation

_RANDOM = np.random.default_rng(0)


def rademacher(count, like):
    """On a CPU from random bits, which is ten times as fast as `bernoulli_`."""
    shape, size = (count, *like.shape), count * like.numel()
    if like.is_cuda:
        return like.new_empty(shape).bernoulli_().mul_(2).sub_(1)
    bits = np.unpackbits(np.frombuffer(_RANDOM.bytes(size // 8 + 1), np.uint8), count=size)
    return torch.from_numpy(bits.view(np.int8)).mul_(2).sub_(1).float().view(shape)


def responses(function, at, count):
    signs = rademacher(count, at)
    return vmap(lambda tangent: jvp(function, (at,), (tangent,)), out_dims=(None, 0))(signs)


def figures_of_sequence(model, inputs, budget):
    """Rows of chi, gain, participation and surviving directions, and the singular values."""
    blocks = list(model)[:-1]

    def outputs(signal):
        return [signal := block(signal) for block in blocks]

    full, rest = inputs[: budget.fully_probed], inputs[budget.fully_probed :]
    squares = 0
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        for batch, count in ((full, budget.probes), (rest, budget.few_probes)):
            values, chained = responses(outputs, batch, count)
            later = zip(blocks[1:], values, strict=False)
            local = [chained[0], *(responses(block, at, count)[1] for block, at in later)]
            rows = [each.flatten(2).transpose(0, 1) for each in local + chained]
            if batch is full:
                grams = torch.stack([each @ each.mT for each in rows]).double()
                ratios = [participation(gram.numpy(), 2**31)[0].mean() for gram in grams]
                squares += torch.einsum("lnii->l", grams) / count
            else:
                squares += torch.stack([torch.linalg.norm(each) ** 2 for each in rows]) / count
        of_one = jacrev(lambda sample: model(sample[None])[0])
        jacobians = vmap(of_one)(inputs[: budget.spectrum_inputs]).flatten(2)
        spectrum = torch.linalg.eigvalsh((jacobians @ jacobians.mT).double()).sqrt().mean(0)
    sizes = [at[0].numel() for at in [inputs, *values[:-1]] + [inputs] * len(blocks)]
    return np.reshape([*(squares.numpy() / sizes / len(inputs)), *ratios], (4, -1)), spectrum
