import inspect
import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from critlab.paths import example_sessions
from critlab.report.sweep import sweep_json
from critlab.session.codec import encode_session
from critlab.session.json_schema import session_schema, sweep_schema
from critlab.session.kinds import is_sweep_file
from critlab.sweeps.feed import SweepFeed
from tests.report.made import everything
from tests.report.made_sweep import sweep_folder

DOCS = Path(__file__).parents[2] / "docs"
PUBLISHED = json.loads((DOCS / "session.schema.json").read_text())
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
    paths = [path for path in example_sessions() if not is_sweep_file(path)]
    assert paths
    for session in [document(), *(json.loads(path.read_text()) for path in paths)]:
        assert not list(VALIDATOR.iter_errors(session))


def test_a_sweeps_file_has_a_schema_too(tmp_path):
    published = json.loads((DOCS / "sweep.schema.json").read_text())
    renew = "python -m critlab.session.json_schema sweep > docs/sweep.schema.json"
    assert canonical(sweep_schema()) == canonical(published), renew
    registry = Registry().with_resource("session.schema.json", Resource.from_contents(PUBLISHED))
    validator = Draft202012Validator(published, registry=registry)
    feed = SweepFeed(sweep_folder(tmp_path, skip=range(2, 24)))
    whole = json.loads(b"".join(sweep_json(feed)))
    assert not list(validator.iter_errors(whole))
    assert not validator.is_valid(whole | {"runs": [{}]})


@pytest.mark.parametrize("change", [{"format": 9}, {"status": "done"}, {"snapshots": [1]}])
def test_other_documents_do_not(change):
    assert not VALIDATOR.is_valid(document() | change)
    assert not VALIDATOR.is_valid({})
