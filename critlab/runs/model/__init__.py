"""Training a user's PyTorch model, which --model names."""
