"""A sweep's folder with chosen figures."""

from critlab.session import traces
from critlab.session.files import save
from critlab.session.sweep import Axis, Sweep, write_sweep
from tests.report.made import session, snapshot


def sweep_folder(folder, seeds=(0, 1), skip=()):
    """sigma_w2 by sigma_b2, where chi = sigma_w2 / (2 + 10 sigma_b2), 1% off by seed."""
    biases = [0.0, 0.05, 0.1]
    sweep = Sweep(
        axes=[Axis("sigma_w2", [1.0, 2.0, 3.0, 4.0]), Axis("sigma_b2", biases)],
        seeds=list(seeds),
        options={"arch": "mlp", "norm": "none", "depth": 6, "epochs": 2},
        critical=[2 + 10 * bias for bias in biases],
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_sweep(sweep, folder)
    for index, run in enumerate(sweep.runs()):
        sigma_w2, sigma_b2 = run.point
        chi = sigma_w2 / (2 + 10 * sigma_b2) * (0.99, 1.01)[run.seed % 2]
        best = 0.8 / (1 + abs(chi - 1)) + 0.02 * run.seed
        snapshots = [
            snapshot([chi] * 6, step=10 * epoch, epoch=epoch, accuracy=accuracy, loss=2 - accuracy)
            for epoch, accuracy in enumerate([0.1, 0.8 * best, best])
        ]
        options = sweep.options | sweep.settings(run.point) | {"seed": run.seed}
        if index not in skip:
            save(session(*snapshots, options=options), folder / run.file)
    return folder


def watched(path, config, steps=(0, 10), chi=1.0, loss=1.0, **fields):
    """As `watch` leaves a session: no epochs, no test set, and a loss that falls to `loss`."""
    snapshots = [
        snapshot([chi] * 3, step=step, epoch=0, accuracy=None, loss=None, last_loss=loss)
        for step in steps
    ]
    made = session(*snapshots, **fields)
    made.origin, made.traces = "torch", {}
    made.config = {"model": "Net", "framework": "torch", "probes": 4, "seed": 0} | config
    counts = range(1, steps[-1] + 1)
    losses = [loss + (steps[-1] - step) / 10 for step in counts]
    traces.extend(made.traces.setdefault("loss", []), counts, losses)
    path.parent.mkdir(parents=True, exist_ok=True)
    save(made, path)
    return made
