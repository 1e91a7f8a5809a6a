"""Hand-written NumPy and CuPy networks."""
