"""The formats of a session and of a sweep's file, as JSON Schemas.

`python -m critlab.session.json_schema > docs/session.schema.json` renews the published copy, and
with the word `sweep`, docs/sweep.schema.json.
"""

import json
import sys
from typing import Any

import msgspec

from critlab.session import sweep
from critlab.session.records import FORMAT, Session
from critlab.session.sweep_file import SweepFile

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def session_schema() -> dict[str, Any]:
    schema = msgspec.json.schema(Session)
    # A session made in Python has defaults for these, but a file must spell them out.
    session = schema["$defs"]["Session"]
    session["required"] = ["format", "snapshots"]
    session["properties"]["format"] = {"enum": list(range(1, FORMAT + 1))}
    return {"$schema": _DIALECT, "title": f"critlab session, format {FORMAT}", **schema}


def sweep_schema() -> dict[str, Any]:
    _, parts = msgspec.json.schema_components([SweepFile[sweep.Sweep, Any]])
    whole = parts.pop(next(name for name in parts if name.startswith("SweepFile")))
    whole["properties"]["runs"]["items"] = {"$ref": "session.schema.json"}
    parts["Sweep"]["required"].insert(0, "format")
    title = f"critlab sweep, format {sweep.FORMAT}"
    return {"$schema": _DIALECT, **whole, "title": title, "$defs": parts}


if __name__ == "__main__":
    print(json.dumps(sweep_schema() if sys.argv[1:] == ["sweep"] else session_schema(), indent=2))
