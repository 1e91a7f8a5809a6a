import inspect
import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from critlab.paths import example_sessions
from critlab.session.codec import encode_session
from critlab.session.json_schema import session_schema
from tests.report.made import everything

PUBLISHED = json.loads((Path(__file__).parents[2] / "docs/session.schema.json").read_text())
VALIDATOR = Draft202012Validator(PUBLISHED)


def document():
    return json.loads(b"".join(encode_session(everything())))


def canonical(schema):
    """Versions of msgspec differ in the order of a union and the indent of a description."""

    def tidy(node):
        if "anyOf" in node:
            node["anyOf"].sort(key=repr)
        if isinstance(node.get("description"), str):
            node["description"] = inspect.cleandoc(node["description"])
        return node

    return json.loads(json.dumps(schema), object_hook=tidy)


def test_the_published_schema_is_current():
    Draft202012Validator.check_schema(PUBLISHED)
    renew = "python -m critlab.session.json_schema > docs/session.schema.json"
    assert canonical(session_schema()) == canonical(PUBLISHED), renew


def test_real_sessions_validate():
    paths = [p if p.is_file() else next(p.glob("*seed=*.json")) for p in example_sessions()]
    assert paths
    for session in [document(), *(json.loads(path.read_text()) for path in paths)]:
        assert not list(VALIDATOR.iter_errors(session))


@pytest.mark.parametrize("change", [{"format": 9}, {"status": "done"}, {"snapshots": [1]}])
def test_other_documents_do_not(change):
    assert not VALIDATOR.is_valid(document() | change)
    assert not VALIDATOR.is_valid({})
