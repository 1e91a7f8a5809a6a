"""Sessions with chosen figures, for tests of what is said and drawn about them."""

import itertools
import operator

import numpy as np
from msgspec.structs import replace

from critlab.config import make_config
from critlab.diagnose.verdict import final_verdict
from critlab.report.comparison import Comparison
from critlab.session import traces
from critlab.session.records import (
    Alert,
    Fan,
    Finding,
    Layer,
    Maps,
    Pictures,
    Session,
    Snapshot,
    Structure,
    Theory,
    recorded_list,
)

VANISHING = Finding(
    code="vanishing",
    severity="fault",
    layer="dense2",
    step=0,
    evidence="Each layer keeps a tenth.",
    remedy="Start from larger weights.",
    command="critlab --depth 4 --init critical",
)
MERGING = Finding(
    code="inputs_merge",
    severity="warning",
    layer="dense3",
    step=30,
    evidence="Their cosine is 0.998.",
    remedy="Use fewer layers.",
)
NOTED = Finding(
    code="dead_units",
    severity="note",
    layer=None,
    step=0,
    evidence="A third is off.",
    remedy="Try a leaky rectifier.",
)


def found(made, *findings):
    """The session with these findings in its stored verdict, whatever the rules would say."""
    worst = findings[0].severity if findings else "note"
    health = {"note": "healthy", "warning": "doubtful", "fault": "failing"}[worst]
    made.verdict = replace(made.verdict, health=health, findings=list(findings))
    return made


def snapshot(chi, **fields):
    """Independent layers, so that the gain is the product of chi."""
    depth = len(chi)
    known = [float("nan") if value is None else value for value in chi]
    measured = {
        "chi": recorded_list(chi),
        "chi_error": recorded_list(value * 0.003 for value in known),
        "gain": recorded_list(itertools.accumulate(known, operator.mul)),
        "q": [1.0] * depth,
        "q_input": 1.0,
        "participation": [85.0] * depth,
        "probe_participation": [31.0] * depth,
        "surviving": [256 / (3 + 2 * index) for index in range(depth)],
        "singular_values": [2.0 - 0.1 * index for index in range(10)],
        "effective_rank": 9.1,
    }
    return Snapshot(**(measured | fields))


def session(*snapshots, options=None, **fields):
    """A dense net of width 256. With no `options` it stands for a user's own model."""
    depth = len(snapshots[0].chi)
    config = {} if options is None else make_config({"depth": depth}, options).to_dict()
    described = {
        "status": "finished",
        "origin": "torch" if options is None else "built_in",
        "config": config,
        "layers": [Layer(f"dense{index + 1}", 256, 256) for index in range(depth)],
        "normalised": config.get("norm") == "layer",
        "classes": list("0123456789"),
    }
    made = Session(snapshots=list(snapshots), **(described | fields))
    if made.normalised and "structure" not in fields:
        made.structure = Structure(normalised_layers=depth)
    made.verdict = final_verdict(made)
    return made


def guarded(steps=1000, **scalars):
    """A watched run that is healthy in its only two snapshots, and was not in between.

    Each of `scalars` gives the value for a step. The loss is 1, but 50 at step 777.
    """
    alerts = [
        Alert(step=steps * 3 // 10, finding=replace(MERGING, step=steps * 3 // 10)),
        Alert(step=steps * 4 // 10, finding=replace(VANISHING, step=steps * 4 // 10)),
        Alert(step=steps * 6 // 10, finding=VANISHING, passed=True),
        Alert(step=steps * 7 // 10, finding=MERGING, passed=True),
    ]
    ends = (snapshot([1.0] * 4, step=step) for step in (0, steps))
    made = found(session(*ends, alerts=alerts, total_steps=steps))
    every = range(1, steps + 1)
    for name, value in ({"loss": lambda step: 50.0 if step == 777 else 1.0} | scalars).items():
        traces.extend(made.traces.setdefault(name, []), every, [*map(value, every)])
    return made


def compared(*sessions, each=False):
    return Comparison.of([f"run{index}" for index in range(len(sessions))], sessions, each)


def stack():
    """The default run, with the figures that automatic differentiation gives for it."""
    start = snapshot(
        [8.36, 0.970, 1.240, 1.000, 1.541],
        gain=[8.36, 8.36, 10.57, 10.65, 18.3],
        q=[0.5] * 5,
        surviving=[162.0, 141.0, 124.0, 110.0, 96.0],
        accuracy=0.1226,
        loss=2.9,
    )
    end = snapshot(
        [13.1, 1.48, 1.56, 1.59, 2.86],
        gain=[13.1, 24.7, 41.7, 69.2, 195.0],
        q=[0.5] * 5,
        surviving=[150.0, 120.0, 100.0, 90.0, 70.0],
        singular_values=[26.2 - 2 * index for index in range(10)],
        accuracy=0.879,
        loss=0.6,
        step=6280,
        epoch=40.0,
        seconds=75.0,
    )
    layers = [Layer(f"conv{index + 1}", 3136 if index else 196, 3136) for index in range(5)]
    return session(start, end, options={}, layers=layers)


def pictures(count, seed, side=14):
    values = np.random.default_rng(seed).normal(0, 30, (count, side, side)).clip(-127, 127)
    return Pictures((count, side, side), 0.5, values.astype(np.int8).tobytes())


def everything():
    """A trained session that has something for every table and every plot."""
    maps = [
        Maps(
            row, row, pictures(1, row), list(range(10)), pictures(10, 7), [2.0, 1.0], pictures(2, 8)
        )
        for row in range(2)
    ]
    snapshots = [
        snapshot(
            [0.6 + 0.05 * epoch, 1.1, 1.2 + 0.1 * epoch],
            step=100 * epoch,
            epoch=float(epoch),
            accuracy=0.9 - 0.8 / (1 + epoch),
            loss=2.3 / (1 + epoch),
            train_loss=2 / (1 + epoch) if epoch else None,
            maps=maps if epoch == 3 else [],
        )
        for epoch in range(4)
    ]
    theory = Theory(note="For wide layers.", chi=[0.61, 1.09, 1.21], q=[1.01] * 3, chi_star=1.2)
    alphas = [0.5, 1.0, 1.5]
    fan = Fan(alphas, [[alpha**layer for layer in (1, 2, 3)] for alpha in alphas])
    return session(*snapshots, options={}, theory=theory, fan=fan, scales=[1.5, 0.9, 0.8])
