"""Errors that reach users as one line, with no traceback."""


class CritlabError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_status = 1


class InputError(CritlabError, ValueError):
    """A bad option or file, or a job past a stated limit."""

    exit_status = 2


class TrainingFault(CritlabError):
    """What `watch` raises under `on_fault="raise"`. `finding` is the fault."""

    def __init__(self, message: str, finding: object = None) -> None:
        super().__init__(message)
        self.finding = finding


def exit_status_of(error: Exception) -> int:
    return error.exit_status if isinstance(error, CritlabError) else 1


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, CritlabError) else f"{type(error).__name__}: {error}"
