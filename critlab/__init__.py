"""Tells whether a neural network is ordered, critical or chaotic, layer by layer."""

__version__ = "0.1.0"
