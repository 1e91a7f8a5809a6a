"""The session format as a JSON Schema.

`python -m critlab.session.json_schema > docs/session.schema.json` renews the published copy.
"""

import json
from typing import Any

import msgspec

from critlab.session.records import FORMAT, Session


def session_schema() -> dict[str, Any]:
    schema = msgspec.json.schema(Session)
    # A session made in Python has defaults for these, but a file must spell them out.
    session = schema["$defs"]["Session"]
    session["required"] = ["format", "snapshots"]
    session["properties"]["format"] = {"enum": list(range(1, FORMAT + 1))}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": f"critlab session, format {FORMAT}", **schema}


if __name__ == "__main__":
    print(json.dumps(session_schema(), indent=2))
