"""Loading each data format beside a peer or a floor: time, and peak memory over the imports.

Run `python benchmarks/loading.py`. No import is timed; critlab needs pandas only for the survey.
"""

import argparse
import gzip
import multiprocessing
import struct
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas
from contest import peak_mb

import critlab.data.named  # noqa: F401  (so that no import is timed)
from critlab.config.resolve import make_config
from critlab.data import load_dataset
from critlab.data.default import FILE

SIZES = (1_000, 20_000, 60_000)


class Row(NamedTuple):
    format: str
    samples: int
    seconds: float
    peak_mb: float
    peer: str
    peer_seconds: float
    peer_peak_mb: float


def with_critlab(path: Path) -> None:
    data = "fashion" if path == FILE else str(path)
    load_dataset(make_config({"data": data}), print)


def _standardized(x: np.ndarray) -> np.ndarray:
    """What any script does next, so that each peer ends with the same kind of array."""
    x = x.astype(np.float32)
    return (x - x.mean()) / x.std()


def with_gzip(folder: Path) -> None:
    content = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    _standardized(np.frombuffer(content, np.uint8, offset=16))


def with_numpy_load(path: Path) -> None:
    with np.load(path) as arrays:
        _standardized(256.0 * arrays["high"] + arrays["low"] if path == FILE else arrays["x_train"])


def with_pandas(path: Path) -> None:
    _standardized(pandas.read_csv(path).drop(columns="label").to_numpy())


def with_pandas_encoding(path: Path) -> None:
    frame = pandas.get_dummies(pandas.read_csv(path).drop(columns="label"), dtype=np.float32)
    _standardized(frame.fillna(frame.mean()).to_numpy())


def _time_here(load: Callable[[Path], None], path: Path) -> tuple[float, float]:
    before, start = peak_mb(), time.process_time()
    load(path)
    return time.process_time() - start, peak_mb() - before


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _write_files(folder: Path, count: int) -> None:
    """The shipped images at twice their side, 50 measurements, and a survey with gaps."""
    with np.load(FILE) as arrays:
        rows = np.arange(count) % len(arrays["labels"])
        x = (arrays["high"][rows] << 6 | arrays["low"][rows] >> 2)[..., 0].repeat(2, 1).repeat(2, 2)
        y = arrays["labels"][rows]
    for name, array in (("images-idx3", x), ("labels-idx1", y)):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (folder / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))
    np.savez_compressed(folder / "images.npz", x_train=x, y_train=y)
    measurements = np.random.default_rng(0).standard_normal((count, 50))
    for name, stem, values, form in (
        ("images.csv", "pixel", x.reshape(count, -1), "%d"),
        ("table.csv", "feature", measurements, "%.6g"),
    ):
        header = ",".join(["label", *(f"{stem}{i}" for i in range(values.shape[1]))])
        np.savetxt(
            folder / name, np.column_stack([y, values]), form, ",", header=header, comments=""
        )
    survey = pandas.DataFrame(np.where(measurements > 2, np.nan, measurements)[:, :20].round(3))
    for index in range(5):
        survey[f"answer{index}"] = np.array(["north", "south", "east", "west"])[
            x[:, 14, 9 + index] % 4
        ]
    survey.add_prefix("q").assign(label=y).to_csv(folder / "survey.csv", index=False)


def measure(sizes: Sequence[int] = SIZES) -> list[Row]:
    def row(form: str, count: int, path: Path, peer: str, load: Callable[[Path], None]) -> Row:
        ours, theirs = (in_new_process(_time_here, each, path) for each in (with_critlab, load))
        return Row(form, count, *ours, peer, *theirs)

    rows = [row("default", 25_000, FILE, "np.load", with_numpy_load)]
    for count in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _write_files(folder, count)
            rows += [
                row("IDX, gzipped", count, folder, "gzip", with_gzip),
                row("npz", count, folder / "images.npz", "np.load", with_numpy_load),
                row("CSV, 784 pixels", count, folder / "images.csv", "pandas", with_pandas),
                row("CSV, 50 decimals", count, folder / "table.csv", "pandas", with_pandas),
                row(
                    "CSV, words and gaps",
                    count,
                    folder / "survey.csv",
                    "pandas",
                    with_pandas_encoding,
                ),
            ]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, metavar="SAMPLES")
    print("| Format | Samples | CPU s | Peak MB | Peer | Its CPU s | Its peak MB |")
    print("| --- | ---: | ---: | ---: | --- | ---: | ---: |")
    for row in measure(parser.parse_args().sizes):
        print("| {} | {:,} | {:.3f} | {:.0f} | {} | {:.3f} | {:.0f} |".format(*row))


if __name__ == "__main__":
    main()
