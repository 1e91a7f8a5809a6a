"""Loading and exporting sweeps of 9, 400 and 5,000 runs, in CPU seconds with imports aside.

Run `python benchmarks/sweep_reading.py`. Each run is a copy of one small trained session.
"""

import argparse
import contextlib
import io
import math
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import critlab
from critlab.cli.main import main as command
from critlab.session.files import save

SIZES = {9: 3, 400: 4, 5000: 2}  # runs, and their seeds


def make_folder(session: critlab.Session, runs: int, folder: Path) -> None:
    side = math.isqrt(runs // SIZES[runs])
    folder.mkdir()
    for index in range(runs):
        point, seed = divmod(index, SIZES[runs])
        across, up = divmod(point, side)
        session.config |= {"width": 8 + across, "lr": 0.001 * (1 + up), "seed": seed}
        save(session, folder / f"{index}.json", durable=False)


def quietly(*words: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert command([*map(str, words)]) == 0


def jobs(folder: Path) -> dict[str, Callable[[], object]]:
    def export(suffix: str, *more: str) -> Callable[[], None]:
        return partial(quietly, "export", folder, "--to", folder.with_suffix(suffix), *more)

    loaded = []
    return {
        "load the folder": lambda: loaded.append(critlab.load(folder)),
        "to_frame, once loaded": lambda: loaded[0].to_frame(),
        "one plot, once loaded": lambda: loaded[0].plot("accuracy").savefig(io.BytesIO()),
        "export to .json": export(".json"),
        "load the file": partial(critlab.load, folder.with_suffix(".json")),
        "replay --batch": partial(quietly, "replay", folder, "--batch"),
        "export to .csv": export(".csv"),
        "export the sheet": export(".pdf"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", choices=SIZES, default=list(SIZES))
    sizes = parser.parse_args().runs
    table: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as temporary:
        out = Path(temporary, "run.json")
        options = {"arch": "mlp", "depth": 8, "width": 16, "data": "noise", "n_train": 1600}
        session = critlab.run(**options, batch_size=32, epochs=4, out=out, progress=False)
        session.to_frame(), session.plot("chi")  # the imports
        for runs in sizes:
            make_folder(session, runs, folder := Path(temporary, f"runs-{runs}"))
            for name, job in jobs(folder).items():
                start = time.process_time()
                job()
                table.setdefault(name, []).append(time.process_time() - start)
        print(f"{len(session.snapshots)} snapshots and {out.stat().st_size // 1000} kB a run")
    print(f"{'runs':24}" + "".join(f"{runs:8,}" for runs in sizes))
    for name, times in table.items():
        print(f"{name:24}" + "".join(f"{seconds:8.2f}" for seconds in times))


if __name__ == "__main__":
    main()
