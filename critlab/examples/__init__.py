"""PyTorch models for `--model`, to run as they are or to copy."""
