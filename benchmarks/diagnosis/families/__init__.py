"""The families, in the order in which they are labelled."""

from benchmarks.diagnosis.families import (
    autoencoder,
    conformer,
    conv,
    convnext,
    coordinate,
    crossnet,
    densenet,
    gated,
    gpt,
    graph,
    inception,
    lstm,
    mixer,
    mlp,
    mobile,
    perceiver,
    regression,
    resmlp,
    resnet,
    rnn,
    seq2seq,
    ssm,
    tagger,
    tcn,
    unet,
    vae,
    vit,
)
from benchmarks.diagnosis.knobs import Family

_MODULES = (
    *(mlp, conv, resnet, vit, lstm, autoencoder, regression, gpt),
    *(resmlp, gated, rnn, mobile, coordinate),
    *(mixer, densenet, unet, tcn, tagger, graph),
    *(crossnet, vae, seq2seq, inception, convnext, perceiver, conformer, ssm),
)
FAMILIES: dict[str, Family] = {module.FAMILY.name: module.FAMILY for module in _MODULES}
