"""Training on two cores, of which another process wants one. For Linux.

Run `python benchmarks/crowding.py`. critlab's own choice of threads is timed beside one thread and
beside two that never give way, and all three must end with the same weights.
"""

import argparse
import multiprocessing
import os
import sys
import time
import zlib

from cases import NAMED, Case

_SECONDS = 2.0  # about, on one thread


def _be_busy(core: int, niceness: int) -> None:
    os.sched_setaffinity(0, {core})
    os.nice(niceness)
    while True:
        pass


def _train(case: Case, threads: int, gives_way: bool, steps: int) -> tuple[float, int]:
    """Seconds a step, and the checksum of the weights."""
    os.environ["NUMBA_NUM_THREADS"] = str(threads)
    from peers.core import placed

    from critlab.core.devices.cpu.crowding import Crowding
    from critlab.core.nn.trainer import Trainer

    if not gives_way:
        Crowding._judge = lambda *_: None
    device, network, samples = placed(case, "cpu", case.network().config.batch_size)
    trainer = Trainer(device, network, samples, input_q=1.0)
    trainer.train(2)
    start = time.perf_counter()
    trainer.train(steps)
    return (time.perf_counter() - start) / steps, zlib.crc32(network.parameters.values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [case.name for case in NAMED]
    parser.add_argument("--cases", nargs="+", choices=names, default=names[:2])
    parser.add_argument("--nice", type=int, default=0, help="of the other process")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores)
    context = multiprocessing.get_context("spawn")
    context.Process(target=_be_busy, args=(cores[0], args.nice), daemon=True).start()
    with context.Pool(1, maxtasksperchild=1) as pool:
        for case in (case for case in NAMED if case.name in args.cases):
            steps = round(_SECONDS / pool.apply(_train, (case, 1, True, 10))[0])
            ways = ((1, True), (2, False), (2, True))
            results = [pool.apply(_train, (case, *way, steps)) for way in ways]
            (one, two, own), checksums = zip(*results, strict=True)
            if len(set(checksums)) > 1:
                sys.exit(f"{case.name}: the number of threads changed the weights.")
            print(
                f"{case.name}: one thread {one * 1e3:.3g} ms, two {two * 1e3:.3g}, its own choice "
                f"{own * 1e3:.3g}, which is {own / min(one, two):.2f}x the better",
                flush=True,
            )


if __name__ == "__main__":
    main()
