"""One checked download, with its progress told in words."""

import time
from collections.abc import Callable
from pathlib import Path

from critlab.formatting import Update

_SECONDS_TO_CONNECT = 5
_SECONDS_OF_SILENCE = 30


class DownloadError(Exception):
    """Its message is the cause, as a clause."""


def download(url: str, sha256: str, path: Path, announce: Callable[[str], None]) -> None:
    """`path` appears only when it is whole and has the right checksum."""
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")
    announce(f"Downloading {path.name}")
    downloader = pooch.HTTPDownloader(
        progressbar=_Progress(path.name, announce),
        chunk_size=1 << 16,
        timeout=(_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE),
    )
    try:
        pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent, downloader=downloader)
    except requests.HTTPError as error:
        status = getattr(error.response, "status_code", "with an error")
        raise DownloadError(f"the server answered {status}") from None
    except requests.exceptions.ChunkedEncodingError:
        raise DownloadError("the download was cut off") from None
    except requests.exceptions.SSLError:
        raise DownloadError("the server's certificate is not trusted") from None
    except requests.RequestException:
        raise DownloadError("the server cannot be reached") from None
    except ValueError:
        raise DownloadError(f"what arrived as {path.name} has the wrong checksum") from None
    except OSError as error:
        raise DownloadError(f"it cannot be saved: {error.strerror or error}") from None


class _Progress:
    """What pooch needs of a tqdm bar."""

    def __init__(self, name: str, announce: Callable[[str], None]) -> None:
        self.total = 0
        self._name, self._announce = name, announce
        self._done, self._told_at = 0, 0.0

    def update(self, count: int) -> None:
        self._done += count
        if time.monotonic() - self._told_at >= 0.5:
            self._tell()

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        if self.total:
            self._tell()

    def _tell(self) -> None:
        self._told_at = time.monotonic()
        if self.total:
            share = min(self._done / self.total, 1)
            amount = f"|{'#' * int(10 * share):-<10}| {share:.0%} of {self.total / 1e6:.1f} MB"
        else:
            amount = f"{self._done / 1e6:.1f} MB"
        self._announce(Update(f"Downloading {self._name} {amount}"))
