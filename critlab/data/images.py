"""A folder of images, with one subfolder for each class."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.folders import fingerprint
from critlab.data.memory import require_memory
from critlab.data.resize import area_mean
from critlab.data.source import Samples, Source, choose_parts, describe_shape
from critlab.errors import InputError
from critlab.process_wide import warnings_as

_DEEP_MODES = ("I", "F")  # Pillow's names for over 8 bits a pixel start with these


def read_images(folder: Path, found: dict[str, dict[Path, str]], grid: int | None) -> Source:
    """With `grid`, each image is resized as it is read, so they may be large and of any sizes."""
    if "train" not in found:
        raise InputError(f"{folder} has no training images. Put them in train/CLASS/.")
    parts, notes = choose_parts({part: f"the {part} folder" for part in found})
    paths = [path for part in parts for path in found[part]]
    first = _read_image(paths[0], grid)
    pixels: list[NDArray[Any]] = []
    for path in paths:
        image = _read_image(path, grid)
        if image.shape[:2] != first.shape[:2]:
            raise InputError(
                f"{path} has {describe_shape(image.shape)}, but {paths[0]} "
                f"{describe_shape(first.shape)}. Give --grid to bring all to one size."
            )
        if image.dtype != first.dtype:
            raise InputError(f"{path} and {paths[0]} differ in bits a pixel. Save all alike.")
        if not pixels:
            what = f"{folder}, at {len(paths):,} images of {describe_shape(image.shape)},"
            require_memory(len(paths) * (2 * image.nbytes + 4 * image.size), what, "Lower --grid.")
        pixels.append(image)
    # Among colour images, grey ones get three equal channels.
    shape = max(image.shape for image in pixels)
    x = np.stack([np.broadcast_to(image, shape) for image in pixels])
    divisor = 1 if first.dtype == np.float64 else 255
    samples = tuple(
        Samples(images, np.array([*found[part].values()]), divisor)
        for part, images in zip(parts, np.split(x, [len(found[parts[0]])]), strict=False)
    )
    # Decoders differ in the last bit, so the checksum is of the files and not of their pixels.
    checksum = zlib.crc32(fingerprint(folder).encode())
    return Source(str(folder), samples, notes=notes, known_checksum=checksum)


def _read_image(path: Path, grid: int | None) -> NDArray[Any]:
    """(H, W, 1 or 3), upright. Deep images are float64, and others lie between 0 and 255."""
    from PIL import Image, ImageOps

    try:
        with warnings_as("ignore"), Image.open(path) as file:
            if grid:
                file.draft(None, (8 * grid, 8 * grid))  # a large JPEG decodes sooner at a fraction
            image = ImageOps.exif_transpose(file)
            is_deep = image.mode.startswith(_DEEP_MODES)
            if not is_deep:
                mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
                if image.has_transparency_data:  # else a black drawing would vanish
                    white = Image.new("RGBA", image.size, "white")
                    image = Image.alpha_composite(white, image.convert("RGBA"))
                image = image.convert(mode)
            pixels = np.asarray(image, np.float64 if is_deep else np.uint8)
            pixels = pixels.reshape(image.height, image.width, -1)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, too large or no image"
        raise InputError(f"Cannot read {path}: {cause}. Replace or remove it.") from None
    if is_deep and not np.isfinite(pixels).all():
        raise InputError(f"{path} has pixels that are NaN or infinite. Replace or remove it.")
    if grid:
        resized = area_mean(pixels[None], grid, 1)[0]
        return np.asarray(resized, np.float64 if is_deep else np.float32)
    return pixels
