"""What a rehearsal shows: a forecast for each rate, the flaws of the loss, and the verdict."""
