"""The families on which a guard is scored once, with its rules frozen. Do not study them first."""

from benchmarks.guard.training import Family

FAMILIES: list[Family] = []
