"""Results go to stdout and everything else to stderr."""

import sys
from contextlib import suppress

from critlab.formatting import printable
from critlab.session.codec import encode_session
from critlab.session.records import Session


def print_session(session: Session, as_json: bool) -> None:
    if as_json:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(encode_session(session))
    else:
        from critlab.report.tables import session_report, show

        show(session_report(session))


def tell(line: str) -> None:
    """One line for the user, who may be gone: a closed terminal must not end a run."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)
