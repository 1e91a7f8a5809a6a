"""SGD whose weight decay is decoupled from the gradient, as AdamW's is."""

from typing import Any

import torch


class SGDW(torch.optim.SGD):
    """Each group has a `decoupled_decay`."""

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for group in self.param_groups:
                if decay := group["decoupled_decay"]:
                    torch._foreach_mul_(group["params"], 1 - group["lr"] * decay)
        return super().step(closure)
