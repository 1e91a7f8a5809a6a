"""Which samples train and which test. Rows are numbered through all parts of a source."""

import numpy as np
from numpy.typing import NDArray

from critlab.config.schema import Config
from critlab.data.source import Source
from critlab.errors import InputError

Rows = NDArray[np.intp]

# Not the run's seed: runs that differ only in their seed must be judged on the same samples.
_SEED = 0
_MOST_HELD_OUT = 10_000


def pooled_order(count: int) -> Rows:
    return np.random.default_rng(_SEED).permutation(count)


def choose_rows(source: Source, y: NDArray[np.int32], config: Config) -> tuple[Rows, Rows, str]:
    """The training rows, the test rows, and a note on the choice if it needs one.

    `y` is each sample's class, or the range that its target is in.
    """
    if config.split == "own" and len(source.parts) == 2:
        return _own_split(source, y, config)
    n_train, n_test = _share_out(source, len(y), config)
    if config.split == "pooled":
        order = pooled_order(len(y))
        return order[:n_train], order[n_train : n_train + n_test], ""
    # Testing takes from the end, so the first sample of even the rarest class trains.
    order = _mixed_order(y)
    test = order[-n_test:]
    strata = "target's range" if config.is_regression else "classes"
    note = (
        f"The data has no test part: {n_test:,} of its {len(y):,} samples, "
        f"drawn evenly from the {strata}, are held out."
    )
    return order[:n_train], test[_mixed_order(y[test])], note


def _own_split(source: Source, y: NDArray[np.int32], config: Config) -> tuple[Rows, Rows, str]:
    boundary = len(source.parts[0].x)
    train, test = y[:boundary], y[boundary:]
    for flag, asked, part, kind in (
        ("--n-train", config.n_train, train, "training"),
        ("--n-test", config.n_test, test, "test"),
    ):
        if asked and asked > len(part):
            raise InputError(
                f"{flag} is {asked:,}, but {source.name} has {len(part):,} {kind} samples. "
                "Ask for that many or fewer."
            )
    # Only the head of a part gets used, by the probes or under --n-train, so it must be typical.
    mix_train = (config.n_train or boundary) < boundary and _is_grouped(train)
    mix_test = _is_grouped(test)
    train_rows = _mixed_order(train) if mix_train else np.arange(boundary)
    test_rows = _mixed_order(test) if mix_test else np.arange(len(test))
    note = "The data is grouped by label, so its samples are taken in a mixed order."
    return (
        train_rows[: config.n_train],
        boundary + test_rows[: config.n_test],
        note if mix_train or mix_test else "",
    )


def _share_out(source: Source, count: int, config: Config) -> tuple[int, int]:
    if len(source.parts) == 2:
        usual_test = len(source.parts[1].x)
    else:
        usual_test = min(count // 5, _MOST_HELD_OUT)
    n_test = config.n_test or max(1, min(usual_test, count - (config.n_train or 0)))
    n_train = config.n_train or max(1, count - n_test)
    if n_train + n_test > count:
        raise InputError(
            f"{source.name} has {count:,} samples, too few for {n_train:,} to train and "
            f"{n_test:,} to test. Lower --n-train or --n-test."
        )
    return n_train, n_test


def _is_grouped(y: NDArray[np.int32]) -> bool:
    """Whether labels come in runs: neighbours differ far less often than chance would have it."""
    chance = 1 - np.square(np.bincount(y) / len(y)).sum()
    return bool(np.count_nonzero(np.diff(y)) < 0.6 * chance * (len(y) - 1))


def _mixed_order(y: NDArray[np.int32]) -> Rows:
    """A shuffle that starts with one sample of each class, then keeps the classes' proportions."""
    shuffled = pooled_order(len(y))
    labels = y[shuffled]
    sizes = np.bincount(labels)
    rank = np.empty(len(y))
    rank[np.argsort(labels, kind="stable")] = np.arange(len(y))
    rank -= (np.cumsum(sizes) - sizes)[labels]
    return shuffled[np.argsort(rank / sizes[labels], kind="stable")]
