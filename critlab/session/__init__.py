"""What a run records, how it is stored, and the verdict drawn from it."""
