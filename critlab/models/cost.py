"""What passes through a model cost, in rough seconds of one CPU core.

They come from sizes and not from a clock, so that the same model always gets the same probes.
"""

from dataclasses import dataclass

_PER_MULTIPLY_ADD, _PER_VALUE, _PER_OPERATION = 2.2e-11, 1e-9, 1e-5
_PER_WEIGHT_READ, _PER_WEIGHT_UPDATE = 8e-10, 4e-9


@dataclass(frozen=True)
class Cost:
    """Of a forward pass."""

    multiply_adds: int  # for one sample
    activations: int  # values that it makes for one sample
    operations: int
    parameters: int

    def of_pass(self, samples: int) -> float:
        """A jvp or a vjp costs about the same."""
        each = self.multiply_adds * _PER_MULTIPLY_ADD + self.activations * _PER_VALUE
        return (
            samples * each + self.operations * _PER_OPERATION + self.parameters * _PER_WEIGHT_READ
        )

    def of_training_step(self, samples: int) -> float:
        return 3 * self.of_pass(samples) + self.parameters * _PER_WEIGHT_UPDATE
