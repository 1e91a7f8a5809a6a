"""What every reader returns: samples as their file holds them."""

import sys
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.errors import InputError

_CHECKSUM_BYTES = 1 << 20  # copied at a time


@dataclass(frozen=True)
class Samples:
    x: NDArray[Any]  # (N, height, width, channels), in the file's own number type
    labels: NDArray[Any]  # (N,), numbers or text; a regression's may be (N, outputs)
    divisor: float = 1.0  # x / divisor are the inputs


@dataclass(frozen=True)
class Source:
    name: str  # what messages call it
    parts: tuple[Samples, ...]  # the training part, then the test part if there is one
    class_names: tuple[str, ...] | None = None  # if the labels are known to index these
    notes: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # the names of a CSV table's inputs
    label: str = ""  # a CSV table's label column, as messages name it
    known_checksum: int | None = None  # if the reader has a better one than that of the values

    def __post_init__(self) -> None:
        shapes = [describe_shape(part.x.shape[1:]) for part in self.parts]
        if shapes[0] != shapes[-1]:
            raise InputError(
                f"{self.name}: training samples have {shapes[0]}, but test samples {shapes[-1]}. "
                "Give both one shape."
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        _, height, width, channels = self.parts[0].x.shape
        return height, width, channels

    @property
    def is_table(self) -> bool:
        return self.shape[:2] == (1, 1)

    def checksum(self) -> int:
        """Of the values as read. Those computed from them may round otherwise on another CPU.

        Checkpoints hold it, so the number types that readers give are part of their format.
        """
        if self.known_checksum is not None:
            return self.known_checksum
        checksum = 0
        for array in (array for part in self.parts for array in (part.x, part.labels)):
            rows = max(1, _CHECKSUM_BYTES // max(1, array[:1].nbytes))
            for start in range(0, len(array), rows):
                checksum = zlib.crc32(array[start : start + rows].tobytes(), checksum)
        return checksum


def describe_shape(shape: tuple[int, ...]) -> str:
    height, width, channels = shape
    if height == width == 1:
        return f"{channels:,} features"
    return f"{height}×{width} pixels" + (f" in {channels} channels" if channels > 1 else "")


def make_samples(
    x: NDArray[Any], y: NDArray[Any], x_name: str, y_name: str, regression: bool = False
) -> Samples:
    """Check two arrays from a file, and give them the axes of `Samples`."""
    if x.dtype.kind not in "biuf":
        raise InputError(f"{x_name} holds values of type {x.dtype}. Save inputs as real numbers.")
    if not 2 <= x.ndim <= 4:
        raise InputError(
            f"{x_name} has shape {x.shape}. Save it as (N, features), (N, H, W) or (N, H, W, C)."
        )
    if x.size == 0:
        raise InputError(f"{x_name} is empty: its shape is {x.shape}. Save it with its samples.")
    labels = _checked_labels(y, y_name, regression)
    if len(x) != len(labels):
        raise InputError(
            f"{x_name} has {len(x):,} samples, but {y_name} has {len(labels):,} labels. "
            "Give one label for each sample."
        )
    if has_channels_first(x):
        x = x.transpose(0, 2, 3, 1)
    if x.dtype.kind == "f":
        _refuse_non_finite(x, x_name)
    shaped = {2: x[:, None, None], 3: x[..., None], 4: x}[x.ndim]
    return Samples(shaped, labels, 255 if x.dtype == np.uint8 else 1)


def has_channels_first(x: NDArray[Any]) -> bool:
    """Whether x is (N, C, H, W): too deep to be (N, H, W, C), and few or square behind."""
    if x.ndim != 4:
        return False
    _, channels, height, width = x.shape
    return bool(channels < min(height, width) and width > 4 and (channels <= 4 or height == width))


def choose_parts(found: dict[str, str]) -> tuple[list[str], tuple[str, ...]]:
    """The parts to use, training first, and notes. `found` has the file's name for each part."""
    if "validation" not in found:
        return [part for part in ("train", "test") if part in found], ()
    if "test" in found:
        return ["train", "test"], (
            f"It is tested on {found['test']}; {found['validation']} is unused.",
        )
    return ["train", "validation"], (
        f"It has no test part, and is tested on {found['validation']}.",
    )


def scale_alike(parts: tuple[Samples, ...]) -> tuple[Samples, ...]:
    """Where only one part is bytes, divide the test part as the training part is divided."""
    train, test = parts[0], parts[-1]
    if train.divisor == test.divisor:
        return parts
    as_bytes, other = (train, test) if train.divisor == 255 else (test, train)
    if other.x.dtype.kind == "f" and other.x.min() >= 0 and other.x.max() <= 1 < as_bytes.x.max():
        return parts  # the other one was saved already divided
    return train, replace(test, divisor=train.divisor)


def _refuse_non_finite(x: NDArray[Any], name: str) -> None:
    largest = float(np.finfo(np.float32).max)
    # NaN carries through min and max, which need no second array of x's size.
    if -largest <= float(x.min()) and float(x.max()) <= largest:
        return
    within = tuple(range(1, x.ndim))
    with np.errstate(invalid="ignore"):
        peaks = np.maximum(x.max(within), -x.min(within)).astype(np.float64)
    sample = int(np.argmin(peaks <= largest))
    what = "NaN" if np.isnan(peaks[sample]) else "a value that is infinite in float32"
    raise InputError(f"{name} has {what} in sample {sample}. Fill in or remove such samples.")


def _checked_labels(y: NDArray[Any], name: str, regression: bool) -> NDArray[Any]:
    if y.dtype.kind not in "biufUS":
        raise InputError(f"{name} holds values of type {y.dtype}. Save labels as numbers or text.")
    has_rows = y.ndim == 2 and y.size > 0 and y.dtype.kind in "biuf"
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif has_rows and not regression and _is_one_hot(y):
        y = y.argmax(1)
    if y.ndim != 1 and not (has_rows and regression):
        remedy = (
            "one number, or one row of numbers," if regression else "one label, or one-hot row,"
        )
        other = ", or give --loss squared to predict the rows" if has_rows else ""
        raise InputError(f"{name} has shape {y.shape}. Save {remedy} a sample{other}.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        place = tuple(np.argwhere(~np.isfinite(y))[0])
        raise InputError(f"{name} has {y[place]} for sample {place[0]}. Label or remove it.")
    # NumPy takes any 32 bits from a file for a character, and Python then fails on them.
    if (
        y.dtype.kind == "U"
        and (np.frombuffer(y.tobytes(), y.dtype.str[0] + "u4") > sys.maxunicode).any()
    ):
        raise InputError(f"{name} holds damaged text. Save it again.")
    return np.strings.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y


def _is_one_hot(y: NDArray[Any]) -> bool:
    return bool((np.count_nonzero(y, axis=1) == 1).all() and (y.max(1) == 1).all())
