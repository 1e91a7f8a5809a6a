"""The verdict on well-known networks, fresh and trained. Each should be healthy.

python -m benchmarks.diagnosis.known_models

It needs `transformers`, and downloads the trained models from Hugging Face.
"""

import sys

import critlab
from benchmarks.diagnosis.stock import STOCK, TRAINED
from critlab.formatting import number


def main() -> None:
    healths = set()
    for state, makers in (("fresh", STOCK), ("trained", TRAINED)):
        for name, make in makers.items():
            reading = critlab.probe(*make(), probes=4)
            verdict = reading.verdict
            healths.add(verdict.health)
            print(
                f"{state:<8}{name:<14}{len(reading.layers):3} layers  net gain"
                f" {number(verdict.net_gain, 2):>8}  {verdict.phase:<9}{verdict.health}",
                *(finding.code for finding in verdict.findings),
                flush=True,
            )
    sys.exit(healths != {"healthy"})


if __name__ == "__main__":
    main()
