"""Attention that has hardened."""

from critlab.diagnose.remedies import Remedy
from critlab.diagnose.rules.rule import NO_PROGRESS, Hit, Reading, rule
from critlab.formatting import number
from critlab.session.measures import largest, last_known

# A trained model has a few hard heads with large logits, and soft ones beside them.
_HARD = 0.15
_CARRIED = 0.8  # by CKA
_GROWTH = 10  # since the start, where a trained model may have had large ones
_FROZEN = 1e5  # a logit that no run will bring back into range


@rule(
    "Attention is a hard choice",
    explains=("inputs_merge", "inputs_scatter", *NO_PROGRESS),
    forecast=False,
    light=True,
)
def attention_logits(reading: Reading) -> Hit | None:
    """Attention's logits are so large that each query picks one key, and little gradient passes.

    Limits: Logits: 50, 100, at an entropy under 0.15. A warning if they are few, or skips carry the
    inputs past them.
    """
    if reading.start is reading or _hardened(reading.start):
        return _hardened(reading)
    return _grown(reading)


def _grown(reading: Reading) -> Hit | None:
    """Training hardens attention by design. What dooms it is logits that go on growing."""
    limits, logits = reading.limits, reading.now.attention_logit
    logit, slack = largest(logits) or 0, reading.slack("attention_logits")
    if logit * slack < limits.attention_in_doubt:
        return None
    limit = limits.grown_attention._replace(warning=limits.grown_attention.warning / slack)
    layer, severity = logits.index(logit), limit.severity(logit)
    first = next(iter(reading.start.now.attention_logit[layer:]), None) or 0
    if reading.is_warming_up or reading.is_set_back(limits.setback):
        severity = severity or "warning"
    elif severity == "warning" and reading.rates and reading.rates.has_decayed:
        severity = None
    if not severity or logit < _GROWTH * first:
        return None
    evidence = (
        f"The largest attention logit in {reading.name(layer)} has grown from {number(first, 2)}"
        f" to {number(logit)}."
    )
    remedy = Remedy("Normalise the queries and keys, or lower the learning rate.")
    return Hit(severity, layer, evidence, lambda: remedy, in_training=True)


def _hardened(reading: Reading) -> Hit | None:
    now = reading.now
    hard = {
        layer: logit
        for layer, (logit, entropy) in enumerate(
            zip(now.attention_logit, now.attention_entropy, strict=True)
        )
        if logit is not None and entropy is not None and entropy < _HARD
    }
    layer = max(hard, key=hard.__getitem__, default=None)
    if layer is None or not (severity := reading.limits.attention.severity(hard[layer])):
        return None
    attending = reading.attention_layers
    # Other layers can make up for a few, unless those have left them only copies of one token.
    merged = reading.limits.token_merging.severity(1 - (last_known(now.token_cosine) or 0))
    few = len(hard) < 2 or (len(hard) < attending / 2 and merged != "fault")
    carried = (last_known(now.cka) or 0) > _CARRIED  # by skips, to the other layers
    if (few or carried) and hard[layer] < _FROZEN:
        severity = "warning"
    evidence = (
        f"The largest attention logit in {reading.name(layer)} is {number(hard[layer])}, and the"
        f" entropy is {now.attention_entropy[layer]:.2f} of an even spread's."
    )
    text = (
        "Divide the logits by the root of the head's size, and start queries and keys smaller or"
        " normalise them."
    )
    return Hit(severity, layer, evidence, lambda: Remedy(text))
