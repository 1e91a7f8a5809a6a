"""Changes to a network's start that make it train."""
