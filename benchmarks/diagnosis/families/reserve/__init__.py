"""Families on which `check` and `tune` are scored. Neither may be fitted on them."""

from benchmarks.diagnosis.families.reserve import (
    cct,
    dueling,
    eegnet,
    esim,
    graphormer,
    hamiltonian,
    kan,
    lstnet,
    nafnet,
    sincnet,
)
from benchmarks.diagnosis.knobs import Family

FAMILIES: list[Family] = [
    cct.FAMILY,
    dueling.FAMILY,
    eegnet.FAMILY,
    esim.FAMILY,
    graphormer.FAMILY,
    hamiltonian.FAMILY,
    kan.FAMILY,
    lstnet.FAMILY,
    nafnet.FAMILY,
    sincnet.FAMILY,
]
