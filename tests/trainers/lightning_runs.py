"""Small LightningModules, in the ways that people write them, and a seeded `fit`."""

import lightning
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader


def network():
    hidden = [nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(*hidden, nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))


class Classifier(lightning.LightningModule):
    """It has no `forward`, and flattens its pictures itself."""

    def __init__(self, lr=0.05, breaks_at=None, error=None, **more):
        super().__init__()
        self.save_hyperparameters(ignore="error")
        self.net, self.error = network(), error
        self.losses, self.norms = [], []

    def logits(self, x):
        return self.net(x.flatten(1))

    def loss(self, batch):
        return functional.cross_entropy(self.logits(batch["x"]), batch["y"])

    def training_step(self, batch, index):
        loss = self.loss(batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, index):
        right = self.logits(batch["x"]).argmax(1) == batch["y"]
        self.log_dict({"val/loss": self.loss(batch), "val/acc": right.float().mean()})

    def on_train_batch_start(self, batch, index):
        if self.global_step + 1 == self.hparams.breaks_at:
            if self.error:
                raise self.error
            batch["x"] *= torch.nan

    def on_before_backward(self, loss):
        self.losses.append(loss.detach())

    def on_before_optimizer_step(self, optimizer):
        gradients = [each.grad for each in self.parameters() if each.grad is not None]
        self.norms.append(nn.utils.get_total_norm(gradients))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.5)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def loader(shuffle=True):
    x = torch.randn(40, 3, 4, generator=torch.Generator().manual_seed(1))
    return DataLoader([{"x": each, "y": each[:, 0].argmax()} for each in x], 8, shuffle)


def fit(build, *callbacks, folder, ckpt_path=None, validates=False, **options):
    torch.manual_seed(0)
    model = build()
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    options = quiet | {"max_epochs": 1, "limit_val_batches": int(validates)} | options
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=list(callbacks),
        default_root_dir=folder,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(model, loader(), loader(shuffle=False), ckpt_path=ckpt_path)
    return trainer
