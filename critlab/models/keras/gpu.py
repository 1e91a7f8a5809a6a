"""What measuring needs to know of, and to change on, TensorFlow's GPUs."""

import functools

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
