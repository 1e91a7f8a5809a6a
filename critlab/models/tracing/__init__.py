"""From one traced forward pass to the blocks to measure, whatever the framework."""
