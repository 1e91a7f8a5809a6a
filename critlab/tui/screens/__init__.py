"""Screens: they hold the state, take the keys, and hand panels a view to draw."""
