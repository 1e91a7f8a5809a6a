"""What `critlab.load` and `critlab.run` give, as a notebook uses it."""

import io
import pickle

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

import critlab
from critlab.cli.main import main
from tests.report.made import VANISHING, everything, found
from tests.tui.driving import saved


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, found(everything(), VANISHING))


def test_it_prints_in_a_line_and_is_still_a_session(path):
    loaded = critlab.load(path)
    assert (
        repr(loaded)
        == "<Session, finished: failing (vanishing), accuracy 70.0%, 3 layers, 300 steps>"
    )
    assert isinstance(loaded, critlab.Session) and pickle.loads(pickle.dumps(loaded)) == loaded
    assert loaded != critlab.load("stack")


def test_its_frames_are_the_exported_tables(path, tmp_path):
    loaded = critlab.load(path)
    main(["export", str(path), "--to", str(tmp_path / "layers.csv")])
    exported = pd.read_csv(tmp_path / "layers.csv").fillna({"findings": ""})
    pd.testing.assert_frame_equal(loaded.to_frame(), exported)
    assert loaded.to_frame("alerts").empty and "said_at" in loaded.to_frame("alerts")
    with pytest.raises(critlab.InputError, match="one of layers, findings"):
        loaded.to_frame("chi")


def test_a_plot_shows_itself_or_goes_on_the_users_axes(path):
    loaded = critlab.load(path)
    figure = loaded.plot("chi")
    heights = [1 + bar.get_height() for bar in figure.axes[0].containers[0]]
    assert heights == pytest.approx(loaded.snapshots[-1].chi)
    assert Image.open(io.BytesIO(figure._repr_png_()[0])).width > 600
    own = Figure().add_subplot()
    assert loaded.plot("accuracy", ax=own) is own.figure
    assert list(own.lines[0].get_ydata()) == [each.accuracy for each in loaded.snapshots]
    with pytest.raises(critlab.InputError, match="Did you mean"):
        loaded.plot("acuracy")
