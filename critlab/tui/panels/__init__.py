"""Panels: each draws a `View` in a `Box`, and keeps no state."""
