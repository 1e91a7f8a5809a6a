"""A run of `--model` beside the plain PyTorch loop that its user would write.

    python benchmarks/own_model.py [CASE ...] [--epochs-factor 1]

Each side is a whole process, from its imports to its last test, on the same data. They run at the
same time on one thread each, so that both meet the same noise, and processor time is compared.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CASES = {  # epochs for about two minutes
    "resnet": ({"depth": 3, "width": 16}, 90),
    "transformer": ({"depth": 3, "width": 48}, 38),
}
BATCH = 128


def plain_loop(name: str, epochs: int) -> None:
    import torch
    from torch.nn import functional as F

    from critlab.config import make_config
    from critlab.data import load_dataset

    data = load_dataset(make_config(), print)
    x, x_test = (torch.tensor(x).movedim(3, 1).contiguous() for x in (data.x_train, data.x_test))
    y, y_test = torch.tensor(data.y_train).long(), torch.tensor(data.y_test)
    build = importlib.import_module(f"critlab.examples.{name}").build
    torch.manual_seed(0)
    model = build(x.shape[1:], 10, **CASES[name][0])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    with torch.no_grad():
        scores = torch.cat([model.eval()(each) for each in x_test.split(BATCH)])
    print(f"accuracy {(scores.argmax(1) == y_test).float().mean():.1%}")


def seconds_of(process: subprocess.Popen) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args} failed")
    return usage.ru_utime + usage.ru_stime


def compare(name: str, epochs: int) -> None:
    keywords = [f"--set={key}={value}" for key, value in CASES[name][0].items()]
    alone = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        bench = ["-m", "critlab", "--batch", f"--model=critlab.examples.{name}", *keywords]
        bench += [f"--epochs={epochs}", "--device=cpu", f"--out={Path(folder, 'run.json')}"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": alone}
        processes = [
            subprocess.Popen([sys.executable, *words], **quiet)
            for words in ([__file__, name, f"--plain={epochs}"], bench)
        ]
        plain, ours = map(seconds_of, processes)
    print(f"{name:14}{epochs:>7}{plain:11.1f} s{ours:9.1f} s{ours / plain - 1:+9.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time --model beside a plain loop.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument(
        "--epochs-factor", type=float, default=1, help="for a longer or shorter run"
    )
    parser.add_argument("--plain", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.plain:
        return plain_loop(arguments.cases[0], arguments.plain)
    print(f"{'model':14}{'epochs':>7}{'plain loop':>13}{'--model':>11}{'more':>9}")
    for name in arguments.cases or CASES:
        compare(name, max(1, round(CASES[name][1] * arguments.epochs_factor)))
    return None


if __name__ == "__main__":
    main()
