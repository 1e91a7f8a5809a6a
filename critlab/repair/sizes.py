"""The root mean square that a new start gives each layer's output."""

from collections import Counter

from critlab.repair.inspection import is_degenerate, size_of
from critlab.repair.isometry import SIGMOIDS, branch_size, is_unbounded, signal_size
from critlab.repair.roles import Part, Role, Roles

_HEAD, _QUERY = 0.5, 0.7
_CORRECTION = 0.1  # a head whose output is added to the input
_PHASE = 0.3  # the first layer of a SIREN, before its factor
_SELF_QUERY = 1.1  # with queries equal to keys, each token then attends most to itself
# A sigmoid's offset drowns the gradient of a signal that stays on its straight part.
_PAST_OFFSET = 2


class Sizes:
    def __init__(self, roles: Roles, isometric: bool) -> None:
        every, self._isometric = roles.by_layer.values(), isometric
        trunk = (part for role in every if role.on_trunk for part in role.parts)
        self._depths = Counter(part.activation for part in trunk if not part.is_normalised)
        self.branch = branch_size(max(1, sum(role.calls for role in every if role.ends_branch)))
        self.embedding = _embedding_size(roles)
        self.first = 1.0  # more where the inputs are in units of their own

    def of(self, role: Role, part: Part) -> float:
        """Before any number that the model multiplies it by."""
        if role.is_first and part.activation == "sin" and part.factor > 1:
            return _PHASE  # the factor is there to give it high frequencies
        is_damped = role.ends_branch and part.factor < 1  # on purpose
        return self._after_factor(role, part) / (1 if is_damped else part.factor)

    def query(self, role: Role) -> float:
        return _SELF_QUERY if role.on_trunk and self._isometric else _QUERY

    def _after_factor(self, role: Role, part: Part) -> float:
        if role.ends_branch:
            size = self.embedding * self.branch
            return min(size, _CORRECTION) if role.is_head else size * self.first
        if role.is_head:
            return _HEAD
        if part.attention is not None:
            return self.query(role)
        if role.is_first and (part.is_normalised or is_unbounded(part.activation)):
            return self.first
        if part.is_normalised or not role.on_trunk:
            return 1.0
        size = signal_size(part.activation, self._depths[part.activation])
        return size * _PAST_OFFSET if part.activation in SIGMOIDS else size


def _embedding_size(roles: Roles) -> float:
    """For all tables, and so for the stream that they start. The widest keeps its own if it can.

    They must be small if they are the head's weights too, or multiply each other: large factors
    make noise that takes longer to unlearn than the task does to learn.
    """
    every = roles.by_layer.values()
    tables = [role for role in every if role.layer.kind == "embedding"]
    if not tables:
        return 1.0
    heads = {e for role in every if role.is_head and role not in tables for e in role.layer.stored}
    stored = [role.layer.stored[0] for role in tables]
    widest = max(stored, key=lambda each: (each in heads, each.values.shape[-1], each.values.size))
    small: float = widest.values.shape[-1] ** -0.5
    if widest in heads or is_degenerate(widest.values):
        return small
    most = small if any(role.is_factor for role in tables) else 1.0
    return min(max(size_of(widest.values), small / 2), most)
