"""The families on which a guard is scored once, with its rules frozen. Do not study them first."""

from dataclasses import replace
from functools import cache

from torch import Tensor

from benchmarks.diagnosis import tasks
from benchmarks.diagnosis.families import (
    bigru,
    conformer,
    coordinate,
    grn,
    moe,
    pointnet,
    rnn,
    siamese,
    squeezenet,
    swin,
)
from benchmarks.diagnosis.knobs import Knobs
from benchmarks.guard.fit import LAYER_NORM, task, transformer
from benchmarks.guard.training import Family


class PostNormBlock(swin.Block):
    def forward(self, x: Tensor) -> Tensor:
        for branch, norm, end in zip((self.mixer, self.mlp), self.norms, self.ends, strict=True):
            x = norm(x + end(branch(x)))
        return x


class Swin(swin.Swin):
    """Here `post` puts the norm after the sum, as in the other families. Swin V2's is before it."""

    def __init__(self, k: Knobs) -> None:
        super().__init__(k)
        if k.place == "post":
            for stage in (self.fine, self.coarse):
                for index, block in enumerate(stage):
                    stage[index] = PostNormBlock(k, block.mixer.shift)


FAMILIES = [
    Family(
        name="conformer",
        split="held_out",
        task=task("few_signals"),
        model=conformer.Conformer,
        knobs=transformer(1, 16, act="silu", place="post"),  # a norm ends each block
        adam_rate=3e-3,
        sgd_rate=0.03,
        plan="plain near_cliff long_ramp spike warmed_post_norm "
        "growing_logits growing_logits growing_logits no_warm_up growing_logits "
        "growing_logits",
        variants={"warm": {"depth": 3}},
    ),
    Family(
        name="swin",
        split="held_out",
        task=cache(lambda: replace(tasks.load("images"), batch=16)),
        model=Swin,
        knobs=transformer(1, 16, "window"),
        adam_rate=4e-3,
        sgd_rate=0.03,
        plan="warmed_post_norm rate_at_once slow_start rate_ramp",
        variants={"warm": {"depth": 4}},
    ),
    Family(
        name="bigru",
        split="held_out",
        task=task("topics"),
        model=bigru.TextClassifier,
        knobs=Knobs(1, 16, "attention"),
        adam_rate=5e-3,
        sgd_rate=0.1,
        plan="plain rate_at_once dropout dying_suddenly slow_start rate_ramp "
        "near_cliff growing_logits fine_tuning",
    ),
    Family(
        name="grn",
        split="held_out",
        task=task("table_regression"),
        model=grn.GatedRegressor,
        knobs=transformer(2, 24, act="elu", place="post"),
        adam_rate=5e-3,
        sgd_rate=0.03,
        plan="noisy near_cliff spike long_ramp warmed_post_norm scaler "
        "no_warm_up no_warm_up rate_at_once rate_ramp overflow_slowly "
        "overflow_slowly no_warm_up overflow_slowly no_warm_up overflow_at_once",
    ),
    Family(
        name="pointnet",
        split="held_out",
        task=task("point_sets"),
        model=pointnet.PointNet,
        knobs=Knobs(2, 24, "max"),
        adam_rate=4e-3,
        sgd_rate=0.02,
        plan="plain near_cliff spike slow_start bfloat16 "
        "rate_at_once rate_ramp dead_at_once rate_at_once dying_suddenly",
    ),
    Family(
        name="squeezenet",
        split="held_out",
        task=task("few_small_images"),
        model=squeezenet.SqueezeNet,
        knobs=Knobs(1, 24, "fire", start="he"),
        adam_rate=6e-3,
        sgd_rate=0.04,
        plan="plain dropout near_cliff long_ramp fine_tuning "
        "rate_at_once rate_ramp dying_slowly dying_suddenly",
        variants={"dying": {"width": 16}},
    ),
    Family(
        name="moe",
        split="held_out",
        task=task("table_classes"),
        model=moe.MixtureOfExperts,
        knobs=transformer(1, 24, "softmax"),
        adam_rate=4e-3,
        sgd_rate=0.04,
        plan="noisy near_cliff spike fine_tuning scaler large_inputs "
        "rate_at_once rate_ramp rate_at_once",
    ),
    Family(
        name="siamese",
        split="held_out",
        task=task("pairs"),
        model=siamese.Matcher,
        knobs=Knobs(2, 24, "features"),
        adam_rate=3e-3,
        sgd_rate=0.03,
        plan="dropout near_cliff slow_start half_weights large_inputs bfloat16 "
        "rate_at_once rate_ramp dying_slowly dying_suddenly overflow_at_once overflow_at_once "
        "rate_ramp",
        variants=LAYER_NORM,
    ),
    Family(
        name="coordinate",
        split="held_out",
        task=task("field"),
        model=coordinate.Field,
        knobs=Knobs(3, 32, "octaves_4"),
        adam_rate=4e-3,
        sgd_rate=0.1,
        plan="plain noisy near_cliff long_ramp spike bfloat16 "
        "rate_at_once rate_ramp dying_slowly dead_at_once dying_suddenly dying_slowly",
    ),
    Family(
        name="rnn",
        split="held_out",
        task=task("few_signals"),
        model=rnn.Elman,
        knobs=Knobs(1, 24, "stock", "tanh", "orth"),
        adam_rate=3e-3,
        sgd_rate=0.02,
        plan="plain noisy long_ramp spike rate_at_once rate_at_once rate_ramp rate_ramp",
    ),
]
