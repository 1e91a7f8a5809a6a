from hypothesis import given, settings
from hypothesis import strategies as st

from critlab.errors import InputError
from critlab.runs.feed import Feed, load
from tests.session.recording import begun, die, steps


def killed_run(folder, snapshots):
    recorder = begun(folder / "run.json", snapshots)
    die(recorder)
    journal = folder / "run.json.journal"
    return recorder.session, journal, journal.read_bytes()


def test_a_journal_cut_at_every_byte_keeps_every_complete_snapshot(tmp_path):
    session, journal, whole = killed_run(tmp_path, 3)
    for length in range(len(whole) + 1):
        journal.write_bytes(whole[:length])
        loaded = load(tmp_path / "run.json")
        # With its head cut, the JSON file stands in. That holds the first snapshot.
        complete = whole[:length].count(b"\n") - 1 if b"\n" in whole[:length] else 1
        assert loaded.snapshots == session.snapshots[:complete]
        assert (loaded.status, loaded.layers, loaded.notes) == ("failed", session.layers, [])


def test_a_follower_takes_each_snapshot_once_however_the_bytes_arrive(tmp_path):
    session, journal, whole = killed_run(tmp_path, 3)
    head = whole.index(b"\n") + 1
    journal.write_bytes(whole[:head])
    feed = Feed(tmp_path / "run.json")
    with journal.open("ab", buffering=0) as file:
        for byte in whole[head:]:
            file.write(bytes([byte]))
            assert feed.poll() == (byte == ord("\n"))
    assert feed.session.snapshots == session.snapshots


def test_a_damaged_line_costs_only_itself_and_is_mentioned(tmp_path):
    _, journal, whole = killed_run(tmp_path, 4)
    lines = whole.splitlines(keepends=True)
    lines[2] = bytes(40) + lines[2][40:]
    journal.write_bytes(b"".join(lines) + bytes(500))
    session = load(tmp_path / "run.json")
    assert steps(session) == [0, 2, 3]
    assert "damaged" in session.notes[0]


def test_any_changed_bytes_give_a_session_or_a_clear_error(tmp_path):
    _, journal, whole = killed_run(tmp_path, 3)
    live = tmp_path / "run.json.live"
    status = live.read_bytes()

    @settings(max_examples=200, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(whole)), st.binary(min_size=1, max_size=8))
    def check(offset, noise):
        journal.write_bytes(whole[:offset] + noise + whole[offset + len(noise) :])
        live.write_bytes(status[: offset // 4] + noise + status[offset // 4 + len(noise) :])
        try:
            session = load(tmp_path / "run.json")
        except InputError as error:
            assert "run.json.journal" in str(error)
        else:
            assert session.status == "failed"
            assert session.snapshots

    check()
