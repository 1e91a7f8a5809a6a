"""Where critlab finds what it ships."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A checkout keeps themes/ and sessions/ beside the package; a wheel has them inside it.
_BUNDLE = _PACKAGE.parent if (_PACKAGE.parent / "pyproject.toml").exists() else _PACKAGE / "bundled"

THEMES = _BUNDLE / "themes"


def example_sessions() -> list[Path]:
    """The shipped sessions and sweeps."""
    return sorted((_BUNDLE / "sessions").glob("example-*.json"))
