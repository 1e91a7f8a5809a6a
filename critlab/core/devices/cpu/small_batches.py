"""Products for a batch too small to fill the lanes, whose tensors have one lane.

A vector then holds 16 channels of one pixel. The weights have their input channels last, so they
serve the input gradient as they are, and the forward pass is that gradient with flipped weights.
"""

from critlab.core.devices.cpu.convolution import Size, flipped
from critlab.core.devices.cpu.dense import is_dense
from critlab.core.devices.cpu.kernel import Kernel, Task, part, parts_of, share
from critlab.core.devices.cpu.runtime import NOTHING, Runtime
from critlab.core.devices.cpu.simd import load, load_before, splat, store, store_before, sum_lanes
from critlab.core.devices.cpu.tiles import (
    LANEWISE_COLUMNS,
    LANEWISE_ROWS,
    NO_STREAM,
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    lanewise_tile,
    product_tile,
)
from critlab.core.devices.cpu.weight_gradient import add_partials
from critlab.core.devices.interface import LANES, Array

_BAND = 48  # vectors of channels in one task
_DEPTH = 48  # rows of the weights that are read side by side


def convolve(runtime: Runtime, x: Array, weight: Array, bias: Array, pad: int, size: Size) -> Array:
    if not is_dense(x, weight):
        turned_pad = weight.shape[1] - 1 - pad
        return convolve_back(runtime, x, flipped(runtime, weight), turned_pad, size, bias)
    z = runtime.empty((len(x), len(weight)))
    tasks = runtime.tasks(parts_of(len(weight), LANEWISE_ROWS), len(x) * weight.size // LANES)
    sums = runtime.scratch("sums", tasks, LANEWISE_ROWS, LANEWISE_COLUMNS, LANES)
    runtime.launch(_dense, tasks, x.reshape(len(x), -1), weight, bias, sums, z)
    return z.reshape(len(x), 1, 1, -1, 1)


def convolve_back(
    runtime: Runtime, dz: Array, weight: Array, pad: int, size: Size, bias: Array = NOTHING
) -> Array:
    _, side, _, c_in = weight.shape
    dx, vectors = runtime.empty((len(dz), *size, c_in, 1)), parts_of(c_in, LANES)
    # A dense layer's samples are taken as the pixels of one row.
    lines = (1, 1, len(dz)) if is_dense(dz, weight) else (len(dz), *size)
    dz = _framed(runtime, dz, side - 1 - pad, lines, side)
    shape = (*lines, vectors * LANES)
    padded = runtime.empty(shape) if c_in % LANES else dx.reshape(shape)
    pieces = lines[0] * lines[1] * parts_of(vectors, _BAND)
    tasks = runtime.tasks(pieces, padded.size // LANES * weight.size // c_in)
    runtime.launch(_convolve_back, tasks, dz, weight, bias, pad, padded)
    if c_in % LANES:
        add_partials(runtime, padded[None], dx.reshape(-1, c_in))
    return dx


def write_gradients(
    runtime: Runtime, x: Array, dz: Array, pad: int, d_weight: Array, d_bias: Array | None
) -> None:
    c_out, side, _, c_in = d_weight.shape
    lines = (1, 1, len(dz)) if is_dense(x, d_weight) else dz.shape[:3]
    x, run = _framed(runtime, x, pad, lines, side), side * c_in
    shape = (c_out, side, parts_of(run, LANES) * LANES)
    padded = runtime.empty(shape) if run % LANES else d_weight.reshape(shape)
    pieces = parts_of(c_out, PRODUCT_ROWS) * side * parts_of(run, PRODUCT_COLUMNS * LANES)
    tasks = runtime.tasks(pieces, padded.size // LANES * dz.size // c_out)
    runtime.launch(_weight_gradient, tasks, x, dz.reshape(*lines, c_out), pad, padded)
    if run % LANES:
        add_partials(runtime, padded[None], d_weight.reshape(-1, run))
    if d_bias is not None:
        add_partials(runtime, dz.reshape(-1, c_out), d_bias)


def to_pack(runtime: Runtime, tensor: Array) -> Array:
    """The usual tensor, with zeros in its spare lanes."""
    pack = runtime.empty((1, *tensor.shape[1:-1], LANES))
    runtime.launch(_transposed, 1, tensor.reshape(len(tensor), -1), pack.reshape(-1, LANES))
    return pack


def from_pack(runtime: Runtime, pack: Array, count: int) -> Array:
    tensor = runtime.empty((count, *pack.shape[1:-1], 1))
    runtime.launch(_transposed, 1, pack.reshape(-1, LANES), tensor.reshape(count, -1))
    return tensor


def _framed(runtime: Runtime, x: Array, pad: int, lines: tuple[int, ...], side: int) -> Array:
    """With the zeros left and right that a kernel needs for an output of `lines`."""
    samples, _, width = lines
    _, height, _, channels, _ = x.shape
    if x.size == samples * height * (width + side - 1) * channels:
        return x.reshape(samples, height, -1, channels)
    framed = runtime.empty((samples * height, (width + side - 1) * channels))
    tasks = runtime.tasks(len(framed), framed.size // LANES)
    runtime.launch(_frame, tasks, x.reshape(len(framed), -1), pad * channels, framed)
    return framed.reshape(samples, height, -1, channels)


@Kernel
def _frame(task: Task, rows: Array, margin: int, framed: Array) -> None:
    for index in share(task, len(rows)):
        source, target = rows[index], framed[index]
        for at in range(0, len(target), LANES):
            store_before(target, at, len(target), splat(0))
        for at in range(0, len(source), LANES):
            store_before(target, margin + at, margin + len(source), load(source, at))


@Kernel
def _convolve_back(task: Task, dz: Array, weight: Array, bias: Array, pad: int, dx: Array) -> None:
    """`dz` is framed, and `dx` has its channels padded to whole vectors."""
    samples, height, width, padded = dx.shape
    _, dz_height, dz_width, c_out = dz.shape
    _, side, _, c_in = weight.shape
    bands, pixel_tiles = parts_of(padded, _BAND * LANES), parts_of(width, PRODUCT_ROWS)
    for piece in share(task, samples * height * bands):
        line, band = divmod(piece, bands)
        sample, row = divmod(line, height)
        first, count = part(band, bands, padded // LANES)
        vector_tiles = parts_of(count, PRODUCT_COLUMNS)
        for pixel in range(line * width, (line + 1) * width):
            for at in range(first * LANES, (first + count) * LANES, LANES):
                store(dx, pixel * padded + at, load_before(bias, at, len(bias), splat(0)))
        for ky in range(max(0, row + pad - dz_height + 1), min(side, row + pad + 1)):
            dz_row = (sample * dz_height + row + pad - ky) * dz_width
            for out in range(0, c_out, _DEPTH):
                last_tap = ((out * side + ky) * side + side - 1) * c_in
                for vector_tile in range(vector_tiles):
                    vector, n_vectors = part(vector_tile, vector_tiles, count)
                    channel = (first + vector) * LANES
                    for pixel_tile in range(pixel_tiles):
                        pixel, n_pixels = part(pixel_tile, pixel_tiles, width)
                        product_tile(
                            (n_pixels, n_vectors, side, min(_DEPTH, c_out - out)),
                            dz,
                            ((dz_row + pixel) * c_out + out, c_out, c_out, 1),
                            weight,
                            (last_tap + channel, LANES, -c_in, side * side * c_in),
                            dx,
                            ((line * width + pixel) * padded + channel, padded, LANES),
                            True,
                            NO_STREAM,
                        )


@Kernel
def _weight_gradient(task: Task, x: Array, dz: Array, pad: int, d_weight: Array) -> None:
    """`x` is framed, and `d_weight` has each kernel row padded to whole vectors."""
    samples, height, width, c_in = x.shape
    _, out_height, out_width, c_out = dz.shape
    _, side, padded = d_weight.shape
    out_tiles, tiles = parts_of(c_out, PRODUCT_ROWS), parts_of(padded, PRODUCT_COLUMNS * LANES)
    for piece in share(task, out_tiles * side * tiles):
        out, n_out = part(piece // (side * tiles), out_tiles, c_out)
        vector, n_vectors = part(piece % tiles, tiles, padded // LANES)
        ky = piece // tiles % side
        top, bottom = max(0, pad - ky), min(out_height, height + pad - ky)
        for sample in range(samples):
            dz_at = (sample * out_height + top) * out_width * c_out + out
            x_at = (sample * height + top + ky - pad) * width * c_in + vector * LANES
            product_tile(
                (n_out, n_vectors, bottom - top, out_width),
                dz,
                (dz_at, 1, out_width * c_out, c_out),
                x,
                (x_at, LANES, width * c_in, c_in),
                d_weight,
                ((out * side + ky) * padded + vector * LANES, side * padded, LANES),
                sample > 0,
                NO_STREAM,
            )


@Kernel
def _dense(task: Task, x: Array, weight: Array, bias: Array, all_sums: Array, z: Array) -> None:
    """By dot products, since flipping these weights would cost more than using them."""
    (samples, inputs), sums, zero = x.shape, all_sums[task.worker], splat(0)
    tiles, groups = parts_of(len(weight), LANEWISE_ROWS), parts_of(samples, LANEWISE_COLUMNS)
    rest = inputs % LANES
    for tile in share(task, tiles):
        unit, n_units = part(tile, tiles, len(weight))
        for group in range(groups):
            sample, n_samples = part(group, groups, samples)
            lanewise_tile(
                (n_units, n_samples, 1, inputs // LANES),
                weight,
                (unit * inputs, inputs, 0, LANES),
                x,
                (sample * inputs, inputs, 0, LANES),
                sums,
                (0, LANEWISE_COLUMNS * LANES, LANES),
                False,
                NO_STREAM,
            )
            for u in range(unit, unit + n_units):
                last_weights = load_before(weight, (u + 1) * inputs - rest, (u + 1) * inputs, zero)
                for s in range(sample, sample + n_samples):
                    total = load(sums, ((u - unit) * LANEWISE_COLUMNS + s - sample) * LANES)
                    last_values = load_before(x, (s + 1) * inputs - rest, (s + 1) * inputs, zero)
                    total += last_weights * last_values
                    z[s, u] = sum_lanes(total) + (bias[u] if len(bias) else 0)


@Kernel
def _transposed(_: Task, source: Array, target: Array) -> None:
    """Between (features, LANES) and (samples, features), with zeros in the spare lanes."""
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            target[row, column] = source[column, row] if column < len(source) else 0
