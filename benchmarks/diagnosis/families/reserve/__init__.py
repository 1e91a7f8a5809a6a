"""Families on which `check` and `tune` are scored. Neither may be fitted on them."""

from benchmarks.diagnosis.knobs import Family

FAMILIES: list[Family] = []
