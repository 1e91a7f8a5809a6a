"""Estimators of every measured quantity, and the theory to hold them against."""
