import shlex

import pytest

from critlab.report.readout import headline, readout
from critlab.session.records import Layer, RangeFault
from tests.report.made import session, snapshot, stack

PLAIN = {"arch": "mlp", "norm": "none"}
CRITICAL, ORDERED, CHAOTIC = [1.0] * 10, [0.5] * 10, [2.0] * 10


def said(made, index=-1):
    paragraphs, command = readout(made, made.snapshots[index])
    return " ".join([*paragraphs, command or ""])


def trained(start, end, accuracy, options=PLAIN, **fields):
    first = snapshot(start, accuracy=0.1)
    return session(first, snapshot(end, step=50, accuracy=accuracy), options=options, **fields)


def advised(made):
    command = readout(made, made.snapshots[-1])[-1]
    return " ".join(shlex.split(command))


def test_widening_is_not_called_chaos():
    made = stack()
    text = said(made, 0)
    assert headline(made, made.snapshots[0]) == "critical: net gain 2.29, rank holds"
    assert "product of the layers' raw chi is 15.5" in text
    assert "factor of 16.0 in it is only widening" in text
    assert "Furthest from 1 is layer 1 (conv1), with chi 0.522 per unit" in text
    assert "critlab" not in text
    assert "Training" not in text


def test_the_gain_is_read_as_a_squared_norm():
    assert "shrinks 10 times" in said(session(snapshot([0.1, 0.1])))


def test_a_net_that_learned_is_sharpened_and_one_that_did_not_is_sick():
    assert "sharpening by training, not a fault" in said(stack())
    assert "accuracy from 12.3% to 87.9%" in said(stack())
    assert "sharpening" not in said(trained(CRITICAL, CHAOTIC, accuracy=0.11))
    assert "sharpening" not in said(trained(CHAOTIC, CHAOTIC, accuracy=0.8))


def test_a_close_call_and_the_depth_of_crossing_are_told():
    text = said(session(snapshot([1.25] * 10)))
    assert "near the threshold of 10" in text
    assert "would be chaotic at depth 11" in text


def test_a_range_fault_is_placed_and_the_phase_still_given():
    made = session(snapshot([4.0] * 5 + [None] * 3, range_fault=RangeFault(5, "overflow")))
    assert headline(made, made.snapshots[0]).startswith("chaotic")
    assert "float32 overflows at layer 6 (dense6)" in said(made)
    assert "product of the first 5 layers'" in said(made)


@pytest.mark.parametrize(
    ("made", "wanted"),
    [
        (session(snapshot(ORDERED), options=PLAIN | {"sigma_w2": 1}), "--init critical"),
        (session(snapshot(CHAOTIC), options={"activation": "tanh"}), "--residual 1"),
        (session(snapshot(CHAOTIC), options=PLAIN | {"residual": 2}), "--residual 1"),
        (session(snapshot(CHAOTIC), options=PLAIN | {"init": "critical"}), "--depth 3"),
        (trained(CRITICAL, CHAOTIC, accuracy=0.9), "--hold-chi"),
        (trained(CRITICAL, ORDERED, 0.1, PLAIN | {"lr": 0.005}), "--lr 0.0005"),
        (trained(CRITICAL, [None] * 10, None, status="diverged"), "--lr 0.0001"),
        (trained(CHAOTIC, [None] * 10, None, status="diverged"), "--init critical"),
        (session(snapshot(CHAOTIC)), "critlab.tune(model, inputs)"),
    ],
)
def test_a_sick_run_ends_with_the_command_to_mend_it(made, wanted):
    assert wanted in advised(made)


def test_no_repair_by_scale_is_claimed_where_scale_cannot_move_chi():
    made = session(snapshot(CHAOTIC), options={"activation": "tanh"})
    assert "ignore the scale of their weights" in said(made)
    assert "--init" not in advised(made)


def test_gradients_are_not_said_to_vanish_where_only_the_signal_grows():
    text = said(session(snapshot([10.0, 10.0], q=[50.0, 5000.0]), normalised=True))
    assert text.startswith("Ordered")
    assert "The signal outgrows it: the gain per unit, taken by itself, is 100." in text
    assert "vanish" not in text


def test_plain_functions_are_not_sent_to_tune():
    assert "critlab.tune" not in said(session(snapshot(CHAOTIC), origin="numpy"))


def test_snapshots_before_the_divergence_do_not_know_of_it():
    sound = [snapshot(CRITICAL, step=step) for step in (0, 5)]
    made = session(*sound, snapshot([None] * 10, step=9), options=PLAIN, status="diverged")
    assert "diverged" not in said(made, 0)
    assert "diverged within 9 steps" in said(made, 1)


def test_names_and_paths_stay_text():
    options = PLAIN | {"data": "/my data/$(x).csv"}
    made = session(snapshot([50.0, 2.0]), options=options, layers=[Layer("\x1b[2J", 9, 9)] * 2)
    paragraphs, command = readout(made, made.snapshots[0])
    assert "\x1b" not in "".join(paragraphs)
    assert "/my data/$(x).csv" in shlex.split(command)


def test_a_users_model_is_not_compared_with_random_layers():
    assert "Random ReLU" in said(session(snapshot(CRITICAL), options=PLAIN))
    assert "Random ReLU" not in said(session(snapshot(CRITICAL), config={"framework": "torch"}))


@pytest.mark.parametrize(("activation", "blamed"), [("leaky_relu", True), ("gelu", False)])
def test_the_bias_is_blamed_only_where_no_scale_can_outweigh_it(activation, blamed):
    made = session(snapshot(ORDERED), options={"activation": activation, "sigma_b2": 1})
    assert ("a bias holds chi below 1" in said(made)) == blamed
