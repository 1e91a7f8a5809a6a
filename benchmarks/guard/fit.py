"""The families on which a guard's rules may be fitted."""

from functools import cache, partial

import numpy as np

from benchmarks.diagnosis import tasks
from benchmarks.diagnosis.families import (
    albert,
    autoencoder,
    conv,
    gpt,
    lenet,
    llama,
    lstm,
    mixer,
    mlp,
    perceiver,
    regression,
    resmlp,
    resnet,
    seq2seq,
    tagger,
    vit,
)
from benchmarks.diagnosis.knobs import Knobs
from benchmarks.guard.training import Family


@cache
def repetition() -> tasks.Task:
    """Three random tokens said three times. Only attention can tell the next one."""
    text = np.tile(np.random.RandomState(20).randint(8, size=(tasks.TRAIN + tasks.TEST, 3)), 3)
    return tasks.split(text[:, :-1], text[:, 1:], batch=16)


@cache
def refrain() -> tasks.Task:
    """Four random tokens said again and again."""
    text = np.tile(np.random.RandomState(21).randint(10, size=(tasks.TRAIN + tasks.TEST, 4)), 5)
    return tasks.split(text[:, :16], text[:, 1:17], batch=8)


def task(name: str) -> partial[tasks.Task]:
    return partial(tasks.load, name)


transformer = partial(Knobs, act="gelu", norm="ln", place="pre", skip=True)
LAYER_NORM = {"overflow": {"norm": "ln"}, "large_inputs": {"norm": "ln"}}

FAMILIES = [
    Family(
        name="mlp",
        split="fit",
        task=task("images"),
        model=mlp.MLP,
        knobs=Knobs(4, 48),
        adam_rate=3e-3,
        sgd_rate=0.03,
        plan="noisy near_cliff spike slow_start fine_tuning large_inputs half_weights "
        "rate_at_once rate_ramp dying_slowly dying_slowly dying_suddenly overflow_slowly "
        "overflow_at_once",
        variants=LAYER_NORM,
    ),
    Family(
        name="gpt",
        split="fit",
        task=repetition,
        model=gpt.GPT,
        knobs=transformer(2, 32),
        adam_rate=3e-3,
        sgd_rate=0.1,
        plan="plain near_cliff long_ramp spike bfloat16 warmed_post_norm "
        "growing_logits growing_logits growing_logits no_warm_up no_warm_up rate_at_once",
    ),
    Family(
        name="regression",
        split="fit",
        task=task("table_regression"),
        model=regression.Regressor,
        knobs=Knobs(3, 32),
        adam_rate=4e-3,
        sgd_rate=0.03,
        plan="plain noisy near_cliff long_ramp scaler slow_start "
        "rate_at_once rate_ramp dying_slowly dying_suddenly dead_at_once overflow_slowly",
        variants=LAYER_NORM,
    ),
    Family(
        name="conv",
        split="fit",
        task=task("few_small_images"),
        model=conv.ConvNet,
        knobs=Knobs(3, 12, "stride"),
        adam_rate=4e-3,
        sgd_rate=0.03,
        plan="plain dropout near_cliff spike long_ramp bfloat16 "
        "rate_at_once rate_ramp dying_slowly dying_suddenly dead_at_once overflow_slowly",
        variants={"overflow": {"norm": "bn", "depth": 2, "width": 8}, "dying": {"width": 6}},
    ),
    Family(
        name="bert",
        split="fit",
        task=task("tagging"),
        model=tagger.Tagger,
        knobs=transformer(2, 24, "bert", place="post"),
        adam_rate=3e-3,
        sgd_rate=0.05,
        plan="plain dropout slow_start fine_tuning warmed_post_norm scaler "
        "no_warm_up no_warm_up growing_logits growing_logits rate_at_once",
        variants={"growing_logits": {"style": "llama", "place": "pre"}},
    ),
    Family(
        name="resnet",
        split="fit",
        task=task("few_small_images"),
        model=resnet.ResNet,
        knobs=Knobs(2, 8, "v1", norm="bn", skip=True),
        adam_rate=6e-3,
        sgd_rate=0.05,
        plan="plain noisy near_cliff spike fine_tuning large_inputs "
        "rate_at_once rate_ramp overflow_slowly overflow_slowly overflow_at_once",
        variants={"overflow": {"depth": 1}, "large_inputs": {"depth": 1}},
    ),
    Family(
        name="lstm",
        split="fit",
        task=task("image_rows"),
        model=lstm.Recurrent,
        knobs=Knobs(1, 24, "lstm", "tanh"),
        adam_rate=8e-3,
        sgd_rate=0.15,
        plan="plain noisy near_cliff long_ramp spike slow_start "
        "rate_at_once rate_at_once rate_ramp rate_ramp rate_ramp",
    ),
    Family(
        name="vit",
        split="fit",
        task=task("few_images"),
        model=vit.ViT,
        knobs=transformer(2, 24, "stock"),
        adam_rate=3e-3,
        sgd_rate=0.03,
        plan="plain dropout near_cliff long_ramp bfloat16 warmed_post_norm "
        "growing_logits growing_logits no_warm_up no_warm_up rate_at_once rate_ramp",
    ),
    Family(
        name="autoencoder",
        split="fit",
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
        split="fit",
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
        split="fit",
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
        split="fit",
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
        split="fit",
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
        split="fit",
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
        split="fit",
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
        split="fit",
        task=task("point_sets"),
        model=perceiver.SetNet,
        knobs=transformer(1, 16, "perceiver"),
        adam_rate=3e-3,
        sgd_rate=0.03,
        plan="plain dropout near_cliff long_ramp bfloat16 warmed_post_norm "
        "growing_logits growing_logits no_warm_up no_warm_up rate_at_once rate_ramp",
    ),
]
