"""Results go to stdout and everything else to stderr."""

import errno
import sys
from collections.abc import Iterator

from critlab.session.codec import encode_session
from critlab.session.records import Session
from critlab.sweeps.feed import SweepFeed


def json_of(result: Session | SweepFeed) -> Iterator[bytes]:
    if isinstance(result, Session):
        return encode_session(result)
    from critlab.report.sweep import sweep_json

    return sweep_json(result)


def print_result(result: Session | SweepFeed, as_json: bool, verbose: bool = False) -> None:
    try:
        sys.stdout.flush()
        if as_json:
            sys.stdout.buffer.writelines(json_of(result))
            return
        from critlab.report.sweep import sweep_report
        from critlab.report.tables import session_report, show

        show(
            session_report(result, verbose) if isinstance(result, Session) else sweep_report(result)
        )
    except OSError as error:
        if error.errno != errno.EIO:  # a closed terminal does not change how a run ended
            raise


def exit_status(result: Session | SweepFeed) -> int:
    """Some runs diverging is what a sweep is there to find."""
    if isinstance(result, Session):
        return {"failed": 1, "diverged": 3}.get(result.status, 0)
    if not result.complete:
        return 1
    return 0 if result.counts()["finished"] else 3
