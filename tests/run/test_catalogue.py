import pytest

from critlab.errors import InputError
from critlab.runs import catalogue
from critlab.runs.catalogue import find_session, list_sessions, only_live_run
from critlab.session import index
from critlab.session.files import save
from critlab.session.live import STOP, LiveFile, send
from critlab.session.storage import sessions_folder
from critlab.session.sweep import MANIFEST, Axis, Sweep, write_sweep
from tests.report import made
from tests.session.recording import begun, die


@pytest.fixture(autouse=True)
def example(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("shipped") / "example-stack.json"
    save(made.stack(), path)
    monkeypatch.setattr(catalogue, "example_sessions", lambda: [path])
    return path


def test_the_list_has_runs_from_any_folder_with_their_true_state(tmp_path):
    die(begun(tmp_path / "a" / "killed.json", 3))
    begun(tmp_path / "b" / "done.json", 2).end("finished")
    begun(tmp_path / "b" / "deleted.json", 2).end("finished")
    (tmp_path / "b" / "deleted.json").unlink()
    sessions_folder().mkdir()
    (sessions_folder() / "junk.json").write_text("{")
    with begun(tmp_path / "c" / "live.json", 5):
        entries = list_sessions()
    assert (entries[0].name, entries[-1].name) == ("live", "example-stack")
    assert {e.name: (e.status, e.session.verdict.phase, e.accuracy) for e in entries} == {
        "live": ("running", "critical", 0.5),
        "killed": ("dead", "critical", 0.5),
        "done": ("finished", "critical", 0.5),
        "junk": ("unreadable", None, None),
        "example-stack": ("finished", made.stack().verdict.phase, 0.879),
    }


def test_a_session_is_found_by_path_or_by_name(tmp_path, example):
    path = tmp_path / "deep.json"
    begun(path, 1).end("finished")
    for name in (path, tmp_path / "deep", f"{path}.checkpoint.npz", "deep"):
        assert find_session(str(name)) == path
    assert find_session("stack") == find_session("example-stack") == example
    with pytest.raises(InputError, match="Did you mean deep"):
        find_session("deap")


def test_a_sweep_is_listed_found_and_steered_as_one(tmp_path):
    folder = sessions_folder() / "alpha-0.5"
    folder.mkdir(parents=True)
    write_sweep(Sweep(axes=[Axis("depth", [1, 2, 3])], seeds=[0, 1]), folder)
    entry = list_sessions()[0]
    assert (entry.name, entry.status) == ("alpha-0.5", "sweep")
    assert entry.session.notes == ["6 runs over depth"]
    assert find_session("alpha-0.5") == find_session(str(folder / MANIFEST)) == folder
    live = LiveFile.lock(folder / MANIFEST)
    live.reset({})
    assert (list_sessions()[0].status, only_live_run()) == ("running", folder)
    assert send(folder, STOP)
    assert live.request() == STOP
    live.remove()


def test_a_name_that_two_sessions_share_is_not_guessed(tmp_path):
    for folder in "ab":
        begun(tmp_path / folder / "run.json").end("finished")
    with pytest.raises(InputError, match=r"Several sessions.*b/run\.json.*a/run\.json"):
        find_session("run")


def test_no_name_means_the_one_live_run(tmp_path):
    with pytest.raises(InputError, match="No run is live"):
        only_live_run()
    with begun(tmp_path / "a.json"):
        assert only_live_run() == tmp_path / "a.json"
        with begun(tmp_path / "b.json"), pytest.raises(InputError, match="Several runs"):
            only_live_run()


def test_the_index_stays_small_but_never_drops_a_live_run(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_KEPT", 2)
    with begun(tmp_path / "long.json"):
        for count in range(5):
            begun(tmp_path / f"{count}.json").end("finished")
        names = {path.stem for path in index.indexed_runs()}
    assert "long" in names
    assert len(names) <= 3


def test_a_run_needs_no_writable_home(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    begun(None, 1).end("finished")
    assert [entry.status for entry in list_sessions()] == ["finished", "finished"]
