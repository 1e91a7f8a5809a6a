"""A kernel's PTX, compiled for this CPU and run there."""

import ctypes
import functools
import platform
import re
import subprocess
import tempfile
from pathlib import Path

from critlab.core.devices.kernel_cache import cached
from tests.devices.gpu.mock.ptx import parameter_sizes, translate
from tests.devices.gpu.mock.streams import Access, Fault

# Optimising would take longer than it saves on the tests' small arrays.
_COMPILE = "cc -O0 -w -pipe -fwrapv -ffp-contract=off -shared -fPIC -xc - -lm -o"
_WRITE = 2
_FAULTS = (  # as threads.c numbers them
    None,
    "reached outside the arrays that it was given",
    "reached outside its shared memory",
    "reached outside its local memory",
    "used a misaligned address",
    "has threads that wait at different barriers",
    "divided by zero",
)


class Function:
    def __init__(self, ptx, card):
        self._ptx, self.card = ptx, card
        self.name = re.search(r"\.entry (\w+)", ptx)[1]
        self.most_threads = int(re.search(r"\.maxntid (\d+)", ptx)[1])
        self.parameter_sizes = parameter_sizes(ptx)

    @functools.cached_property
    def _library(self):
        source = translate(self._ptx)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.so")

            def build():
                subprocess.run([*_COMPILE.split(), path], input=source.encode(), check=True)
                return path.read_bytes()

            path.write_bytes(
                cached("gpu", f"mock-{self.name}", platform.platform() + source, build)
            )
            return ctypes.CDLL(str(path))

    def run(self, ctas, threads, shared, backwards, values, arrays):
        """Run the range `ctas`, and return what it did to `arrays`: ranges of addresses."""
        extents = (ctypes.c_uint64 * 3 * (len(arrays) + 1))(*((a.start, a.stop, 0) for a in arrays))
        words = (ctypes.c_uint64 * len(values))(*values)
        launch = (ctas.start, ctas.stop, threads, shared, backwards, words, extents)
        if fault := self._library.run(*launch):
            cta, thread = (ctypes.c_uint32.in_dll(self._library, n).value for n in ("ctaid", "tid"))
            raise Fault(f"{self.name} {_FAULTS[fault]}, in CTA {cta} at thread {thread}")
        return [
            Access(range(start, stop), writes=bool(used & _WRITE))
            for start, stop, used in extents
            if used
        ]
