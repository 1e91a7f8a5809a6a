"""Follows a signal through complex numbers, as in a Fourier layer or a rotary embedding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from critlab.models.tracing.dataflow import each_once


class Past(NamedTuple):
    reals: tuple[Tensor, ...] = ()  # the signals that it was made from
    weights: tuple[Tensor, ...] = ()  # those that it has met since


class ComplexStretches:
    """Nothing is measured on complex values, so from real to real they make a single step."""

    def __init__(self) -> None:
        self._pasts: Any = WeakIdKeyDictionary()

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._pasts

    def past_of(self, operands: Sequence[Tensor]) -> Past:
        pasts = [self._pasts[each] for each in operands if each.is_complex() and each in self]
        return Past(
            tuple(each_once(real for past in pasts for real in past.reals)),
            tuple(each_once(weight for past in pasts for weight in past.weights)),
        )

    def extend(self, results: Sequence[Tensor], past: Past) -> None:
        if past.reals:
            for each in results:
                self._pasts[each] = past
