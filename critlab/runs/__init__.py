"""Runs: the training loop, its worker process, checkpoints, sweeps and repairs."""
