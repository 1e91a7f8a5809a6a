"""Families on which `check` and `tune` are scored. Neither may be fitted on them."""

from benchmarks.diagnosis.families.reserve import (
    crnn,
    darknet,
    deeplab,
    molecule,
    patchtst,
    recommender,
    t5,
    tabnet,
    xlstm,
    xvector,
)
from benchmarks.diagnosis.knobs import Family

_MODULES = (tabnet, recommender, xvector, darknet, deeplab, t5, patchtst, crnn, xlstm, molecule)
FAMILIES: list[Family] = [module.FAMILY for module in _MODULES]
