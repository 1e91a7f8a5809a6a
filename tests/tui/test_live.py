"""The real app on a session that this process writes as a worker would."""

import pytest
from textual import events

from critlab.core.devices.gpu import load
from critlab.errors import InputError
from critlab.runs.recorder import Recorder
from critlab.session.claim import claim
from critlab.session.live import PAUSE, RUN, STOP
from tests.tui.driving import rising, watching


@pytest.fixture
def live(tmp_path):
    return claim(tmp_path / "run.json", {"preset": "stack"})


def begin(recorder, count, **fields):
    made = rising(**fields)
    snapshots, made.snapshots = made.snapshots, []
    recorder.begin(made)
    for snapshot in snapshots[:count]:
        recorder.add(snapshot)
    recorder.report(snapshots[count - 1].step)
    return snapshots[count:]


async def test_a_run_is_followed_from_its_start_scrubbed_and_followed_again(live):
    recorder = Recorder(live)
    recorder.announce("Compiling kernels")
    async with watching(live.path, size=(100, 24)) as user:
        assert "STARTING" in await user.sees("Compiling kernels")
        await user.press("right", "down", "enter", "tab", "z", "z", "home", "end")
        later = begin(recorder, 3)
        assert "critical phase" in await user.sees("LIVE")
        assert "ordered phase" in await user.press("home")
        for snapshot in later:
            recorder.add(snapshot)
        assert "ordered phase" in await user.sees("s1 2.00") and "end live" in user.text
        await user.press("end")
        await user.sees("chaotic phase")
        recorder.end("finished")
        await user.sees("FINISHED")
        await user.press("q")
    assert user.app.return_code == 0


async def test_pause_and_stop_reach_the_worker_and_a_killed_one_is_dead(live):
    recorder = Recorder(live)
    begin(recorder, 3, total_steps=None, steps_per_epoch=None)
    async with watching(live.path) as user:
        assert "step 20" in user.text
        await user.press("s", "escape")
        assert live.request() == RUN
        await user.press("space")
        assert live.request() == PAUSE
        await user.press("s", "y")
        assert live.request() == STOP
        live.close()
        assert "LIVE" not in await user.sees("DEAD") and "Chi by layer" in user.text


@pytest.mark.parametrize(("key", "stops"), [("d", False), ("enter", False), ("s", True)])
async def test_quitting_asks_whether_to_detach_or_stop(live, key, stops):
    with Recorder(live) as recorder:
        begin(recorder, 2)
        async with watching(live.path) as user:
            assert "Detach" in await user.press("q")
            await user.pilot.press(key)
    assert (user.app.return_code, user.app.to_stop) == (0, live.path if stops else None)


async def test_keys_that_come_at_once_answer_a_question_only_once(live):
    with Recorder(live) as recorder:
        begin(recorder, 2)
        async with watching(live.path) as user:
            await user.press("q")
            question = user.app.screen
            for key in "dsds":  # as over a slow line, where they are all queued before the first
                question.post_message(events.Key(key, key))
            await user.app._task
    assert (user.app.return_code, user.app.to_stop) == (0, None)


async def test_a_refused_run_ends_the_app_with_its_error(live):
    recorder = Recorder(live)
    async with watching(live.path) as user:
        recorder.refuse(InputError("No such weights."), 0)
        await user.app._task
    assert str(user.app.error) == "No such weights."


async def test_a_run_on_a_gpu_shows_the_cards_load(live, monkeypatch):
    monkeypatch.setattr(load, "gpu_load", lambda pid, index: load.GpuLoad(index, 3 << 29, 80 << 30))
    with Recorder(live) as recorder:
        begin(recorder, 1, environment={"device": "gpu:7"})
        async with watching(live.path) as user:
            assert "gpu:7 7% 1.5/80 GiB" in user.text
