"""The only place that judges: pure functions from a session to its verdict."""
