"""Real architectures against dense Jacobians that are read off by hooks on their modules."""

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence

import critlab
from tests.models.architectures import ARCHITECTURES
from tests.models.dense import Model, assert_matches, dense_figures

# Of each: the module whose input is the network's, and modules that are whole blocks or end them.
READ_AT = {
    "resnet": ("embedder", {0: "embedder", 2: "stages.0", 3: "stages.1"}),
    "mobilenet": ("conv_stem", {2: "conv_stem", 3: "layer.0", 4: "layer.1", 5: "layer.2"}),
    "efficientnet": ("embeddings", {1: "blocks.0", 2: "blocks.1", 3: "blocks.2"}),
    "convnext": ("embeddings", {1: "stages.0.layers.0", 4: "stages.1.layers.0"}),
    "vit": ("embeddings", {0: "embeddings", 2: "layers.0", 4: "layers.1"}),
    "swin": ("embeddings", {4: "0.blocks.1", 5: "reduction", 7: "1.blocks.0"}),
    "bert": ("layer.0", {0: "layer.0.attention", 2: "layer.1.attention", 3: "layer.1"}),
    "t5": (
        "encoder.block.0",
        {3: "encoder.block.1.layer.1", 4: "decoder.block.0.layer.1", 7: "decoder.block.1.layer.1"},
    ),
    "gpt2": ("h.0", {1: "h.0", 3: "h.1"}),
    "llama": ("layers.0", {1: "layers.0", 3: "layers.1"}),
    "mixtral": ("layers.0", {1: "layers.0", 3: "layers.1"}),
    "lstm": ("lstm", {2: "lstm"}),
}


def passing(model, inputs, names):
    """The tensors that enter and leave these modules."""
    seen = {}
    for end in names:
        _, module = next(each for each in model.named_modules() if each[0].endswith(end))

        def keep(_, args, result, end=end):
            seen[end] = args[0], result[0] if isinstance(result, tuple) else result

        module.register_forward_hook(keep)
    with sdpa_kernel(SDPBackend.MATH):
        model(**{k: v.requires_grad_(v.is_floating_point()) for k, v in inputs.items()})
    return seen


def dense_gain(after, before):
    """The samples are independent, so one pass gives a row of each one's Jacobian."""
    rows = after.flatten(1).sum(0)
    basis = torch.eye(len(rows), dtype=rows.dtype)
    (dense,) = torch.autograd.grad(rows, before, basis, retain_graph=True, is_grads_batched=True)
    return dense.double().square().sum().item() / before.numel()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_blocks_and_their_figures(name):
    build, make_inputs, blocks = ARCHITECTURES[name]
    model, inputs, (origin, ends) = build().eval(), make_inputs(), READ_AT[name]
    reading = critlab.probe(model, inputs, probes=64)
    found = [layer.name for layer in reading.layers]
    assert len(found) == len(blocks) and all(map(str.endswith, found, blocks)), found
    seen = passing(model, inputs, {origin, *ends.values()})
    for index, end in ends.items():
        before, after = seen[end]
        assert reading.q[index] == pytest.approx(after.double().square().mean().item(), 1e-3, 0)
        assert reading.gain[index] == pytest.approx(dense_gain(after, seen[origin][0]), 0.1, 0)
        if found[index].endswith(end):
            assert reading.chi[index] == pytest.approx(dense_gain(after, before), 0.05, 0)
    structure = reading.session.structure
    assert (structure.mixing, structure.cuts, structure.mismatch) == (None, [], None)


def singly(stack):
    """Each layer as a function of its own."""
    for index in range(stack.num_layers):
        width = stack.hidden_size * (1 + stack.bidirectional) if index else stack.input_size
        layer = type(stack)(
            width, stack.hidden_size, batch_first=True, bidirectional=stack.bidirectional
        )
        own = {name: getattr(stack, name.replace("l0", f"l{index}")) for name in layer.state_dict()}
        layer.load_state_dict(own)
        yield lambda x, layer=layer: layer(x)[0]


@pytest.mark.parametrize(("kind", "both_ways"), [(nn.LSTM, False), (nn.GRU, True), (nn.RNN, False)])
def test_a_stacked_recurrent_layer_is_a_row_for_each(kind, both_ways, monkeypatch):
    stack, x = kind(4, 5, 3, batch_first=True, bidirectional=both_ways), torch.randn(8, 3, 4)
    model = Model(lambda model, x: model.stack(x)[0], stack=stack)
    reading = critlab.probe(model, x, probes=200)
    assert [layer.name for layer in reading.layers] == ["stack.0", "stack.1", "stack.2"]
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # or the oracle cannot batch
    assert_matches(reading, dense_figures(list(singly(stack)), lambda x: x, x), gain=0.08)


@pytest.mark.parametrize("packs", [False, True])
def test_a_stack_that_is_read_by_its_final_state(packs):
    def wiring(model, x, lengths):
        given = pack_padded_sequence(x, lengths, True, enforce_sorted=False) if packs else x
        return model.head(model.stack(given)[1][-1])

    model = Model(wiring, stack=nn.GRU(4, 5, 3, batch_first=True), head=nn.Linear(5, 2))
    x, lengths = torch.randn(6, 3, 4), torch.tensor([1, 3, 2, 3, 2, 1])
    reading = critlab.probe(model, (x, lengths), probes=200)
    assert [layer.name for layer in reading.layers] == ["stack.0", "stack.1", "stack.2"]
    state = passing(model, {"x": x, "lengths": lengths}, ["head"])["head"][0]
    assert reading.gain[-1] == pytest.approx(dense_gain(state, x), rel=0.08)
