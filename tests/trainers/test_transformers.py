"""`critlab.transformers.Watch` in the real trainer."""

import functools
from unittest import mock

import peft
import pytest
import torch
from accelerate.state import AcceleratorState
from transformers import T5Config, T5ForConditionalGeneration, Trainer, TrainerCallback

import critlab
from tests.trainers import transformers_runs
from tests.trainers.checks import (
    CountingCompiler,
    assert_same_bits,
    in_tensorboard,
    trace_of,
    traced,
)
from tests.trainers.transformers_runs import Breaking, llama, texts, trainer_for

pytestmark = pytest.mark.filterwarnings("ignore", "error:critlab")
Watch = functools.partial(critlab.transformers.Watch, probes=2)


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr("gc.collect", int)  # each Trainer would take half a second over it
    with mock.patch.dict("os.environ"):
        yield functools.partial(transformers_runs.train, folder=tmp_path)
    AcceleratorState._reset_state(reset_partial_state=True)


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def test_one_line_finds_the_loss_rate_gradient_and_scores_and_writes_to_the_logger(
    train, tmp_path, capsys
):
    watch = critlab.transformers.Watch()
    options = {"gradient_accumulation_steps": 4, "logging_steps": 1, "max_grad_norm": 0.01}
    options |= {"eval_strategy": "epoch", "hub_token": "abc1"}
    trainer = train(watch, report_to="tensorboard", disable_tqdm=False, **options)
    assert "critlab/" not in capsys.readouterr().out
    plain, session = train(**options), critlab.load(watch.path)
    assert_same_bits(trainer.model, plain.model)
    assert (session.status, session.total_steps, session.steps_per_epoch) == ("finished", 4, 2)

    for ours, theirs in (("loss", "loss"), ("lr", "learning_rate"), ("grad_norm", "grad_norm")):
        assert traced(session, ours) == trace_of(logged(plain, theirs))
    assert session.snapshots[-1].loss == pytest.approx(logged(plain, "eval_loss")[-1])
    assert len(trainer.state.log_history) == len(plain.state.log_history)
    assert logged(trainer, "critlab/health") == [0] * 4
    assert in_tensorboard(tmp_path, "train/loss") == trace_of(logged(plain, "loss"))
    gains = in_tensorboard(tmp_path, "train/critlab/net_gain")
    assert 0 in gains and gains[4] == pytest.approx(session.verdict.net_gain)

    config = session.config
    assert (config["learning_rate"], config["config.hidden_size"]) == (0.01, 16)
    assert "abc1" not in watch.path.read_text() and str(tmp_path) not in str(config)
    assert "training_step" not in vars(trainer)


def lora():
    return peft.get_peft_model(llama(), peft.LoraConfig(r=2, task_type="CAUSAL_LM"))


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    return T5ForConditionalGeneration(T5Config(vocab_size=20, decoder_start_token_id=0, **sizes))


class InFloat16(Trainer):
    """Accelerate would leave out autocast and the scaler on a CPU."""

    def create_accelerator_and_postprocess(self):
        super().create_accelerator_and_postprocess()
        self.accelerator.state._mixed_precision, self.accelerator.native_amp = "fp16", True
        self.accelerator.scaler = torch.amp.GradScaler("cpu", 2.0**18)


CASES = {
    "bf16": {"bf16": True},
    "scaler": {"kind": InFloat16},
    "lora, checkpointed": {"build": lora, "gradient_checkpointing": True},
    "encoder and decoder": {"build": t5},
}


@pytest.mark.parametrize("case", CASES)
def test_training_is_the_same_to_the_bit(train, case):
    watch, options = Watch(every=2, on_fault="raise"), CASES[case] | {"logging_steps": 1}
    watched, plain = train(watch, **options), train(**options)
    assert_same_bits(watched.model, plain.model)
    session = watch.session
    assert [each.step for each in session.snapshots if all(each.chi)] == [0, 2, 4]
    assert not session.alerts
    assert traced(session, "loss") == trace_of(logged(plain, "loss"))
    assert traced(session, "grad_norm")[4] == pytest.approx(logged(plain, "grad_norm")[-1], 1e-3)
    if case == "bf16":  # it is measured in float32
        AcceleratorState._reset_state()
        train(in_float32 := Watch(), max_steps=1)
        assert session.snapshots[0].chi == in_float32.session.snapshots[0].chi
    if "lora" in case:
        assert session.snapshots[-1].update[0] > 0 and session.config["peft.r"] == 2


def test_watching_compiles_nothing_more(train, monkeypatch):
    torch.compiler.list_backends()  # registers them. Accelerate takes none but these

    def compiled(*callbacks):
        backend = CountingCompiler()
        monkeypatch.setitem(torch._dynamo.backends.registry._COMPILER_FNS, "eager", backend)
        return train(*callbacks, torch_compile_backend="eager").model, backend.graphs

    watch = Watch(every=2)
    (watched, graphs), (plain, plain_graphs) = compiled(watch), compiled()
    assert_same_bits(watched, plain)
    assert graphs == plain_graphs != []
    assert [len(each.chi) for each in watch.session.snapshots] == [2] * 3


def test_a_checkpoint_continues_the_session_from_its_own_step(train, tmp_path):
    class Interrupting(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 5:
                raise KeyboardInterrupt

    out, options = tmp_path / "run.json", {"max_steps": 6, "logging_steps": 1}
    with pytest.raises(KeyboardInterrupt):
        train(Watch(out=out), Interrupting(), save_strategy="steps", save_steps=3, **options)
    assert critlab.load(out).status == "stopped"
    resumed = train(Watch(out=out), checkpoint=str(tmp_path / "checkpoint-3"), **options)
    session = critlab.load(out)
    assert (session.status, [each.step for each in session.snapshots]) == ("finished", [0, 6])
    assert traced(session, "loss") == trace_of(logged(resumed, "loss"))


def test_a_nan_that_the_trainer_hides_stops_or_raises_at_its_step(train, tmp_path):
    watch = Watch(on_fault="stop")
    assert train(watch, kind=Breaking).state.global_step == 3
    assert critlab.load(watch.path).diverged_at == 3
    trainer, watch = trainer_for(folder=tmp_path, kind=Breaking), Watch(on_fault="raise")
    trainer.add_callback(watch)
    with pytest.raises(critlab.TrainingFault, match="step 3"):
        trainer.train()
    assert critlab.load(watch.path).status == "failed"


def test_the_last_snapshot_is_of_the_last_weights_and_not_the_best(train):
    options = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    options |= {"load_best_model_at_end": True, "greater_is_better": True}
    inputs = torch.stack([each["input_ids"] for each in texts()[:4]])
    watch, expected = Watch(inputs), Watch(inputs)
    assert train(watch, **options).state.best_global_step == 2
    train(expected, eval_strategy="steps", eval_steps=2)
    assert watch.session.snapshots[-1].chi == expected.session.snapshots[-1].chi
