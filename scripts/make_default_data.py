"""Make the Fashion-MNIST file that ships with critlab, from the full set's IDX files."""

import argparse
from pathlib import Path

from critlab.data.default import FILE, write_shipped
from critlab.data.folders import find_idx_files
from critlab.data.idx import read_idx_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--to", type=Path, default=FILE)
    arguments = parser.parse_args()
    write_shipped(read_idx_folder(arguments.folder, find_idx_files(arguments.folder)), arguments.to)
    print(f"Wrote {arguments.to}: {arguments.to.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
