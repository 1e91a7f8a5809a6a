"""The families on which a guard is scored once, with its rules frozen. Do not study them first."""

from functools import cache

import numpy as np

from benchmarks.diagnosis import tasks
from benchmarks.diagnosis.families import (
    albert,
    autoencoder,
    lenet,
    llama,
    mixer,
    perceiver,
    resmlp,
    seq2seq,
)
from benchmarks.diagnosis.knobs import Knobs
from benchmarks.guard.fit import LAYER_NORM, task, transformer
from benchmarks.guard.training import Family


@cache
def refrain() -> tasks.Task:
    """Four random tokens said again and again."""
    text = np.tile(np.random.RandomState(21).randint(10, size=(tasks.TRAIN + tasks.TEST, 4)), 5)
    return tasks.split(text[:, :16], text[:, 1:17], batch=8)


FAMILIES = [
    Family(
        name="autoencoder",
        split="held_out",
        task=task("reconstruction"),
        model=autoencoder.Autoencoder,
        knobs=Knobs(2, 48, "taper"),
        adam_rate=3e-3,
        sgd_rate=0.1,
        plan="plain noisy near_cliff spike slow_start half_weights large_inputs "
        "rate_at_once rate_ramp dying_slowly dying_slowly dying_suddenly dead_at_once "
        "overflow_slowly",
        variants=LAYER_NORM,
    ),
    Family(
        name="llama",
        split="held_out",
        task=refrain,
        model=llama.Decoder,
        knobs=transformer(2, 32, "llama", act="silu", norm="rms"),
        adam_rate=4e-3,
        sgd_rate=0.1,
        plan="plain near_cliff long_ramp spike slow_start bfloat16 "
        "growing_logits growing_logits growing_logits growing_logits rate_at_once",
    ),
    Family(
        name="resmlp",
        split="held_out",
        task=task("table_classes"),
        model=resmlp.ResidualMLP,
        knobs=transformer(2, 24, "double", act="relu"),
        adam_rate=3e-3,
        sgd_rate=0.03,
        plan="noisy near_cliff spike fine_tuning scaler large_inputs "
        "rate_at_once rate_ramp no_warm_up overflow_slowly overflow_slowly overflow_at_once",
    ),
    Family(
        name="albert",
        split="held_out",
        task=task("tagging"),
        model=albert.Albert,
        knobs=transformer(2, 24, "attention", place="post"),
        adam_rate=3e-3,
        sgd_rate=0.05,
        plan="plain dropout near_cliff fine_tuning warmed_post_norm warmed_post_norm "
        "no_warm_up no_warm_up no_warm_up growing_logits growing_logits rate_at_once",
        variants={"growing_logits": {"place": "pre"}},
    ),
    Family(
        name="lenet",
        split="held_out",
        task=task("few_images"),
        model=lenet.LeNet,
        knobs=Knobs(2, 32, "alexnet"),
        adam_rate=4e-3,
        sgd_rate=0.04,
        plan="plain dropout near_cliff long_ramp slow_start bfloat16 "
        "rate_at_once rate_ramp dying_slowly dying_slowly dying_suddenly dead_at_once",
    ),
    Family(
        name="mixer",
        split="held_out",
        task=task("few_images"),
        model=mixer.Mixer,
        knobs=transformer(2, 16, "mixer"),
        adam_rate=5e-3,
        sgd_rate=0.05,
        plan="plain noisy long_ramp spike fine_tuning scaler "
        "rate_at_once rate_ramp rate_ramp overflow_slowly overflow_at_once",
    ),
    Family(
        name="seq2seq",
        split="held_out",
        task=task("reversal"),
        model=seq2seq.Seq2Seq,
        knobs=Knobs(1, 24, "gru", "tanh"),
        adam_rate=0.01,
        sgd_rate=0.3,
        plan="plain near_cliff long_ramp spike slow_start "
        "rate_at_once rate_at_once rate_ramp rate_ramp",
    ),
    Family(
        name="perceiver",
        split="held_out",
        task=task("point_sets"),
        model=perceiver.SetNet,
        knobs=transformer(1, 16, "perceiver"),
        adam_rate=3e-3,
        sgd_rate=0.03,
        plan="plain dropout near_cliff long_ramp bfloat16 warmed_post_norm "
        "growing_logits growing_logits no_warm_up no_warm_up rate_at_once rate_ramp",
    ),
]
