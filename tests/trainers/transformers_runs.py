"""A small language model, and a seeded Hugging Face `Trainer` for it."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=20, num_hidden_layers=1, attention_dropout=0.1, **sizes)
    return LlamaForCausalLM(config)


def texts():
    tokens = torch.randint(20, (24, 6), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": row, "attention_mask": row >= 0, "labels": row} for row in tokens]


class Breaking(Trainer):
    """One step's loss is NaN."""

    def compute_loss(self, *args, **kwargs):
        factor = torch.nan if self.state.global_step == 2 else 1
        return super().compute_loss(*args, **kwargs) * factor


def trainer_for(*callbacks, folder, build=llama, kind=Trainer, **options):
    torch.manual_seed(0)
    defaults = {"max_steps": 4, "learning_rate": 0.01, "save_strategy": "no", "disable_tqdm": True}
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=4, use_cpu=True, **defaults | options
    )
    data = {"train_dataset": texts(), "eval_dataset": texts()[:8]}
    return kind(build(), arguments, callbacks=list(callbacks), **data)


def train(*callbacks, checkpoint=None, **options):
    trainer = trainer_for(*callbacks, **options)
    trainer.train(checkpoint)
    return trainer
