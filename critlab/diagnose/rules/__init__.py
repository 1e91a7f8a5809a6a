"""Every rule, with causes before their symptoms."""

from critlab.diagnose.rules import (
    attention,
    decay,
    finite,
    gain,
    geometry,
    stall,
    training,
    units,
    warm_up,
    weights,
    wiring,
)

RULES = {
    rule.code: rule
    for rule in (
        weights.zero_weights,
        weights.equal_weights,
        wiring.equal_inputs,
        wiring.cut_gradient,
        wiring.unregistered_layers,
        wiring.wrong_derivative,
        wiring.samples_mix,
        finite.overflow,
        wiring.input_scale,
        wiring.output_activation,
        units.heavy_dropout,
        decay.decay_too_high,
        warm_up.no_warm_up,
        training.rate_too_high,
        units.saturation,
        gain.exploding,
        finite.not_finite,
        units.dead_units,
        gain.vanishing,
        attention.attention_logits,
        geometry.inputs_merge,
        geometry.inputs_scatter,
        stall.rate_too_low,
        stall.relapse,
        stall.stalled,
    )
}
