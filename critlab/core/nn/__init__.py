"""Layers, networks and optimisers, written once over a device."""
