"""One checked download that retries and resumes, with its progress told in words."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

from critlab.formatting import Update

_SECONDS_TO_CONNECT = 5
_SECONDS_OF_SILENCE = 30
_PAUSES = (0.5, 2.0)  # seconds, after each try in a row that gained nothing
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class DownloadError(Exception):
    """Its message is the cause, as a clause."""


class _Interrupted(DownloadError):
    """Another try may work."""


def download(url: str, sha256: str, path: Path, announce: Callable[[str], None]) -> None:
    """`path` appears only when it is whole and has the right checksum.

    Until then, what has arrived waits in NAME.part, where a later run finds it too.
    """
    part = path.with_name(f"{path.name}.part")
    try:
        if path.is_file() and _checksum(path) == sha256:
            return
        announce(f"Downloading {path.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        # What an earlier run left may be damaged, so that gets a second go from the start.
        for _ in range(2 if part.exists() else 1):
            _fetch_with_retries(url, part, announce)
            if _checksum(part) == sha256:
                part.replace(path)
                return
            part.unlink()
    except OSError as error:
        raise DownloadError(f"it cannot be saved: {error.strerror or error}") from None
    raise DownloadError(f"what arrived as {path.name} has the wrong checksum")


def _fetch_with_retries(url: str, part: Path, announce: Callable[[str], None]) -> None:
    pauses, most = list(_PAUSES), _size(part)
    while True:
        try:
            return _fetch_rest(url, part, announce)
        except _Interrupted:
            if _size(part) > most:
                pauses, most = list(_PAUSES), _size(part)
            elif pauses:
                time.sleep(pauses.pop(0))
            else:
                raise


def _fetch_rest(url: str, part: Path, announce: Callable[[str], None]) -> None:
    import requests

    done = _size(part)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    timeout = _SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE
    try:
        with requests.get(url, headers=headers, stream=True, timeout=timeout) as response:
            status = response.status_code
            if status == 416 and done:  # nothing is left to fetch
                return
            if not response.ok:
                failure = _Interrupted if status in _PASSING_STATUSES else DownloadError
                raise failure(f"the server answered {status}")
            if status != 206:  # this server cannot resume
                done = 0
            length = response.headers.get("Content-Length", "")
            total, told_at = done + int(length) if length.isdecimal() else 0, 0.0
            with part.open("ab" if done else "wb") as file:
                for chunk in response.iter_content(1 << 16):
                    done += file.write(chunk)
                    if done == total or time.monotonic() - told_at >= 0.5:
                        told_at = time.monotonic()
                        announce(Update(f"Downloading {part.stem} {_amount(done, total)}"))
            if done < total:
                raise _Interrupted("the download was cut off")
    except requests.exceptions.SSLError:
        raise DownloadError("the server's certificate is not trusted") from None
    except requests.exceptions.ChunkedEncodingError:
        raise _Interrupted("the download was cut off") from None
    except requests.RequestException:
        raise _Interrupted("the server cannot be reached") from None


def _amount(done: int, total: int) -> str:
    if not total:
        return f"{done / 1e6:.1f} MB"
    share = min(done / total, 1)
    return f"|{'#' * int(10 * share):-<10}| {share:.0%} of {total / 1e6:.1f} MB"


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
