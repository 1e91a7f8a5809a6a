"""`critlab.transformers.Watch`."""

from critlab.api.transformers import Watch

__all__ = ["Watch"]
