"""`critlab.keras.Watch`."""

from critlab.api.keras import Watch

__all__ = ["Watch"]
