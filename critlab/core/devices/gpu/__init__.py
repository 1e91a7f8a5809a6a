"""The GPU device: kernels compiled by numba-cuda, run on CuPy arrays. Start at `discover`."""
