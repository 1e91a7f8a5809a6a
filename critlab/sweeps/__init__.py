"""Grids of runs: the plan, the coordinator that works through it, and the pools of workers."""
