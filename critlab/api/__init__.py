"""The Python interface. `critlab` itself re-exports its names."""
