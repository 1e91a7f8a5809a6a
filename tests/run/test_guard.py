"""What the guard says in a PyTorch loop, and when. Every run here is trained for real."""

import logging
import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import critlab
from benchmarks.guard.runs import runs
from benchmarks.guard.score import CODES
from critlab.models.torch import updates
from critlab.runs import monitor
from critlab.runs.feed import Feed
from critlab.runs.scalars import Scalars
from tests.diagnose.training import images, mlp

RUNS = {run.name: run for run in runs("fit")}


@pytest.fixture
def hurried(monkeypatch):
    """From step 30 on, the guard is as sparing as in a long run."""
    monkeypatch.setattr(monitor, "_ATTENTIVE_STEPS", 30)
    monkeypatch.setattr(monitor, "_SECONDS_BETWEEN_REPORTS", 1e3)
    monkeypatch.setattr(updates, "_NORM_SHARE", 1e-9)


class Loop:
    def __init__(self, model=None, lr=3e-3):
        self.model = model or mlp(2)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr)
        self.x, self.y = images()
        torch.manual_seed(1)

    def watch(self, **options):
        return critlab.watch(self.model, self.x[:32], probes=2, optimizer=self.optimizer, **options)

    def step(self, spoil=lambda x: x):
        rows = torch.randint(len(self.x), (32,))
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(spoil(self.x[rows])), self.y[rows])
        loss.backward()
        self.optimizer.step()
        return loss


def said(session):
    return [(alert.finding.code, alert.passed) for alert in session.alerts]


def guarded(name, steps):
    training = RUNS[name].start()
    with critlab.watch(training.model, training.inputs, probes=2) as lab:
        for _ in range(steps):
            lab.step(training.step())
    return lab.session


@pytest.mark.parametrize(
    ("name", "by_step"),
    [
        ("conv-06-rate_at_once", 10),
        ("lstm-07-rate_at_once", 30),
        ("bert-07-no_warm_up", 40),
        ("vit-11-rate_ramp", 130),
        ("resnet-09-overflow_slowly", 70),
        ("resnet-10-overflow_at_once", 1),
    ],
)
def test_a_doomed_run_is_told_why_before_it_is_lost(name, by_step):
    run = RUNS[name]
    assert by_step < (run.fails_at or 60)
    assert said(guarded(name, by_step))[0] == (CODES[run.cause], False)


@pytest.mark.parametrize(
    "name", ["gpt-00-plain", "gpt-05-warmed_post_norm", "mlp-03-slow_start", "regression-04-scaler"]
)
def test_a_dip_a_slow_start_and_a_loss_scaler_are_no_news(name):
    assert said(guarded(name, 70)) == []


def test_a_finding_is_one_line_said_once_and_a_viewer_has_it_at_once(tmp_path, caplog):
    loop = Loop(lr=3.0)
    with loop.watch(out=tmp_path / "run.json") as lab:
        new = next(found for _ in range(60) if (found := lab.step(loop.step())))
        feed = Feed(lab.path)
        feed.poll()
        assert feed.session.verdict.findings[0] == new[0]
        assert (new[0].code, lab.verdict.step) == ("rate_too_high", lab.steps)
        assert lab.metrics["critlab/health"] > 0
        later = [each for _ in range(150) for each in lab.step(loop.step())]
    lines = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert len(lines) == len({(each.code, each.severity) for each in new + later}) <= 4
    assert "Lower the learning rate from 3" in lines[0] and "\n" not in "".join(lines)


def test_what_passes_is_taken_back_and_a_rollback_is_followed():
    loop = Loop()

    def roll_back(finding):
        faults.append(finding.code)
        loop.model.load_state_dict(saved)

    faults = []
    with loop.watch(on_fault=roll_back) as lab:
        for step in range(1, 161):
            if step == 60:
                saved = {key: value.clone() for key, value in loop.model.state_dict().items()}
                loop.model[2].bias.data -= 1e3
            lab.step(loop.step())
    assert len(faults) == 1 and lab.verdict.health == "healthy"
    assert [passed for code, passed in said(lab.session) if code == "dead_units"][-1]


def test_a_run_that_loses_all_it_learned_is_told_so_whatever_the_cause():
    loop = Loop(lr=1e-2)
    with loop.watch() as lab:
        assert not any(lab.step(loop.step()) for _ in range(100))
        loop.optimizer.param_groups[0]["maximize"] = True
        loop.optimizer.param_groups[0]["lr"] = 1e-3
        new = next(found for _ in range(100) if (found := lab.step(loop.step())))
    assert new[0].code == "relapse"


def test_raise_ends_the_run_at_a_fault():
    loop = Loop()
    loop.model[0].bias.data -= 1e3
    with pytest.raises(critlab.TrainingFault, match="dead_units") as caught:  # noqa: SIM117
        with loop.watch(on_fault="raise") as lab:
            lab.step(loop.step())
    assert (caught.value.finding.severity, critlab.load(lab.path).status) == ("fault", "failed")


class Root(nn.Linear):
    """Once it is `broken`, its value is NaN, or only its derivative is."""

    broken = None

    def forward(self, x):
        y = super().forward(x)
        if self.broken:
            y = y + (-1 - y.abs() if self.broken == "value" else 0 * y).sqrt()
        return y


@pytest.mark.parametrize(
    ("broken", "says"), [("value", "first layer"), ("derivative", "gradient"), (None, "batch")]
)
@pytest.mark.parametrize("step", [7, 70])
def test_a_nan_is_traced_to_its_layer_and_step_and_not_blamed_on_the_rate(
    broken, says, step, hurried, monkeypatch
):
    monkeypatch.setattr(updates, "_DENSE_STEPS", 30)
    torch.manual_seed(0)
    parts = [nn.Linear(49, 16), nn.Linear(16, 16), Root(16, 16), nn.Linear(16, 16)]
    loop = Loop(
        nn.Sequential(*(nn.Sequential(each, nn.Tanh()) for each in parts), nn.Linear(16, 10))
    )
    with loop.watch() as lab:
        assert not any(lab.step(loop.step()) for _ in range(step - 1))
        parts[2].broken = broken
        [finding] = lab.step(loop.step(lambda x: x if broken else x * math.nan))
        assert not any(lab.step(loop.step()) for _ in range(30))
    assert (finding.code, finding.step) == ("not_finite", step)
    assert finding.layer == (lab.session.layers[2].name if broken else None)
    assert says in finding.evidence + finding.remedy and f"step {step}" in finding.evidence
    assert critlab.load(lab.path).verdict.findings == [finding]


def test_traces_hold_the_loops_own_figures_and_training_is_the_same_to_the_bit(hurried):
    def dropping():
        return Loop(nn.Sequential(mlp(2), nn.BatchNorm1d(10), nn.Dropout(0.1)))

    plain, losses, norms = dropping(), [], []
    for _ in range(250):
        losses.append(plain.step().item())
        squares = sum(each.grad.double().square().sum() for each in plain.model.parameters())
        norms.append(squares.sqrt().item())
    loop, oldest = dropping(), 0
    with loop.watch() as lab:
        for step in range(1, 251):
            lab.step(loop.step(), tokens=step)
            oldest = max(oldest, step - lab.verdict.step)
    ours, theirs = (each.model.state_dict().values() for each in (loop, plain))
    assert all(map(torch.equal, ours, theirs)) and oldest < 80
    means = {key: [b.mean for b in bins] for key, bins in critlab.load(lab.path).traces.items()}
    assert (means["loss"], means["lr"]) == (losses, [3e-3] * 250)
    assert means["grad_norm"] == pytest.approx(norms, rel=1e-5)
    assert means["tokens"] == list(range(1, 251))


def test_a_spike_is_read_at_once_however_quiet_the_run_has_been(hurried):
    loop = Loop()
    with loop.watch() as lab:
        for _ in range(100):
            lab.step(loop.step())
        assert lab.verdict.step < 100
        lab.step(10 * loop.step())
        assert lab.verdict.step == 101


def test_an_optimiser_of_another_model_is_refused():
    other = torch.optim.SGD(mlp(1).parameters(), 0.1)
    with pytest.raises(critlab.InputError, match="holds none of this model's parameters"):
        critlab.watch(mlp(1), images()[0][:8], optimizer=other)


def test_a_scalar_on_a_gpu_is_copied_without_a_wait_and_read_when_it_has_come(monkeypatch):
    events = []

    class Event(SimpleNamespace):
        def __init__(self, device):
            super().__init__(done=False)
            events.append(self)

        def record(self, stream):
            pass

        def query(self):
            return self.done

        def synchronize(self):
            assert self.done, "the loop would wait here"

    class OnGpu:
        is_cpu, device = False, "cuda:0"

        def detach(self):
            return self

        reshape = lambda self, shape: self  # noqa: E731

        def to(self, device, non_blocking):
            assert (device, non_blocking) == ("cpu", True)
            return torch.tensor(2.5)

    monkeypatch.setattr(torch, "Event", Event)
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda device: None)
    scalars = Scalars(pytest.fail)
    for step in (1, 2):
        scalars.add(step, {"loss": OnGpu()})
    assert scalars.arrived() == []
    events[0].done = True
    assert scalars.arrived() == [(1, {"loss": 2.5})]
