"""Learnt simulators that encode, process and decode a mesh, with a state on each node and edge."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import mesh

AXES = 2


def mlp(k: Knobs, inputs: int) -> nn.Sequential:
    return parts.chain(
        nn.Linear(inputs, k.width),
        parts.act(k),
        nn.Linear(k.width, k.width),
        parts.norm(k, k.width),
    )


class GraphBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        self.edge, self.node = mlp(k, 3 * k.width), mlp(k, 2 * k.width)

    def branch_ends(self) -> list[nn.Module]:
        return [self.edge[-1], self.node[-1]]

    def forward(
        self, nodes: Tensor, edges: Tensor, senders: Tensor, receivers: Tensor
    ) -> tuple[Tensor, Tensor]:
        messages = self.edge(torch.cat([edges, nodes[:, senders], nodes[:, receivers]], 2))
        received = torch.zeros_like(nodes).index_add(1, receivers, messages)
        updates = self.node(torch.cat([nodes, received], 2))
        return (nodes + updates, edges + messages) if self.skip else (updates, messages)


class MeshGraphNet(nn.Module):
    """`depth` counts the rounds of messages. In the shared style, one block makes them all."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        _, senders, receivers = mesh()
        self.register_buffer("senders", torch.tensor(senders))
        self.register_buffer("receivers", torch.tensor(receivers))
        self.rounds, blocks = k.depth, 1 if k.style == "shared" else k.depth
        self.node_encoder, self.edge_encoder = mlp(k, AXES), mlp(k, AXES + 1)
        self.blocks = nn.ModuleList(GraphBlock(k) for _ in range(blocks))
        self.decoder = parts.chain(
            parts.neck(k, k.width), nn.Linear(k.width, k.width), parts.act(k)
        )
        self.head = nn.Linear(k.width, AXES)

    def forward(self, x: Tensor) -> Tensor:
        position, velocity = x.chunk(2, 2)
        offset = position[:, self.senders] - position[:, self.receivers]
        nodes = self.node_encoder(velocity)
        edges = self.edge_encoder(torch.cat([offset, offset.norm(dim=2, keepdim=True)], 2))
        for index in range(self.rounds):
            block = self.blocks[index % len(self.blocks)]
            nodes, edges = block(nodes, edges, self.senders, self.receivers)
        return self.head(self.decoder(nodes))


FAMILY = Family(
    "meshgraphnet",
    "spring_forces",
    MeshGraphNet,
    Knobs(1, 24, "unshared", norm="ln", skip=True),
    common={
        "width": [16, 24, 32],
        "style": ["unshared", "shared"],
        "act": ["relu", "relu", "silu"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2, 3], "norm": "ln", "start": ["default", "default", "lecun"]},
        {
            "depth": [1, 2],
            "norm": ["ln", "none"],
            "start": knobs.SOUND,
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [3, 4], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.SMALL, "norm": ["none", "ln"], "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "ln"]},
    ],
    harsh=[
        {"depth": [5, 6], "width": 16, "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [2, 4], "start": ["he2", "he3", "sd1"]},
        {"depth": [3, 4], "act": "sigmoid", "skip": False, "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
