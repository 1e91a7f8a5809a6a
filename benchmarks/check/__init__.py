"""How often `critlab.check` is right, against training."""
