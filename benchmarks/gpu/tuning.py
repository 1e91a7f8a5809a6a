"""Where a step's time goes, and what other choices of tile and design would make of it."""

import argparse
import functools
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from cases import Case

from critlab.core.devices.gpu import activation, convolution, weight_gradient
from critlab.core.devices.gpu.device import GpuDevice
from critlab.core.devices.gpu.runtime import Runtime
from gpu.networks import experiment, named
from gpu.outcome import Outcome, judged

_DESIGNS = {
    "as it is": nullcontext(),
    "no branch": patch.object(Runtime, "on_branch", lambda *_: nullcontext()),
    "norms in parts": patch.object(activation, "MOST_WHOLE", 0),
    "norms whole": patch.object(activation, "MOST_WHOLE", 2**31),
    "gradients in fewer parts": patch.object(weight_gradient, "_FEWEST_SITES", 32),
}


def _microseconds(gpu: GpuDevice, work: Callable[[], object], repeats: int) -> float:
    """In a graph of its own, so that Python's time is left out. Caches are warm."""
    replay = gpu.replayable(lambda: [work() is None for _ in range(repeats)])
    anything, times = gpu.zeros((1,)), []
    for _ in range(5):
        start = time.perf_counter()
        replay()
        gpu.download(anything)  # waits for the GPU
        times.append(time.perf_counter() - start)
    return min(times) / repeats * 1e6


def _calls_of_a_step(case: Case, owner: type, method: str) -> tuple[GpuDevice, list[Any]]:
    """Their arguments keep the step's arrays alive."""
    with patch.object(owner, method, autospec=True, side_effect=getattr(owner, method)) as spy:
        run = experiment(case)
        spy.reset_mock()
        run.train(1)
    assert spy.called
    return run.device, spy.call_args_list


def kernels(args: argparse.Namespace) -> Outcome:
    totals = []
    for case in named(args.tiny):
        gpu, calls = _calls_of_a_step(case, Runtime, "launch")
        alike = defaultdict(list)
        for call in calls:
            alike[call.args[1:3]].append(call.args)
        print(f"\n{case.name}\n{'launches':>9}{'µs each':>9}{'CTAs':>7}{'threads':>8}  kernel")
        total = 0.0
        for (kernel, ctas), launches in alike.items():
            each = _microseconds(
                gpu, functools.partial(Runtime.launch, *launches[0]), _repeats(args)
            )
            sizes = f"{len(launches):9}{each:9.1f}{ctas:7}{kernel.threads:8}"
            print(f"{sizes}  {kernel.name}", *kernel.variant, *kernel.plan[:8])
            total += len(launches) * each
        totals.append(f"{case.name} {total:,.0f} µs")
    return Outcome("passed", "sums of a step's launches: " + ", ".join(totals))


def _repeats(args: argparse.Namespace) -> int:
    return 1 if args.tiny else 50


def tilings(args: argparse.Namespace) -> Outcome:
    right, figures = True, []
    for case in named(args.tiny):
        print(f"\n{case.name}")
        tiles_agree, saved = _time_tiles(case, _repeats(args))
        steps = {name: _time_step(case, name, _repeats(args)) for name in _DESIGNS}
        losses = [losses for _, losses in steps.values()]
        right &= tiles_agree and np.allclose(losses, losses[0], rtol=1e-3)
        best = min(steps, key=lambda name: steps[name][0])
        figures.append(f"{case.name}: best {best}, and other tiles would save {saved:,.0f} µs")
    return judged(right, "; ".join(figures))


def _time_tiles(case: Case, repeats: int) -> tuple[bool, float]:
    """Whether all thread tiles give one result, and the µs of a step that the best would save."""
    gpu, calls = _calls_of_a_step(case, GpuDevice, "_convolve")
    alike, agree, saved = defaultdict(list), True, 0.0
    for call in calls:
        alike[call.args[-1], call.kwargs["back"]].append(call)
    for (shape, back), layers in alike.items():
        work = functools.partial(GpuDevice._convolve, *layers[0].args, back=back)
        choose = functools.partial(convolution.choose_tiling, shape, False)
        chosen = choose(gpu.runtime.multiprocessors)
        others = (choose(gpu.runtime.multiprocessors, (tile,)) for tile in convolution.THREAD_TILES)
        print(f"  {len(layers)} of {shape.source} to {shape.target}{', back' if back else ''}")
        times, results = {}, []
        for tiling in dict.fromkeys([chosen, *others]):
            with patch.object(convolution, "choose_tiling", return_value=tiling):
                times[tiling] = _microseconds(gpu, work, repeats)
                results.append(gpu.download(work()))
            print(f"{times[tiling]:12.1f} µs  {tiling}{', chosen' if tiling == chosen else ''}")
        agree &= np.allclose(results, results[0], rtol=0, atol=1e-4 * np.abs(results[0]).max())
        saved += len(layers) * (times[chosen] - min(times.values()))
    return agree, saved


def _time_step(case: Case, design: str, repeats: int) -> tuple[float, float]:
    """Its µs, and its first loss."""
    with _DESIGNS[design]:
        run = experiment(case, n_train=case.network().config.batch_size, epochs=2 + 3 * repeats)
        loss, times = run.train(2)[0], []
        for _ in range(3):
            start = time.perf_counter()
            run.train(repeats)
            times.append((time.perf_counter() - start) / repeats * 1e6)
    print(f"{min(times):12.1f} µs  a step, {design}")
    return min(times), loss
