"""One HTML page for someone who has no critlab: findings first, then plots and options."""
