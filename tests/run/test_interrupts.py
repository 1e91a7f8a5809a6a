import signal
import time

import pytest

from critlab.runs.interrupts import Interrupted, Interrupts


def test_a_signal_is_only_noted_outside_an_interruptible_stretch():
    interrupts = Interrupts()
    with interrupts.listening(bool):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
    assert (interrupts.exit_status, interrupts.message) == (130, "Stopped by SIGINT.")


def test_a_stop_request_cuts_a_slow_stretch_short():
    interrupts = Interrupts()
    with pytest.raises(Interrupted), interrupts.listening(lambda: True), interrupts.interruptible():
        time.sleep(30)
    assert (interrupts.signal, interrupts.exit_status) == (None, 143)


def test_a_signal_inside_the_compiler_takes_effect_once_the_compiler_returns():
    compiler = {"__name__": "llvmlite.binding.executionengine", "signal": signal}
    interrupts = Interrupts()
    with pytest.raises(Interrupted), interrupts.listening(bool), interrupts.interruptible():
        exec("signal.raise_signal(signal.SIGINT); returned = True", compiler)
        time.sleep(30)
    assert compiler["returned"]
    assert interrupts.exit_status == 130
