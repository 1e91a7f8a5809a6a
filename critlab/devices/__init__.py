"""The kernel interface and its two implementations."""
