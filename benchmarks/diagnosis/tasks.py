"""What the networks are asked to learn. Fashion-MNIST is read from disk; the rest is seeded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

FASHION = Path(__file__).parents[2] / "critlab" / "data" / "shipped" / "fashion-14x14.npz"
TRAIN, TEST = 20_000, 1_000
LETTERS, SYMBOLS = 32, 9


@dataclass(frozen=True)
class Task:
    """Integer targets are classes, on the output's last axis. Others are fitted by squares."""

    x_train: Tensor
    y_train: Tensor
    x_test: Tensor
    y_test: Tensor
    batch: int = 64
    # The inputs are standardised. These give them back their own units.
    mean: Tensor | float = 0.0
    deviation: Tensor | float = 1.0

    @property
    def classifies(self) -> bool:
        return not self.y_train.is_floating_point()

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        if self.classifies:
            return F.cross_entropy(output.flatten(0, -2), target.flatten())
        return F.mse_loss(output, target)

    def score(self, output: Tensor) -> float:
        """Accuracy, or the share of variance explained, of the outputs for `x_test`."""
        if self.classifies:
            return (output.argmax(-1) == self.y_test).float().mean().item()
        spread = (self.y_test - self.y_train.mean(0)).square().mean()
        return 1 - (F.mse_loss(output, self.y_test) / spread).item()

    def constant_score(self) -> float:
        """The score of the best answer that ignores the input."""
        if self.classifies:
            return (self.y_test == self.y_train.mode(0).values).float().mean().item()
        return 0.0

    def rescale(self, x: Tensor, scale: str) -> Tensor:
        """`std` leaves x alone, `raw` is its own units, `unit` is raw / 255, `xN` is N times x."""
        if scale == "std":
            return x
        if scale.startswith("x"):
            return x * float(scale[1:])
        return (x * self.deviation + self.mean) / {"raw": 1, "unit": 255}[scale]


def split(x: np.ndarray | Tensor, y: np.ndarray | Tensor, **options) -> Task:
    x, y = (torch.as_tensor(a) for a in (x, y))
    x, y = (a.float() if a.is_floating_point() else a.long() for a in (x, y))
    return Task(x[:-TEST], y[:-TEST], x[-TEST:], y[-TEST:], **options)


def standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / x.std()


@cache
def fashion(side: int) -> tuple[Tensor, Tensor, dict[str, float]]:
    """Standardised images (count, 1, side, side), their classes, and the pixels' own units."""
    with np.load(FASHION) as arrays:
        sums = arrays["high"] * np.float32(256) + arrays["low"]
        labels = torch.from_numpy(arrays["labels"]).long()
    pixels = F.adaptive_avg_pool2d(torch.from_numpy(sums / 4).permute(0, 3, 1, 2), side)
    mean, deviation = 73.0, 80.0
    return (pixels.contiguous() - mean) / deviation, labels, {"mean": mean, "deviation": deviation}


def images(side: int) -> Task:
    x, y, units = fashion(side)
    return split(x, y, **units)


def image_rows() -> Task:
    """Each image as 7 steps of two rows."""
    x, y, units = fashion(14)
    return split(x.reshape(-1, 7, 28), y, **units)


def reconstruction() -> Task:
    x, _, units = fashion(7)
    return split(x.flatten(1), x.flatten(1), **units)


def column_units(rng: np.random.RandomState, columns: int) -> dict[str, Tensor]:
    """Columns as a spreadsheet has them, from fractions to tens of thousands."""
    deviation = torch.tensor(10 ** rng.uniform(-1, 4, columns)).float()
    return {"mean": 3 * deviation, "deviation": deviation}


def table_regression() -> Task:
    rng = np.random.RandomState(1)
    x = rng.randn(TRAIN + TEST, 12)
    z = (x @ np.linalg.qr(rng.randn(12, 12))[0]).T
    y = 0.7 * z[0] + np.abs(z[1]) + np.sin(1.5 * z[2]) + 0.6 * z[3] * z[4]
    y += 0.4 * rng.randn(len(y))
    return split(x, standard(y)[:, None], **column_units(rng, 12))


def table_classes() -> Task:
    """Eight classes of four overlapping clusters each, in 20 columns."""
    rng = np.random.RandomState(2)
    cluster = rng.randint(32, size=TRAIN + TEST)
    x = rng.randn(32, 20)[cluster] + 1.1 * rng.randn(len(cluster), 20)
    return split(standard(x), cluster % 8, **column_units(rng, 20))


def signals() -> Task:
    """Eight noisy waveforms of 12 steps. The last 4 steps are noise, so memory is needed."""
    rng = np.random.RandomState(3)
    y = rng.randint(8, size=TRAIN + TEST)
    time = np.arange(12)[:, None]
    waves = np.sin(rng.uniform(0.2, 0.9, (8, 1, 6)) * time + rng.uniform(0, 6.3, (8, 1, 6)))
    x = (waves * (time < 8))[y] + 0.6 * rng.randn(len(y), 12, 6)
    return split(standard(x), y, mean=512.0, deviation=200.0)


def field() -> Task:
    """Three smooth colour channels as a function of a point in [-1, 1]²."""
    rng = np.random.RandomState(4)
    x = rng.uniform(-1, 1, (TRAIN + TEST, 2))
    y = np.sin(x @ (2.2 * rng.randn(2, 10)) + rng.uniform(0, 6.3, 10)) @ rng.randn(10, 3)
    return split(x, 0.5 * standard(y), mean=127.5, deviation=127.5)


def prose(seed: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of letters from a language of ten words, and the word that each letter is part of."""
    rng = np.random.RandomState(seed)
    words = rng.randint(LETTERS, size=(10, 4))
    said = rng.randint(10, size=(TRAIN + TEST) * length)
    text = words[said].ravel()
    rows = rng.randint(len(text) - length, size=TRAIN + TEST)[:, None] + np.arange(length)
    return text[rows], said.repeat(4)[rows]


def next_token(seed: int, length: int, batch: int) -> Task:
    text, _ = prose(seed, length + 1)
    return split(text[:, :-1], text[:, 1:], batch=batch)


def denoising(level: float = 0.4) -> Task:
    x, _, units = fashion(8)
    noise = torch.from_numpy(np.random.RandomState(8).randn(*x.shape))
    return split(x + level * noise, x, batch=8, **units)


def adjacency() -> Tensor:
    """Four cliques of four nodes, joined in a ring. Each node is its own neighbour too."""
    links = torch.block_diag(*[torch.ones(4, 4)] * 4)
    for node in range(0, 16, 4):
        links[node, node - 1] = links[node - 1, node] = 1
    return links


def node_classes() -> Task:
    """The nodes of a clique share a class, of which each alone gives noisy evidence."""
    rng = np.random.RandomState(9)
    y = rng.randint(6, size=(TRAIN + TEST, 4)).repeat(4, 1)
    x = rng.randn(6, 8)[y] + 1.5 * rng.randn(*y.shape, 8)
    return split(standard(x), y, batch=8, **column_units(rng, 8))


def image_reconstruction() -> Task:
    x, _, units = fashion(8)
    return split(x, x, batch=16, **units)


def reversal() -> Task:
    """Four symbols to give back in reverse. An input is the source, then what the decoder reads."""
    source = np.random.RandomState(10).randint(1, SYMBOLS, size=(TRAIN + TEST, 4))
    target = source[:, ::-1].copy()
    prompt = np.pad(target[:, :-1], ((0, 0), (1, 0)))  # symbol 0 starts the answer
    return split(np.hstack([source, prompt]), target, batch=16)


def point_sets() -> Task:
    """The centre and the two spreads of a cloud of eight points in the plane."""
    rng = np.random.RandomState(11)
    centre, spread = rng.randn(TRAIN + TEST, 1, 2), rng.uniform(0.2, 2, (TRAIN + TEST, 1, 2))
    x = centre + spread * rng.randn(TRAIN + TEST, 8, 2)
    y = np.hstack([standard(x.mean(1)), standard(x.std(1))])
    return split(standard(x), y, batch=16, mean=320.0, deviation=100.0)


def topics() -> Task:
    """Six tokens on one of four topics. Each topic has its own words, among common ones."""
    rng = np.random.RandomState(12)
    y = rng.randint(4, size=TRAIN + TEST)
    own = 4 * y[:, None] + rng.randint(4, size=(len(y), 6))
    common = rng.randint(LETTERS, size=own.shape)
    return split(np.where(rng.rand(*own.shape) < 0.45, own, common), y, batch=16)


def series() -> Task:
    """Six steps of three sensors, driven by four hidden numbers, to be given back."""
    rng = np.random.RandomState(13)
    time = np.arange(6)[:, None]
    waves = np.sin(rng.uniform(0.1, 0.6, (4, 1, 3)) * time + rng.uniform(0, 6.3, (4, 1, 3)))
    x = np.tensordot(rng.randn(TRAIN + TEST, 4), waves, 1)
    x = standard(x + 0.1 * rng.randn(*x.shape))
    return split(x, x, batch=16, mean=512.0, deviation=200.0)


def pixel_levels() -> Task:
    """Each pixel of an image as one of three shades, to be told from the pixels before it."""
    x, _, units = fashion(6)
    return split(x, torch.bucketize(x[:, 0], torch.tensor([-0.5, 0.5])), batch=8, **units)


def reaction_diffusion() -> Task:
    """From a smooth state on a ring of 16 points to that state after it has reacted and spread."""
    rng = np.random.RandomState(14)
    angles = np.arange(4)[:, None] * np.arange(16) * np.pi / 8
    u = x = standard(rng.randn(TRAIN + TEST, 8) @ np.vstack([np.sin(angles), np.cos(angles)]))
    for _ in range(30):
        left, right = np.roll(u, 1, 1), np.roll(u, -1, 1)
        u = u + 0.05 * (u - u**3 + left + right - 2 * u - (u - left))
    return split(x[:, None], standard(u)[:, None], batch=8, mean=300.0, deviation=50.0)


def added_noise() -> Task:
    """A noised point of four clusters, then its time in [0, 1]. The target is the noise."""
    rng = np.random.RandomState(15)
    clean = rng.randn(4, 6)[rng.randint(4, size=TRAIN + TEST)] + 0.1 * rng.randn(TRAIN + TEST, 6)
    time, noise = rng.uniform(0.1, 0.7, (len(clean), 1)), rng.randn(*clean.shape)
    noised = np.cos(time * np.pi / 2) * standard(clean) + np.sin(time * np.pi / 2) * noise
    return split(np.hstack([noised, time]), noise)


def pairs() -> Task:
    """Two rows of 10 columns, and whether they come from the same one of six clusters."""
    rng = np.random.RandomState(16)
    first, same = rng.randint(6, size=TRAIN + TEST), rng.randint(2, size=TRAIN + TEST)
    second = np.where(same, first, (first + rng.randint(1, 6, size=len(first))) % 6)
    x = rng.randn(6, 10)[np.stack([first, second], 1)] + 0.5 * rng.randn(len(first), 2, 10)
    return split(standard(x), same, batch=32, **column_units(rng, 10))


def next_frame() -> Task:
    """Three noisy frames of an image that slides to the right, and the clean fourth."""
    image, _, units = fashion(5)
    frames = torch.stack([image.roll(step, 3) for step in range(4)], 1)
    noise = torch.from_numpy(np.random.RandomState(17).randn(*frames[:, :3].shape))
    return split(frames[:, :3] + 0.3 * noise, frames[:, 3], batch=4, **units)


def ratings() -> Task:
    """Four fields of 12 values each. A rating has a term for each value and for three pairs."""
    rng = np.random.RandomState(19)
    x = rng.randint(12, size=(TRAIN + TEST, 4)) + 12 * np.arange(4)
    taste = rng.randn(48, 2)[x]
    y = 0.5 * rng.randn(48)[x].sum(1) + (taste[:, :1] * taste[:, 1:]).sum((1, 2))
    return split(x, standard(y + 0.5 * rng.randn(len(y)))[:, None])


def speakers() -> Task:
    """Eight bands over 12 frames. Each of six speakers has three sounds, held for two frames."""
    rng = np.random.RandomState(20)
    y = rng.randint(6, size=TRAIN + TEST)
    said = rng.randint(3, size=(len(y), 6)).repeat(2, 1)
    x = rng.randn(6, 3, 8)[y[:, None], said] + 1.4 * rng.randn(len(y), 12, 8)
    return split(standard(x).transpose(0, 2, 1).copy(), y, batch=16, mean=-40.0, deviation=20.0)


def rectangles(rng: np.random.RandomState, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The mask of one rectangle for each image, and that rectangle's centre and size."""
    size = rng.randint(3, 2 * side // 3 + 1, size=(TRAIN + TEST, 2))
    corner = rng.randint(side - size + 1)
    offset = np.arange(side) - corner[..., None]
    inside = (offset >= 0) & (offset < size[..., None])
    box = np.hstack([standard(corner + size / 2), standard(size)])
    return inside[:, 0, :, None] & inside[:, 1, None], box


def boxes() -> Task:
    """The centre and size of a bright rectangle in a noisy image."""
    rng = np.random.RandomState(21)
    mask, box = rectangles(rng, 12)
    x = standard(mask + 0.3 * rng.randn(*mask.shape))
    return split(x[:, None], box, batch=16, mean=90.0, deviation=50.0)


def segments() -> Task:
    """Each pixel of a noisy colour image as background or as one of two rectangles."""
    rng = np.random.RandomState(22)
    (behind, _), (front, _) = rectangles(rng, 8), rectangles(rng, 8)
    y = np.where(front, 2, behind)
    x = standard(np.eye(3)[y] + 0.5 * rng.randn(*y.shape, 3))
    return split(x.transpose(0, 3, 1, 2).copy(), y, batch=4, mean=110.0, deviation=60.0)


def forecast() -> Task:
    """The next 4 steps of two series from their last 16. Each has a level and two seasons."""
    rng = np.random.RandomState(23)
    angles = 2 * np.pi * np.arange(20)[:, None] / np.array([5, 12])
    waves = np.hstack([np.sin(angles), np.cos(angles), np.full((20, 1), 0.5)])
    x = waves @ rng.randn(TRAIN + TEST, 5, 2)
    x = standard(x + 0.2 * rng.randn(*x.shape))
    return split(x[:, :16], x[:, 16:], batch=16, mean=500.0, deviation=150.0)


def glyph_strings() -> Task:
    """A noisy line of four glyphs, each 4 by 4 pixels, to be read from left to right."""
    rng = np.random.RandomState(24)
    y = rng.randint(10, size=(TRAIN + TEST, 4))
    line = rng.randint(2, size=(10, 4, 4))[y].transpose(0, 2, 1, 3).reshape(-1, 1, 4, 16)
    x = standard(line + 0.3 * rng.randn(*line.shape))
    return split(x, y, batch=16, mean=128.0, deviation=70.0)


def molecules() -> Task:
    """The energy of five atoms. Each row is an atom's position, then its element as one of 3."""
    rng = np.random.RandomState(25)
    position, element = rng.randn(TRAIN + TEST, 5, 3), rng.randint(3, size=(TRAIN + TEST, 5))
    distance = np.linalg.norm(position[:, :, None] - position[:, None], axis=3)
    charge = np.array([0.5, 1.0, 1.5])[element]
    pair = charge[:, :, None] * charge[:, None] * np.exp(-distance / 1.5)
    y = np.triu(pair, 1).sum((1, 2)) - 0.5 * charge.sum(1)
    x = np.concatenate([position, np.eye(3)[element]], 2)
    picometres = torch.tensor([100.0] * 3 + [1.0] * 3)
    return split(x, standard(y)[:, None], batch=16, deviation=picometres)


def upscaling() -> Task:
    """An image of 12 by 12 pixels from the same image at half the resolution."""
    x, _, units = fashion(12)
    return split(F.avg_pool2d(x, 2), x, batch=8, **units)


def corner_heatmaps() -> Task:
    """For two opposite corners of a bright rectangle, a map with a bump of height 1 there."""
    rng = np.random.RandomState(26)
    mask, _ = rectangles(rng, 8)
    spans = np.stack([mask.any(2), mask.any(1)], 1)
    corners = np.stack([spans.argmax(2), 7 - spans[..., ::-1].argmax(2)], 1)
    bumps = np.exp(-0.5 * (np.arange(8) - corners[..., None]) ** 2)
    x = standard(mask + 0.3 * rng.randn(*mask.shape))
    y = bumps[:, :, 0, :, None] * bumps[:, :, 1, None]
    return split(x[:, None], y, batch=8, mean=90.0, deviation=50.0)


def moving_spots() -> Task:
    """Four noisy frames of a spot, and which of four ways it moves. No single frame tells."""
    rng = np.random.RandomState(27)
    y = rng.randint(4, size=TRAIN + TEST)
    velocity = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[y]
    centre = rng.uniform(0, 6, (len(y), 1, 2)) + np.arange(4)[:, None] * velocity[:, None]
    bumps = np.exp(-0.5 * ((np.arange(6) - centre[..., None] + 3) % 6 - 3) ** 2)
    clips = bumps[:, :, 0, :, None] * bumps[:, :, 1, None]
    x = standard(clips + 0.15 * rng.randn(*clips.shape))
    return split(x[:, None], y, batch=8, mean=90.0, deviation=50.0)


def key_phrases() -> Task:
    """Six to 12 words, padded with 0. One of eight phrases of two words gives the class."""
    rng = np.random.RandomState(28)
    # Each phrase's reverse belongs to another class, so a bag of words is not enough.
    phrases = np.array([[1, 2], [2, 1], [3, 4], [4, 3], [5, 6], [6, 5], [7, 8], [8, 7]])
    said, length = rng.randint(8, size=TRAIN + TEST), rng.randint(6, 13, size=TRAIN + TEST)
    x = rng.randint(1, LETTERS, size=(len(said), 12))
    np.put_along_axis(x, rng.randint(length - 1)[:, None] + np.arange(2), phrases[said], 1)
    return split(x * (np.arange(12) < length[:, None]), said % 4, batch=16)


def mixed_tones() -> Task:
    """A low tone and a high one, from 48 samples of their noisy sum. Raw units are 16-bit sound."""
    rng = np.random.RandomState(29)
    shape = (TRAIN + TEST, 2, 1)
    pitch = rng.uniform([[0.2], [0.9]], [[0.7], [1.8]], shape)
    tones = rng.uniform(0.4, 1.5, shape) * np.sin(pitch * np.arange(48) + rng.uniform(0, 7, shape))
    x = tones.sum(1, keepdims=True) + 0.1 * rng.randn(len(tones), 1, 48)
    return split(x / x.std(), tones / x.std(), batch=8, deviation=4000.0)


def mixed_table() -> Task:
    """Four numbers, then the codes of three categories of six values each. There are 3 classes."""
    rng = np.random.RandomState(30)
    numbers, codes = rng.randn(TRAIN + TEST, 4), rng.randint(6, size=(TRAIN + TEST, 3))
    effects = rng.randn(3, 6, 3)[np.arange(3), codes].sum(1)
    slopes = rng.randn(4, 3) + 0.7 * rng.randn(6, 4, 3)[codes[:, 0]]
    y = (effects + (numbers[..., None] * slopes).sum(1) + 0.4 * rng.randn(len(codes), 3)).argmax(1)
    units = column_units(rng, 4)
    # The codes stay as they are in any units.
    mean, deviation = F.pad(units["mean"], (0, 3)), F.pad(units["deviation"], (0, 3), value=1.0)
    return split(np.hstack([numbers, codes]), y, batch=32, mean=mean, deviation=deviation)


def mesh() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid of 2 by 3 nodes: their places at rest, and each edge's sender and receiver."""
    rest = np.indices((2, 3)).reshape(2, -1).T - np.array([0.5, 1.0])
    senders, receivers = np.nonzero(np.abs(rest[:, None] - rest).sum(2) == 1)
    return rest, senders, receivers


def spring_forces() -> Task:
    """Each node's acceleration, from the positions and velocities of a mesh of damped springs."""
    rng = np.random.RandomState(31)
    rest, senders, receivers = mesh()
    position, velocity = rest + 0.3 * rng.randn(TRAIN + TEST, 6, 2), rng.randn(TRAIN + TEST, 6, 2)
    offset = position[:, senders] - position[:, receivers]
    pull = offset * (1 - 1 / np.linalg.norm(offset, axis=2, keepdims=True))
    y = np.eye(6)[receivers].T @ pull - 0.15 * velocity
    return split(np.concatenate([position, velocity], 2), standard(y), batch=8, deviation=100.0)


def antiderivatives() -> Task:
    """A smooth function at 16 sensors, then 8 points of [-1, 1]. The target is its integral."""
    rng = np.random.RandomState(32)
    pace, phase = rng.uniform(0.5, 4, (TRAIN + TEST, 1, 3)), rng.uniform(0, 7, (TRAIN + TEST, 1, 3))
    height, points = rng.randn(*pace.shape), rng.uniform(-1, 1, (TRAIN + TEST, 8))
    sensed = (height * np.cos(pace * np.linspace(-1, 1, 16)[:, None] + phase)).sum(2)
    y = (height / pace * (np.sin(pace * points[..., None] + phase) - np.sin(phase - pace))).sum(2)
    mean, deviation = torch.tensor([300.0] * 16 + [0.0] * 8), torch.tensor([50.0] * 16 + [1.0] * 8)
    x = np.hstack([standard(sensed), points])
    return split(x, standard(y), batch=32, mean=mean, deviation=deviation)


def pendulum() -> Task:
    """From a damped pendulum's angle and speed to both at three later times. Raw is in degrees."""
    rng = np.random.RandomState(33)
    x = rng.uniform([-2.8, -1.2], [2.8, 1.2], (TRAIN + TEST, 2))
    (angle, speed), states = x.T, []
    for _ in range(3):
        for _ in range(60):
            speed = speed - 0.02 * (np.sin(angle) + 0.3 * speed)
            angle = angle + 0.02 * speed
        states.append(np.stack([angle, speed], 1))
    y = standard(np.stack(states, 1))
    return split(x / x.std(), y, batch=32, deviation=float(np.degrees(x.std())))


def brain_rhythms() -> Task:
    """Six electrodes over 32 samples, and which of four sources swings hardest. Raw is in µV."""
    rng = np.random.RandomState(34)
    y = rng.randint(4, size=TRAIN + TEST)
    shape = (len(y), 4, 1)
    height = rng.uniform(0.3, 1, shape) + 0.9 * np.eye(4)[y][..., None]
    pace = np.array([[0.6], [0.6], [1.4], [1.4]]) * rng.uniform(0.85, 1.15, shape)
    sources = height * np.sin(pace * np.arange(32) + rng.uniform(0, 7, shape))
    x = rng.randn(6, 4) @ sources + rng.randn(len(y), 6, 32)
    return split(standard(x)[:, None], y, batch=16, deviation=30.0)


def vowels() -> Task:
    """128 samples of one of six vowels, each with two formants. Raw units are 16-bit sound."""
    rng = np.random.RandomState(35)
    y = rng.randint(6, size=TRAIN + TEST)
    shape = (len(y), 2, 1)
    formants = np.array([[low, high] for low in (0.3, 0.7) for high in (1.2, 1.7, 2.3)])
    pitch = formants[y][..., None] * rng.uniform(0.9, 1.1, shape)
    tones = rng.uniform(0.5, 1.5, shape) * np.sin(pitch * np.arange(128) + rng.uniform(0, 7, shape))
    x = tones.sum(1, keepdims=True) + 0.8 * rng.randn(len(y), 1, 128)
    return split(x / x.std(), y, batch=16, deviation=4000.0)


def entailment() -> Task:
    """A premise of four words, then a claim of two, which it supports, denies or leaves open."""
    rng = np.random.RandomState(36)
    y = rng.randint(3, size=TRAIN + TEST)
    # Words 2n and 2n + 1 are opposites. Those from 8 up say nothing.
    facts = 2 * rng.rand(len(y), 4).argsort(1) + rng.randint(2, size=(len(y), 4))
    claimed = np.choose(y, [facts[:, 0], facts[:, 0] ^ 1, facts[:, 2]])
    filler = rng.randint(8, 16, size=(len(y), 3))
    premise = np.hstack([facts[:, :2], filler[:, :2]])
    premise = np.take_along_axis(premise, rng.rand(len(y), 4).argsort(1), 1)
    return split(np.column_stack([premise, filler[:, 2], claimed]), y, batch=32)


def coloured_graphs() -> Task:
    """The energy of a graph of six nodes. Each edge adds a term that its two colours set.

    Each row is a node's colour as one of 3, then its row of the adjacency matrix.
    """
    rng = np.random.RandomState(37)
    colour = np.eye(3)[rng.randint(3, size=(TRAIN + TEST, 6))]
    links = np.triu(rng.rand(len(colour), 6, 6) < 0.4, 1)
    bonds = np.array([[1.5, 0.2, -0.2], [0.2, 0.4, -0.9], [-0.2, -0.9, -0.8]])
    y = (links * (colour @ bonds @ colour.transpose(0, 2, 1))).sum((1, 2))
    x = np.concatenate([colour, links | links.transpose(0, 2, 1)], 2)
    return split(x, standard(y)[:, None], batch=16)


def action_values() -> Task:
    """Planes for an agent, its goal and a pit on a grid of 5 by 5, and the worth of four moves."""
    rng = np.random.RandomState(38)
    cells = rng.rand(TRAIN + TEST, 25).argsort(1)[:, :3]
    agent, goal, pit = np.stack(np.divmod(cells, 5), 2).transpose(1, 0, 2)[:, :, None]
    reached = (agent + np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])).clip(0, 4)
    y = 0.85 ** np.abs(reached - goal).sum(2) - 0.3 * (reached == pit).all(2)
    x = np.eye(25)[cells].reshape(-1, 3, 5, 5)
    return split(standard(x), standard(y), batch=32, mean=10.2, deviation=50.0)


def coupled_pendulums() -> Task:
    """From the angles and momenta of two pendulums joined by a spring to their rates of change."""
    x = np.random.RandomState(39).uniform(-1, 1, (TRAIN + TEST, 4)) * np.sqrt(3)
    angle, momentum = x[:, :2], x[:, 2:]
    force = -2 * np.sin(1.8 * angle) - 0.7 * np.sin(angle - angle[:, ::-1])
    y = np.hstack([momentum, force])
    return split(x, y / y.std(), deviation=float(np.degrees(1)))


def power_loads() -> Task:
    """The next load of three meters from their last 12. Each rises in heat and in cold alike."""
    rng = np.random.RandomState(40)
    time = np.arange(13)[:, None]
    level, trend, phase = rng.randn(3, TRAIN + TEST, 1, 1)
    weather = level + 0.1 * trend * (time - 6) + np.sin(np.pi * time / 2 + 7 * phase)
    loads = np.abs(weather - np.array([-0.7, 0.0, 0.7]))
    x = standard(loads + 0.1 * rng.randn(*loads.shape))
    return split(x[:, :12], x[:, 12], batch=32, mean=900.0, deviation=300.0)


def shifted_images() -> Task:
    """An image of 7 by 7 pixels, somewhere on a black canvas of 10 by 10."""
    x, y, units = fashion(7)
    corner = torch.from_numpy(np.random.RandomState(41).randint(4, size=len(x) * 2)).view(-1, 2)
    canvas = F.pad(x, (0, 3, 0, 3), value=-units["mean"] / units["deviation"])
    for shift in corner.unique(dim=0):
        chosen = (corner == shift).all(1)
        canvas[chosen] = canvas[chosen].roll(shift.tolist(), (2, 3))
    return split(canvas, y, batch=16, **units)


def stories() -> Task:
    """Four sentences of a person, a verb and a place, then a question: where is one of them?"""
    rng = np.random.RandomState(42)
    people = 1 + rng.rand(TRAIN + TEST, 6).argsort(1)[:, :4]
    verbs, places = rng.randint(3, size=people.shape), rng.randint(6, size=people.shape)
    rows, asked = np.arange(len(people)), rng.randint(4, size=len(people))
    question = np.column_stack([np.full((len(rows), 2), [16, 17]), people[rows, asked]])
    facts = np.stack([people, 7 + verbs, 10 + places], 2)
    return split(np.hstack([facts, question[:, None]]), places[rows, asked], batch=32)


def harmonics() -> Task:
    """32 samples of sound from the log loudness of its three harmonics in four frames."""
    rng = np.random.RandomState(43)
    level = 0.5 * rng.randn(TRAIN + TEST, 3, 1) + 0.3 * rng.randn(TRAIN + TEST, 3, 4)
    loudness = F.interpolate(torch.from_numpy(np.exp(level)), 32, mode="linear").numpy()
    waves = np.sin(np.arange(1, 4)[:, None] * np.arange(32) * np.pi / 4 + rng.rand(3, 1) * 7)
    y = np.tanh(0.2 * (loudness * waves).sum(1, keepdims=True))
    return split(standard(level), y, batch=8, mean=-40.0, deviation=20.0)


def point_shapes() -> Task:
    """Twelve noisy points on a sphere, a ring, a rod or two blobs, turned about the z axis."""
    rng = np.random.RandomState(44)
    y = rng.randint(4, size=TRAIN + TEST)
    x = rng.randn(len(y), 12, 3) * np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0], [1, 0, 0]])[y, None]
    x = np.where(y[:, None, None] == 2, x, x / np.linalg.norm(x, axis=2, keepdims=True))
    turned = (x[..., 0] + 1j * x[..., 1]) * np.exp(2j * np.pi * rng.rand(len(y), 1))
    x = np.stack([turned.real, turned.imag, x[..., 2]], 2) + 0.15 * rng.randn(*x.shape)
    return split(standard(x), y, batch=8, mean=500.0, deviation=200.0)


def reaching() -> Task:
    """An expert's torques for an arm of two links, from its angles, its speeds and a goal."""
    rng = np.random.RandomState(45)
    angle = rng.uniform(-2, 2, (TRAIN + TEST, 2))
    speed, goal = rng.randn(*angle.shape), rng.uniform(-1.5, 1.5, angle.shape)
    links = np.exp(1j * angle.cumsum(1))
    reach = links[:, ::-1].cumsum(1)[:, ::-1]  # from each joint to the hand
    miss = goal[:, :1] + 1j * goal[:, 1:] - reach[:, :1]
    y = np.tanh(0.5 * (reach.conj() * miss).imag - 0.3 * speed)
    x = np.hstack([np.cos(angle), np.sin(angle), speed, goal])
    return split((x - x.mean(0)) / x.std(0), y, **column_units(rng, 8))


def sampled_curves() -> Task:
    """Eight points (place, value) of a smooth curve, then four places whose values are wanted."""
    rng = np.random.RandomState(46)
    place, weight = rng.uniform(-1.7, 1.7, (TRAIN + TEST, 12)), rng.randn(3, TRAIN + TEST, 1)
    # Spread out, the known points leave no gap that would have to be guessed.
    place[:, :8] = np.linspace(-1.5, 1.5, 8) + place[:, :8] / 8
    value = weight[0] + weight[1] * np.sin(1.2 * place) + weight[2] * np.cos(1.8 * place)
    value = standard(value + 0.05 * rng.randn(*value.shape))
    x = np.stack([place, value * (np.arange(12) < 8)], 2)
    return split(x, value[:, 8:], batch=16, mean=300.0, deviation=50.0)


def roads() -> np.ndarray:
    """Six sensors on a ring road, each joined to itself and its neighbours. Rows sum to 1."""
    return sum(np.roll(np.eye(6), shift, 1) for shift in (-1, 0, 1)) / 3


def traffic() -> Task:
    """The next speed at six sensors from their last six. Jams spread along the road."""
    rng = np.random.RandomState(47)
    states = list(rng.randn(2, TRAIN + TEST, 6))
    for _ in range(10):
        spread = 1.6 * np.tanh(states[-1] @ roads()) - 0.7 * states[-2]
        states.append(spread + 0.25 * rng.randn(*spread.shape))
    x = standard(np.stack(states[-7:], 1))
    return split(x[:, None, :6], x[:, 6], batch=8, mean=55.0, deviation=15.0)


MAKERS: dict[str, Callable[[], Task]] = {
    "images": lambda: images(14),
    "small_images": lambda: images(7),
    "image_rows": image_rows,
    "reconstruction": reconstruction,
    "table_regression": table_regression,
    "table_classes": table_classes,
    "signals": signals,
    "field": field,
    "next_token": lambda: next_token(5, length=8, batch=16),
    "long_next_token": lambda: next_token(6, length=16, batch=8),
    "tagging": lambda: split(*prose(7, 8), batch=16),
    "denoising": denoising,
    "node_classes": node_classes,
    "few_small_images": lambda: replace(images(7), batch=32),
    "few_signals": lambda: replace(signals(), batch=16),
    "image_reconstruction": image_reconstruction,
    "reversal": reversal,
    "point_sets": point_sets,
    "few_images": lambda: replace(images(14), batch=32),
    "heavy_denoising": lambda: replace(denoising(1.0), batch=4),
    "topics": topics,
    "series": series,
    "pixel_levels": pixel_levels,
    "reaction_diffusion": reaction_diffusion,
    "added_noise": added_noise,
    "pairs": pairs,
    "next_frame": next_frame,
    "short_next_token": lambda: next_token(18, length=4, batch=16),
    "ratings": ratings,
    "speakers": speakers,
    "boxes": boxes,
    "segments": segments,
    "forecast": forecast,
    "glyph_strings": glyph_strings,
    "molecules": molecules,
    "upscaling": upscaling,
    "corner_heatmaps": corner_heatmaps,
    "moving_spots": moving_spots,
    "key_phrases": key_phrases,
    "mixed_tones": mixed_tones,
    "mixed_table": mixed_table,
    "spring_forces": spring_forces,
    "antiderivatives": antiderivatives,
    "pendulum": pendulum,
    "brain_rhythms": brain_rhythms,
    "vowels": vowels,
    "entailment": entailment,
    "coloured_graphs": coloured_graphs,
    "action_values": action_values,
    "coupled_pendulums": coupled_pendulums,
    "power_loads": power_loads,
    "shifted_images": shifted_images,
    "stories": stories,
    "harmonics": harmonics,
    "point_shapes": point_shapes,
    "reaching": reaching,
    "sampled_curves": sampled_curves,
    "traffic": traffic,
}


@cache
def load(name: str) -> Task:
    return MAKERS[name]()
