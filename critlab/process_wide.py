"""Changing for a while what Python keeps once for the whole process.

Where two threads each save a setting and put it back, the later one puts back the other's change.
"""

import functools
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal


class _State:
    def __init__(self) -> None:
        self.filtering, self.counting = threading.RLock(), threading.Lock()
        self.blas_users, self.blas_limit = 0, ExitStack()


def _start_afresh() -> None:
    global _state
    _state = _State()


_state = _State()
os.register_at_fork(after_in_child=_start_afresh)  # a child lacks the threads that hold the locks


@contextmanager
def warnings_as(action: Literal["error", "ignore"]) -> Iterator[None]:
    with _state.filtering, warnings.catch_warnings(action=action):
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The first thread to enter sets the limit, and the last to leave lifts it."""
    state = _state
    with state.counting:
        if not state.blas_users:
            state.blas_limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        state.blas_users += 1
    try:
        yield
    finally:
        with state.counting:
            state.blas_users -= 1
            if not state.blas_users:
                state.blas_limit.close()


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
