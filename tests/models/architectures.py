"""Real architectures, small: each with its inputs and the blocks that it should give."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers
from torch import nn

from tests.models.dense import Model


class Architecture(NamedTuple):
    build: Callable[[], nn.Module]
    inputs: Callable[[], dict]
    blocks: list[str]  # how their names end


def built(head, kind, **options):
    def build():
        config = transformers.AutoConfig.for_model(kind, **options)
        return getattr(transformers, f"AutoModelFor{head}").from_config(config)

    return build


def vision(kind, blocks, side=8, **options):
    build = built("ImageClassification", kind, num_labels=3, **options)
    return Architecture(build, lambda: {"pixel_values": torch.randn(4, 3, side, side)}, blocks)


def tokens(*names):
    return lambda: {name: torch.randint(3, 20, (4, 5)) for name in names}


def language(head, kind, blocks, inputs=("input_ids",), **options):
    ids = {"vocab_size": 20, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
    return Architecture(built(head, kind, **ids, **options), tokens(*inputs), blocks)


def each(layers, *parts):
    """The two layers' parts."""
    return [f"{layers}.{index}{part}" for index in (0, 1) for part in parts]


def stacked_lstm():
    def wiring(model, input_ids):
        return model.head(model.lstm(model.embed(input_ids))[0])

    lstm = nn.LSTM(8, 8, 3, batch_first=True)
    return Model(wiring, embed=nn.Embedding(20, 8), lstm=lstm, head=nn.Linear(8, 20))


# A wide start, or each block would be all but the identity, and any reading of it would pass.
ENCODER = {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "initializer_range": 0.2,
}
DECODER = ENCODER | {"num_key_value_heads": 1}

ARCHITECTURES = {
    "resnet": vision(
        "resnet",
        ["embedder", *each("stages.0.layers", ""), "stages.1"],
        16,
        embedding_size=8,
        hidden_sizes=[16, 32],
        depths=[2, 1],
    ),
    "mobilenet": vision(
        "mobilenet_v2",
        ["first_conv", "conv_3x3", "reduce_1x1", *(f"layer.{i}" for i in range(16)), "conv_1x1"],
        16,
        depth_multiplier=0.25,
        output_stride=8,
    ),
    "efficientnet": vision(
        "efficientnet",
        ["embeddings", "blocks.0", "blocks.1", "blocks.2", "top_conv"],
        width_coefficient=0.25,
        depth_coefficient=1.0,
        hidden_dim=320,
        in_channels=[32, 16],
        out_channels=[16, 64],
        num_block_repeats=[1, 2],
        kernel_sizes=[3, 3],
        strides=[1, 1],
        expand_ratios=[1, 2],
    ),
    "convnext": vision(
        "convnext",
        ["embeddings", *each("stages.0.layers", ""), "downsampling_layer.1", "stages.1.layers.0"],
        num_stages=2,
        hidden_sizes=[8, 16],
        depths=[2, 1],
        patch_size=2,
        layer_scale_init_value=0.5,
        initializer_range=0.2,
    ),
    "vit": vision(
        "vit",
        ["embeddings", *each("layers", ".attention", ".mlp")],
        image_size=8,
        patch_size=4,
        **ENCODER,
    ),
    "swin": vision(
        "swin",
        [
            "embeddings",
            *each("0.blocks", ".attention", ".mlp"),
            "downsample.reduction",
            "1.blocks.0.attention",
            "1.blocks.0.mlp",
        ],
        image_size=8,
        patch_size=2,
        embed_dim=8,
        window_size=2,
        depths=[2, 1],
        num_heads=[1, 2],
        initializer_range=0.2,
    ),
    "bert": language(
        "SequenceClassification", "bert", each("layer", ".attention", ".mlp"), **ENCODER
    ),
    "t5": language(
        "Seq2SeqLM",
        "t5",
        [
            *each("encoder.block", ".layer.0", ".layer.1"),
            "decoder.block.0.layer",
            "decoder.block.0.layer.2",
            *(f"decoder.block.1.layer.{i}" for i in range(3)),
        ],
        ("input_ids", "decoder_input_ids"),
        d_model=16,
        d_kv=8,
        d_ff=24,
        num_layers=2,
        num_heads=2,
    ),
    "gpt2": language(
        "CausalLM",
        "gpt2",
        each("h", ".attn", ".mlp"),
        n_embd=16,
        n_head=2,
        n_layer=2,
        initializer_range=0.2,
    ),
    "llama": language("CausalLM", "llama", each("layers", ".self_attn", ".mlp"), **DECODER),
    "mixtral": language(
        "CausalLM", "mixtral", each("layers", ".self_attn", ".mlp"), num_local_experts=8, **DECODER
    ),
    "lstm": Architecture(stacked_lstm, tokens("input_ids"), ["lstm.0", "lstm.1", "lstm.2"]),
}
