"""The families, in the order in which they are labelled."""

from benchmarks.diagnosis.families import (
    autoencoder,
    conv,
    coordinate,
    densenet,
    gated,
    gpt,
    graph,
    lstm,
    mixer,
    mlp,
    mobile,
    regression,
    resmlp,
    resnet,
    rnn,
    tagger,
    tcn,
    unet,
    vit,
)
from benchmarks.diagnosis.knobs import Family

_MODULES = (
    *(mlp, conv, resnet, vit, lstm, autoencoder, regression, gpt),
    *(resmlp, gated, rnn, mobile, coordinate),
    *(mixer, densenet, unet, tcn, tagger, graph),
)
FAMILIES: dict[str, Family] = {module.FAMILY.name: module.FAMILY for module in _MODULES}
