"""`critlab.readout`."""

from critlab.report.tables import as_text, session_report, snapshot_report
from critlab.session.records import Session, Snapshot


def readout(result: Session | Snapshot, *, verbose: bool = False) -> str:
    """What `--batch` prints of a session, or of what `probe` or `tune` returned.

    `verbose` adds every table and the rest of the readout, as `--verbose` does.
    """
    if isinstance(result, Session):
        return as_text(session_report(result, verbose))
    if not hasattr(result, "session"):
        raise TypeError("A snapshot alone has no layers and no verdict: pass its session.")
    return as_text(snapshot_report(result.session, result, verbose))
