"""Vectorised, threaded Numba kernels."""
