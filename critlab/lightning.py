"""`critlab.lightning.Watch`."""

from critlab.api.lightning import Watch

__all__ = ["Watch"]
