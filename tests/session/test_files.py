import json
import shutil
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from critlab.errors import InputError
from critlab.report.tables import as_text, session_report
from critlab.runs.feed import load
from critlab.session.codec import skim_session
from critlab.session.files import save
from tests.report import made

FUZZ = settings(max_examples=150, derandomize=True, deadline=None, database=None)
JSON_VALUES = st.sampled_from(
    [None, True, -1, 0, 1, 7, 10**30, -0.5, 1e308, 1e-320, "", "[red]\x1b[2J", [], [None], {}]
)


def document():
    return json.loads(msgspec.json.encode(made.everything()))


def written(path, value):
    path.write_text(json.dumps(value))
    return path


def test_a_saved_session_is_strict_json_and_loads_unchanged(tmp_path):
    save(made.everything(), tmp_path / "run.json")
    assert json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail) == document()
    assert load(tmp_path / "run.json") == made.everything()
    assert [path.name for path in tmp_path.iterdir()] == ["run.json"]


def test_a_session_saved_again_by_an_editor_loads_unchanged(tmp_path):
    text = json.dumps(document(), indent=2, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "run.json").write_text(text, encoding="utf-8-sig")
    assert load(tmp_path / "run.json") == made.everything()
    assert skim_session(tmp_path / "run.json").verdict == made.everything().verdict


def test_the_original_scripts_file_can_be_saved_as_a_session(tmp_path):
    session = load(Path(__file__).with_name("criticality.json"))
    save(session, tmp_path / "run.json")
    assert load(tmp_path / "run.json") == session


@pytest.mark.parametrize(
    ("count", "kept"), [(0, []), (1, [0]), (2, [0, 1]), (3, [0, 1, 2]), (9, [0, 1, 8])]
)
def test_skimming_reads_only_the_first_and_last_snapshots(tmp_path, count, kept):
    session = made.everything()
    one = session.snapshots[0]
    session.snapshots = [msgspec.structs.replace(one, step=step) for step in range(count)]
    save(session, tmp_path / "run.json")
    skimmed = skim_session(tmp_path / "run.json")
    ends = [session.snapshots[index] for index in kept]
    assert skimmed == msgspec.structs.replace(session, snapshots=ends)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    save(made.stack(), tmp_path / "run.json")
    unwritable = made.everything()
    unwritable.snapshots[2].loss = object()
    with pytest.raises(TypeError):
        save(unwritable, tmp_path / "run.json")
    assert load(tmp_path / "run.json") == made.stack()
    assert len(list(tmp_path.iterdir())) == 1


def test_a_copy_of_a_live_session_is_not_called_running(tmp_path):
    session = load(written(tmp_path / "run.json", document() | {"status": "running"}))
    assert session.status == "failed"
    assert "No process is writing" in session.message


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: d.update(format=99, snapshots="elsewhere"), "format 99, newer"),
        (lambda d: d.pop("format"), '"format"'),
        (lambda d: d.pop("snapshots"), '"snapshots"'),
        (lambda d: d.update(status="done"), "status"),
        (lambda d: d["snapshots"][1]["chi"].pop(), "step 100 has 2 values of chi for 3 layers"),
        (lambda d: d["snapshots"][1].update(q="high"), r"snapshots\[1\].q"),
        (lambda d: d["snapshots"].reverse(), "out of order"),
        (lambda d: d["layers"][0].update(n_in=-4), "negative"),
        (lambda d: d["snapshots"][3]["maps"][0]["image"].update(shape=[1, 9, 9]), "maps"),
        (lambda d: d["snapshots"][0].update(q_input=-1), "a negative q_input"),
        (lambda d: d["snapshots"][0].update(gain=[-1] * len(d["layers"])), "a negative gain"),
        (lambda d: d["fan"]["q"].pop(), "fan"),
        (lambda d: d["verdict"].update(worst_layer=3), "not there"),
    ],
)
def test_an_inconsistent_session_is_refused_with_its_cause(tmp_path, damage, cause):
    broken = document()
    damage(broken)
    with pytest.raises(InputError, match=cause):
        load(written(tmp_path / "run.json", broken))


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"{}", b"<html>", b'{"format": 1, "snap', b"\xff\xfe", b"[" * 10**5]
)
def test_other_files_are_refused_by_name(tmp_path, content):
    (tmp_path / "run.json").write_bytes(content)
    with pytest.raises(InputError, match=r"run\.json is damaged or is not a critlab session"):
        load(tmp_path / "run.json")


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load(tmp_path / "absent.json")
    with pytest.raises(InputError, match="directory"):
        load(tmp_path)


def places(value):
    """Every (container, key) in a JSON document."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def test_any_changed_value_gives_a_report_or_a_clear_error(tmp_path):
    @FUZZ
    @given(st.data())
    def check(data):
        changed = document()
        everywhere = list(places(changed))
        container, key = everywhere[data.draw(st.integers(0, 10**6)) % len(everywhere)]
        container[key] = data.draw(JSON_VALUES)
        try:
            session = load(written(tmp_path / "run.json", changed))
        except InputError as error:
            assert "run.json" in str(error)
        else:
            assert "\x1b" not in as_text(session_report(session))

    check()


def test_any_changed_bytes_give_a_session_or_a_clear_error(tmp_path):
    save(made.stack(), tmp_path / "whole.json")
    size = (tmp_path / "whole.json").stat().st_size

    @FUZZ
    @given(st.integers(0, size), st.binary(min_size=1, max_size=8))
    def check(offset, noise):
        with shutil.copy(tmp_path / "whole.json", tmp_path / "run.json").open("r+b") as file:
            file.seek(offset)
            file.write(noise)
        for read in (load, skim_session):
            try:
                assert len(read(tmp_path / "run.json").layers) == 5
            except InputError as error:
                assert "run.json" in str(error)

    check()
