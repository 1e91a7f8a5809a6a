"""`critlab.lightning.Watch` in the real trainer."""

import functools
import pickle

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.utils.checkpoint import checkpoint

import critlab
from tests.trainers import lightning_runs
from tests.trainers.checks import (
    CountingCompiler,
    assert_same_bits,
    in_tensorboard,
    trace_of,
    traced,
)
from tests.trainers.lightning_runs import Classifier, loader

pytestmark = pytest.mark.filterwarnings("ignore", "error:critlab")
Watch = functools.partial(critlab.lightning.Watch, probes=2)


@pytest.fixture
def fit(tmp_path):
    return functools.partial(lightning_runs.fit, folder=tmp_path)


def test_one_line_finds_the_loss_rate_gradient_and_scores_and_writes_to_the_loggers(fit, tmp_path):
    watch = critlab.lightning.Watch()
    loggers = [TensorBoardLogger(tmp_path), CSVLogger(tmp_path, "csv")]
    options = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.01, "max_epochs": 2}
    trainer = fit(
        Classifier, watch, validates=True, logger=loggers, enable_progress_bar=True, **options
    )
    model, session = trainer.lightning_module, critlab.load(watch.path)
    assert_same_bits(model, fit(Classifier, validates=True, **options).lightning_module)
    assert (session.status, session.total_steps, session.steps_per_epoch) == ("finished", 6, 3)

    # An epoch's five batches make steps of two, two and one.
    steps = [step for epoch in (2 * torch.stack(model.losses)).split(5) for step in epoch.split(2)]
    assert traced(session, "loss") == trace_of(step.mean().item() for step in steps)
    assert traced(session, "lr") == trace_of(0.05 * 0.9**step for step in range(6))
    assert traced(session, "grad_norm") == trace_of(map(float, model.norms))  # before clipping
    first, last = session.snapshots[0], session.snapshots[-1]
    scores = [trainer.callback_metrics[name].item() for name in ("val/loss", "val/acc")]
    assert (first.step, last.step, [last.loss, last.accuracy]) == (0, 6, pytest.approx(scores))
    assert (session.config["model"], session.config["lr"]) == ("Classifier", 0.05)

    gains = in_tensorboard(tmp_path / "lightning_logs", "critlab/net_gain")
    assert len(gains) > 2 and gains[6] == pytest.approx(session.verdict.net_gain)
    assert "critlab/health" in next(tmp_path.rglob("metrics.csv")).read_text()
    assert pickle.loads(pickle.dumps(watch)).path is None


def test_the_start_is_measured_on_what_the_network_really_gets(fit):
    class Scaling(Classifier):
        def forward(self, x):
            return self.net(x)

        def logits(self, x):
            self.first = getattr(self, "first", x.flatten(1) * 7)
            return self(x.flatten(1) * 7)

    watch = Watch()
    inputs = fit(Scaling, watch, precision="64-true").lightning_module.first
    torch.manual_seed(0)
    expected = critlab.probe(Scaling().double(), inputs, probes=2)
    assert watch.session.layers == expected.layers
    assert watch.session.snapshots[0].chi == expected.chi


class InParts(Classifier):
    def __init__(self):
        super().__init__()
        self.net, self.more, self.head = self.net[:4], self.net[4], self.net[6]

    def forward(self, x):
        return self.net(x)

    def logits(self, x):
        return self.head(self.more(self(x.view(len(x), -1))).tanh())


class Checkpointed(Classifier):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant

    def forward(self, x):
        first, *rest, head = self.net
        run = functools.partial(functools.reduce, lambda h, layer: layer(h), rest)
        return head(checkpoint(run, first(x.flatten(1)), use_reentrant=self.reentrant))

    def logits(self, x):
        return self.forward(x)


class Manual(Classifier):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, index):
        optimizer = self.optimizers()
        with self.toggled_optimizer(optimizer):
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))
            optimizer.step()


def with_a_scaler():
    """It starts too high, so the first steps overflow and are skipped."""
    return {"plugins": MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 2.0**19))}


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (InParts, dict),
        (Manual, dict),
        (lambda: Checkpointed(reentrant=True), dict),
        (lambda: Checkpointed(reentrant=False), dict),
        (Classifier, lambda: {"precision": "bf16-mixed"}),
        (Classifier, lambda: {"precision": "bf16-true"}),
        (Classifier, with_a_scaler),
    ],
    ids=["in parts", "manual", "reentrant", "checkpointed", "autocast", "bf16", "scaler"],
)
def test_training_is_the_same_to_the_bit(fit, build, options):
    watch = Watch(every=2, on_fault="raise")
    watched = fit(build, watch, **options()).lightning_module
    plain = fit(build, **options()).lightning_module
    assert_same_bits(watched, plain)
    assert watched.losses == plain.losses and vars(watched).keys() == vars(plain).keys()
    session = watch.session
    assert [(each.step, len(each.chi)) for each in session.snapshots] == [
        (step, 2) for step in (0, 2, 4, 5)
    ]
    assert session.verdict.health == "healthy"
    assert all(0.5 < loss < 2 for loss in traced(session, "loss").values())
    norm = traced(session, "grad_norm")[5]
    assert norm == pytest.approx(watched.norms[-1].item(), rel=0.01)
    assert any(each.not_finite for each in session.traces["grad_norm"]) == (
        options is with_a_scaler
    )


class Compilable(Classifier):
    """PyTorch compiles neither `self.log` nor a bare `nn.Sequential` in place."""

    class Net(nn.Sequential):
        def forward(self, x):
            return super().forward(x)

    def __init__(self):
        super().__init__()
        self.net = self.Net(*self.net)

    def training_step(self, batch):
        return self.loss(batch)


@pytest.mark.parametrize("what", ["module", "method", "child", "child in place"])
def test_watching_compiles_nothing_more(fit, what):
    def compiled(*callbacks):
        backend = CountingCompiler()

        def build():
            model = Compilable()
            if what == "child":
                model.net = torch.compile(model.net, backend=backend)
            elif what == "method":
                model.loss = torch.compile(model.loss, backend=backend)
            elif what == "child in place":
                model.net.compile(backend=backend)
            return torch.compile(model, backend=backend) if what == "module" else model

        return fit(build, *callbacks).lightning_module, backend.graphs

    watch = Watch(every=2)
    (watched, graphs), (plain, plain_graphs) = compiled(watch), compiled()
    assert_same_bits(watched, plain)
    assert graphs == plain_graphs != []
    assert [len(each.chi) for each in watch.session.snapshots] == [2] * 4


def test_a_checkpoint_continues_the_session_from_its_own_step(fit, tmp_path):
    out, saving = tmp_path / "run.json", ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    failing = functools.partial(Classifier, breaks_at=9, error=OSError("disk"))
    with pytest.raises(OSError, match="disk"):
        fit(failing, Watch(out=out, every=2), saving, max_epochs=2, enable_checkpointing=True)
    before = critlab.load(out)
    assert (before.status, before.message) == ("failed", "OSError: disk")
    assert before.snapshots[-1].step == 8

    resumed = fit(Classifier, Watch(out=out), max_epochs=2, ckpt_path=tmp_path / "step=5.ckpt")
    after, losses = critlab.load(out), resumed.lightning_module.losses
    assert (after.status, [each.step for each in after.snapshots]) == ("finished", [0, 2, 4, 10])
    kept = list(traced(before, "loss").values())[:5]
    assert traced(after, "loss") == trace_of([*kept, *map(float, losses)])
    with pytest.raises(critlab.InputError, match="cannot continue it"):
        fit(InParts, Watch(out=out, resume=True))
    assert critlab.load(out) == after


def test_an_interrupt_stops_the_session(fit, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # Lightning would go on ignoring Ctrl+C
    watch = Watch()
    with pytest.raises(SystemExit):
        fit(lambda: Classifier(breaks_at=3, error=KeyboardInterrupt()), watch)
    assert critlab.load(watch.path).status == "stopped"


def test_a_fault_stops_or_raises_at_its_step(fit):
    broken, watch = functools.partial(Classifier, breaks_at=3), Watch(on_fault="stop")
    assert fit(broken, watch, max_epochs=3).global_step == 3
    assert critlab.load(watch.path).diverged_at == 3
    watch = Watch(on_fault="raise")
    with pytest.raises(critlab.TrainingFault, match="step 3"):
        fit(broken, watch)
    assert critlab.load(watch.path).status == "failed"


def test_secrets_are_not_stored(fit):
    secrets = {
        "hf_token": "abc1",
        "wandb": {"apiKey": "abc2", "project": "cats"},
        "db_password": 31337,
        "url": "https://me:abc3@example.org/data",
        "data": "/home/abc4/data",
        "x": "hf_abc5",
        "y": "abc6" * 8,
    }
    harmless = {"max_tokens": 5, "pad_token_id": 0, "base": "org/bert-base", "widths": [4, 8]}
    watch = Watch()
    fit(lambda: Classifier(**secrets, **harmless), watch, max_steps=1)
    text, config = watch.path.read_text(), watch.session.config
    assert not any(f"abc{number}" in text for number in range(1, 7))
    assert "db_password" not in config and config.keys() > {*harmless, "wandb.project"}


def test_a_model_that_cannot_be_measured_trains_on_unless_its_user_chose_it(fit):
    class OnlyALoss(Classifier):
        def forward(self, batch):
            return super().loss(batch)

        def loss(self, batch):
            return self(batch)

    with pytest.warns(RuntimeWarning, match="goes on unwatched"):
        assert fit(OnlyALoss, Watch()).global_step == 5
    with pytest.raises(critlab.InputError, match="nowhere"):
        fit(Classifier, Watch(layers="nowhere"))
    with pytest.raises(critlab.InputError, match="needs its `inputs`"):
        Watch(model=nn.Identity())

    model = OnlyALoss()
    watch = Watch(next(iter(loader()))["x"].flatten(1), model=model.net, config={"mine": 1})
    fit(lambda: model, watch)
    assert len(watch.session.layers) == 2
    assert "mine" in watch.session.config and "lr" not in watch.session.config
