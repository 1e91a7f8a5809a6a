"""What measuring needs to know of, and to change on, TensorFlow's GPUs."""

import contextlib
import functools
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.client import device_lib
from tensorflow.python.eager import context

_FIRST = "GPU:0"  # where TensorFlow puts operations that name no device


def free_bytes() -> int:
    """Of TensorFlow's own allowance, since by default it takes the whole card at the start."""
    return max(0, _allowance() - int(tf.config.experimental.get_memory_info(_FIRST)["current"]))


@functools.cache
def _allowance() -> int:
    devices = device_lib.list_local_devices(context.context().config)
    return next(int(device.memory_limit) for device in devices if device.name.endswith(_FIRST))


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """No TF32, which errs by 1e-3. Kernels read the switch when they run."""
    switches = tf.config.experimental
    was_on = switches.tensor_float_32_execution_enabled()
    switches.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        switches.enable_tensor_float_32_execution(was_on)
