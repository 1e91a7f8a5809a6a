"""Seeded training runs, healthy and doomed: the ground truth for a guard in the training loop."""
