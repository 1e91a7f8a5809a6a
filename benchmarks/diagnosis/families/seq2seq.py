"""Recurrent encoders and decoders that reverse a string, with or without Luong's attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import SYMBOLS

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "elman": nn.RNN}


class Seq2Seq(nn.Module):
    """The style names the cell. With `skip`, the decoder attends to the encoder's outputs."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        options = {"batch_first": True, "dropout": k.dropout if k.depth > 1 else 0.0}
        if k.style == "elman":
            options["nonlinearity"] = k.act
        self.source, self.target = nn.Embedding(SYMBOLS, k.width), nn.Embedding(SYMBOLS, k.width)
        self.encoder = CELLS[k.style](k.width, k.width, k.depth, **options)
        self.decoder = CELLS[k.style](k.width, k.width, k.depth, **options)
        self.query = nn.Linear(k.width, k.width, bias=False) if k.skip else None
        self.combine = nn.Linear(2 * k.width, k.width) if k.skip else None
        self.last = parts.chain(parts.neck(k, k.width), parts.norm(k, k.width), parts.dropout(k))
        self.head = nn.Linear(k.width, SYMBOLS)

    def forward(self, ids: Tensor) -> Tensor:
        source, prompt = ids.chunk(2, 1)
        memory, state = self.encoder(self.source(source))
        out, _ = self.decoder(self.target(prompt), state)
        if self.query is not None:
            context = F.softmax(self.query(out) @ memory.mT, -1) @ memory
            out = torch.tanh(self.combine(torch.cat([out, context], -1)))
        return self.head(self.last(out))


FAMILY = Family(
    "seq2seq",
    "reversal",
    Seq2Seq,
    Knobs(1, 32, "gru", "tanh"),
    common={
        "width": [32, 40],
        "style": ["lstm", "lstm", "gru"],
        "act": "tanh",
        "skip": [True, False],
    },
    usual=[
        {
            "depth": [1, 1, 2],
            "start": [*knobs.SOUND, "sd0.1"],
            "quirk": [*knobs.HEADS, "small_embedding"],
        },
        {"depth": [1, 2], "start": knobs.SOUND, "norm": ["none", "ln"], "dropout": [0.0, 0.1]},
        {
            "depth": [1, 2],
            "style": "elman",
            "act": ["tanh", "relu"],
            "start": ["default", "xavier", "orth"],
        },
    ],
    bold=[
        {"depth": [4, 6], "style": "lstm", "start": ["default", "xavier", *knobs.SMALL]},
        {"depth": [1, 2], "start": knobs.LARGE + knobs.HUGE},
        {
            "depth": [2, 3, 4],
            "style": "elman",
            "act": ["tanh", "relu"],
            "start": ["he", *knobs.LARGE],
        },
    ],
    more="ubuubumuububuub",
    mistakes=knobs.WEIGHT_MISTAKES,
)
