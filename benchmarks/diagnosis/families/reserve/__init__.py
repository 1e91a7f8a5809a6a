"""Families on which `check` and `tune` are scored. Neither may be fitted on them.

One rule of `tune`, `is_set_by_hand`, comes from `stn`. The docs give the score without it too.
"""

from benchmarks.diagnosis.families.reserve import (
    actor,
    dgcnn,
    fpn,
    memnet,
    nam,
    neuralprocess,
    stgcn,
    stn,
    tide,
    vocoder,
)
from benchmarks.diagnosis.knobs import Family

_MODULES = (fpn, stn, memnet, vocoder, tide, nam, dgcnn, actor, neuralprocess, stgcn)
FAMILIES: list[Family] = [module.FAMILY for module in _MODULES]
