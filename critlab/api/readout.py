"""`critlab.readout`."""

from critlab.report.tables import as_text, session_report, snapshot_report
from critlab.runs.watch import Watcher
from critlab.session.records import Session, Snapshot


def readout(result: Session | Snapshot | Watcher, *, verbose: bool = False) -> str:
    """What `--batch` prints of a session, or of what `probe`, `check`, `tune` or `watch` returned.

    `verbose` adds every table and the rest of the readout, as `--verbose` does.
    """
    if isinstance(result, Watcher):
        result = result.session
    if isinstance(result, Session):
        return as_text(session_report(result, verbose))
    if not hasattr(result, "session"):
        raise TypeError("A snapshot alone has no layers and no verdict: pass its session.")
    return as_text(snapshot_report(result.session, result, verbose))
