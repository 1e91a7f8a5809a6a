"""End-to-end memory networks: a question attends to a story's sentences, hop after hop."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

WORDS, SENTENCE, PLACES = 18, 3, 6


class Hop(nn.Module):
    """The state goes on through a linear map, through a gate, or through a small network."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.style, self.skip = k.style, k.skip
        self.map, self.act = nn.Linear(k.width, k.width), parts.act(k)
        self.norm = parts.norm(k, k.width)

    def forward(self, state: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        attention = (keys @ state[..., None]).softmax(1)
        read = (attention * values).sum(1)
        if self.style == "gated":
            gate = self.map(state).sigmoid()
            return self.norm(gate * read + (1 - gate) * state)
        if self.style == "linear":
            return self.norm(self.map(state) + read)
        out = self.act(self.map(state + read))
        return self.norm(state + out if self.skip else out)


class MemoryNetwork(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.question, self.keys, self.values = (nn.Embedding(WORDS, k.width) for _ in range(3))
        for table in (self.question, self.keys, self.values):
            nn.init.normal_(table.weight, std=0.1)
        # The paper's position encoding, which weighs each word by its place in the sentence.
        place = torch.arange(1, SENTENCE + 1)[:, None] / SENTENCE
        feature = torch.arange(1, k.width + 1) / k.width
        self.register_buffer("positions", 1 - place - feature * (1 - 2 * place))
        self.hops = nn.ModuleList(Hop(k) for _ in range(k.depth))
        self.neck, self.drop = parts.neck(k, k.width), parts.dropout(k)
        self.head = nn.Linear(k.width, PLACES)

    def forward(self, ids: Tensor) -> Tensor:
        story, question = ids[:, :-1], ids[:, -1]
        keys = (self.keys(story) * self.positions).sum(2)
        values = (self.values(story) * self.positions).sum(2)
        state = (self.question(question) * self.positions).sum(1)
        for hop in self.hops:
            state = hop(state, keys, values)
        return self.head(self.drop(self.neck(state)))


FAMILY = Family(
    "memnet",
    "stories",
    MemoryNetwork,
    Knobs(1, 32, "linear"),
    common={"width": [20, 32, 48], "style": ["linear", "gated", "dense"], "skip": True},
    usual=[
        {"depth": [1, 2, 3], "style": ["linear", "gated"], "start": ["default", "sd0.1"]},
        {
            "depth": [1, 2, 3],
            "start": knobs.SOUND,
            "norm": ["none", "ln"],
            "dropout": [0.0, 0.1],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [4, 6], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.SMALL},
        {"depth": [2, 3], "start": knobs.LARGE, "norm": ["none", "ln"]},
    ],
    harsh=[
        {
            "depth": [6, 8],
            "style": "dense",
            "skip": False,
            "act": ["relu", "sigmoid"],
            "start": ["default", "sd0.02"],
        },
        {"depth": [3, 6], "style": ["linear", "dense"], "start": knobs.HUGE},
        {"depth": [3, 4], "start": ["sd1", "sd3"], "norm": ["none", "ln"]},
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
