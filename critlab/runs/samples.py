"""A user's samples for the viewer. Sessions leave them out, so they come from the data itself."""

import functools
import threading
from contextlib import suppress

from msgspec.structs import replace

from critlab.config import Config, make_config
from critlab.errors import InputError
from critlab.runs.inputs import has_changed
from critlab.session.records import Input, Maps, Pictures, Session

_PATIENCE_SECONDS = 1.5


def with_sample(session: Session, maps: Maps, index: int) -> Maps:
    """`maps` of test input `index`, with that input and its label if the same data is at hand.

    Large data goes on loading in the background, for a later call.
    """
    stored = session.inputs.get("data")
    if maps.image or not session.is_run or not (stored and stored.checksum):
        return maps
    with suppress(InputError, IndexError):
        image, label = _samples(make_config(session.config), stored)[index]
        return replace(maps, image=image, label=label)
    return maps


@functools.lru_cache(maxsize=32)
def _samples(config: Config, stored: Input) -> list[tuple[Pictures, int]]:
    found: list[tuple[Pictures, int]] = []
    loading = threading.Thread(target=_load, args=(config, stored, found), daemon=True)
    loading.start()
    loading.join(_PATIENCE_SECONDS)
    return found


def _load(config: Config, stored: Input, found: list[tuple[Pictures, int]]) -> None:
    with suppress(InputError, MemoryError):
        if has_changed(config.data, stored):
            return
        from critlab.data import load_dataset
        from critlab.measure.maps import MAPPED_INPUTS, pictures
        from critlab.measure.subject import Image

        data = load_dataset(config, lambda _: None)
        image = Image(data.shape, channel_axis=2)
        for sample, label in zip(data.x_test[:MAPPED_INPUTS], data.y_test, strict=False):
            found.append((pictures(sample, image), int(label)))
