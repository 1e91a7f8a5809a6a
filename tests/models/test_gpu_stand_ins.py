"""What measuring does about a GPU, with stand-ins for one."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import critlab
from critlab.errors import CritlabError
from critlab.models import adapt
from critlab.models.interface import Choices
from critlab.models.keras import gpu as keras_gpu
from critlab.models.torch import gpu as torch_gpu

INPUTS = np.random.default_rng(0).standard_normal((4, 6), np.float32)


def precisions():
    switches = (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn)
    return [switch.fp32_precision for switch in switches]


def torch_model(hook):
    model = nn.Sequential(nn.Linear(6, 6), nn.Tanh())
    model.register_forward_pre_hook(lambda *_: hook())
    return model


def keras_model():
    return keras.Sequential([keras.Input((6,)), keras.layers.Dense(6, "tanh")])


@pytest.mark.skipif(torch.__version__ < "2.9", reason="it has only the older switches")
@pytest.mark.parametrize("switch", ["older", "newer"])
def test_pytorch_measures_without_tf32_and_gets_it_back(switch):
    seen = set()
    with torch_gpu.full_precision():
        torch.backends.cudnn.allow_tf32 = True
        if switch == "older":
            torch.set_float32_matmul_precision("high")
        else:
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        critlab.probe(torch_model(lambda: seen.update(precisions())), INPUTS, probes=2)
        assert (seen, precisions()) == ({"ieee"}, ["tf32"] * 3)
        assert torch.backends.cudnn.allow_tf32
        assert switch == "newer" or torch.get_float32_matmul_precision() == "high"
    assert not torch.backends.cuda.matmul.allow_tf32


def test_tensorflow_measures_without_tf32_and_gets_it_back():
    is_on = tf.config.experimental.tensor_float_32_execution_enabled
    with pytest.raises(KeyboardInterrupt), adapt(keras_model(), INPUTS, Choices()).held():
        assert not is_on()
        raise KeyboardInterrupt
    assert is_on()


def test_free_memory_is_none_on_a_cpu_and_counts_what_a_framework_can_reuse(monkeypatch):
    for model in (torch_model(dict), keras_model(), [np.tanh]):
        assert adapt(model, INPUTS, Choices()).free_bytes() is None
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, 8000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 700)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 500)
    assert torch_gpu.free_bytes(torch.device("cuda:1")) == 1200

    card = SimpleNamespace(name="/device:GPU:0", memory_limit=8000)
    monkeypatch.setattr(keras_gpu.device_lib, "list_local_devices", lambda _: [card])
    monkeypatch.setattr(keras_gpu, "_allowance", keras_gpu._allowance.__wrapped__)
    monkeypatch.setattr(tf.config.experimental, "get_memory_info", lambda _: {"current": 500})
    assert keras_gpu.free_bytes() == 7500


@pytest.mark.parametrize(
    ("error", "where"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "GPU"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "GPU"),
        (tf.errors.ResourceExhaustedError(None, None, "OOM when allocating on GPU_0_bfc"), "GPU"),
        (MemoryError(), "machine"),
    ],
)
def test_running_out_of_memory_is_called_by_its_name_and_lets_training_go_on(error, where):
    def fail():
        raise error

    says = f"{where} ran out of memory.*`probe_inputs`"
    with pytest.raises(CritlabError, match=says) as caught:
        critlab.probe(torch_model(fail), INPUTS)
    assert not isinstance(caught.value, critlab.InputError)
    with pytest.warns(RuntimeWarning, match=says):
        critlab.watch(torch_model(fail), INPUTS).close()
