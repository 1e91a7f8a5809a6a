"""`critlab list`: every session that a name can reach. It is kept quick: no Rich, no NumPy."""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from critlab.formatting import MISSING, duration, printable
from critlab.report.health import current_phase, top_code
from critlab.report.traces import trace_names, value_text
from critlab.runs.catalogue import Listing, list_sessions
from critlab.session.traces import LOSS, latest

_HEADS = "NAME STATUS STEP HEALTH FINDING PHASE SCORE LOSS ALERTS UPDATED FOLDER"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def run(args: argparse.Namespace) -> int:
    entries = list_sessions()
    if args.json:
        sys.stdout.buffer.write(msgspec.json.encode([*map(_record, entries)]) + b"\n")
        return 0
    rows = [_HEADS.split(), *map(_row, entries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0


def _record(entry: Listing) -> dict[str, Any]:
    return {
        "name": printable(entry.name),
        "path": printable(str(entry.path)),
        "status": entry.status,
        "message": printable(entry.session.message),
        "step": entry.progress.step,
        "total_steps": entry.progress.total_steps,
        "pid": entry.progress.pid if entry.live else None,
        "accuracy": entry.accuracy,
        "r2": entry.r2,
        "verdict": entry.session.verdict,
        "alerts": entry.session.alerts,
        "scalars": {
            name: latest(entry.session.traces[name]) for name in trace_names(entry.session)
        },
        "modified": entry.modified,
        "example": entry.example,
    }


def _row(entry: Listing) -> list[str]:
    step, total = entry.progress.step, entry.progress.total_steps
    session, verdict = entry.session, entry.session.verdict
    said = sum(not alert.passed for alert in session.alerts)
    return [
        printable(entry.name),
        entry.status,
        f"{step}/{total}" if total and step != total else str(step or MISSING),
        verdict.health or MISSING,
        top_code(verdict),
        current_phase(session) or MISSING,
        entry.score,
        value_text(next(reversed(session.traces.get(LOSS, [])), None)),
        str(said or MISSING),
        MISSING if entry.example else f"{duration(time.time() - entry.modified).split()[0]} ago",
        "(example)" if entry.example else printable(_short(entry.path.parent)),
    ]


def _short(folder: Path) -> str:
    for base, sign in ((Path.cwd(), "."), (Path.home(), "~")):
        if base != base.parent and folder.is_relative_to(base):
            return str(sign / folder.relative_to(base))
    return str(folder)
