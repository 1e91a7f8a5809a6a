"""Live sessions with made-up snapshots."""

from critlab.runs.recorder import Recorder
from critlab.session.claim import claim
from critlab.session.records import Layer, Session
from tests.report import made


def snapshot(step):
    return made.snapshot([1.0, 1 + step / 100], step=step, accuracy=0.5)


def begun(path, snapshots=0, **claiming):
    recorder = Recorder(claim(path, {"seed": 7}, **claiming))
    layers = [Layer("a", 256, 256), Layer("b", 256, 256)]
    recorder.begin(Session(config={"seed": 7}, layers=layers, total_steps=1000))
    for step in range(snapshots):
        recorder.add(snapshot(step))
    return recorder


def die(recorder):
    """All that `kill -9` does to a writer: its files are closed."""
    recorder._journal.close()
    recorder._live.close()


def steps(session):
    return [snapshot.step for snapshot in session.snapshots]
