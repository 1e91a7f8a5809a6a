"""Seeded networks, labelled by training them: the ground truth for a diagnosis of the start."""
