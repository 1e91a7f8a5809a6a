"""A trainer's options, as far as they are safe to store unasked in a file that people share."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from critlab.runs.watch_file import leaves

_MOST = 200
# `max_tokens`, `pad_token_id` and `key_dim` are no secrets.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|cookie|(token|key|pwd|pass|auth|authorization|dsn)s?\d*(\.|$)"
    r"(?<!tokens)|(api|access|private)[_-]?(key|token)",
    re.IGNORECASE,
)
# Words, or a list of them. That leaves out addresses, absolute paths and the reprs of objects.
_PLAIN = re.compile(r"[\w(\[][\w .,+'/()\[\]-]{0,79}")
_LIKE_A_KEY = re.compile(r"[^\W_]{20}|\b(hf_|sk-|gh[pousr]_|glpat-|xox[a-z]-)|[\da-f-]{32}")


def shareable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Numbers, flags and short words, under names that do not suggest a secret."""
    safe = (
        (name, value)
        for name, value in itertools.islice(leaves(options), 100 * _MOST)
        if not _SECRET_NAME.search(name) and (not isinstance(value, str) or _is_words(value))
    )
    return dict(itertools.islice(safe, _MOST))


def _is_words(text: str) -> bool:
    is_call_or_path = re.search(r"\w\(|'/", text)
    return bool(_PLAIN.fullmatch(text)) and not is_call_or_path and not _LIKE_A_KEY.search(text)
