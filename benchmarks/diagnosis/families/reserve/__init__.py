"""Families on which `check` and `tune` are scored. Neither may be fitted on them."""

from benchmarks.diagnosis.families.reserve import (
    deeponet,
    fttransformer,
    meshgraphnet,
    nbeats,
    neuralode,
    pose,
    superres,
    tasnet,
    textcnn,
    video,
)
from benchmarks.diagnosis.knobs import Family

_MODULES = (
    *(superres, pose, video, nbeats, textcnn),
    *(tasnet, fttransformer, meshgraphnet, deeponet, neuralode),
)
FAMILIES: list[Family] = [module.FAMILY for module in _MODULES]
