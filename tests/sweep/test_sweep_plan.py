import numpy as np
import pytest

from critlab.errors import InputError
from critlab.session.sweep import read_sweep
from critlab.sweeps.axes import listings, option_axis
from critlab.sweeps.plan import claim_folder, folder_for, plan_sweep, run_config

TANH = {"arch": "mlp", "norm": "none", "activation": "tanh", "data": "noise"}


@pytest.mark.parametrize(
    ("word", "values"),
    [
        ("depth=5,1, 3,3,", [1, 3, 5]),
        ("alpha=0.5:1.5:11", [0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.5]),
        ("depth=1,10:30:3", [1, 10, 20, 30]),
        ("LR=1e-1:1e-4:4:log", [1e-4, 1e-3, 1e-2, 1e-1]),
        ("batch-size=16:128:4:log", [16, 32, 64, 128]),
        ("activation=Tanh,relu", ["tanh", "relu"]),
        ("standardize=on,off", [True, False]),
    ],
)
def test_values(word, values):
    assert option_axis(*listings([word])).values == values


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "nothing to sweep"),
        (["depth"], "KEY=VALUES"),
        (["dept=1"], "Did you mean depth"),
        (["depth="], "no values"),
        (["depth=0,1"], "whole number from 1"),
        (["depth=1:8:4"], "whole numbers"),
        (["lr=1:2"], "FIRST:LAST:COUNT"),
        (["lr=0:1:3:log"], "above 0"),
        (["lr=0:1:999999"], "count of steps"),
        (["lr=0:1:1000", "alpha=0:1:1000"], "limit"),
        (["device=cpu,gpu"], "cannot be swept"),
        (["alpha=1,2", "sigma_w2=1"], "second time"),
        (["width=1,2"], "second time"),
        (["arch=mlp,lenet", "residual=0,1"], "--residual needs"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(words, cause):
    with pytest.raises(InputError, match=cause):
        plan_sweep(words, [{"width": 8}])


def test_an_axis_wins_over_a_file_and_seeds_count_from_seed():
    sweep = plan_sweep(["alpha=1,2"], [{"sigma_w2": 9, "depth": 7}, {"seed": 4}], 2)
    configs = [run_config(sweep, run.point, run.seed) for run in sweep.runs()]
    assert [(c.sigma_w2, c.depth, c.seed) for c in configs] == [
        (2, 7, 4),
        (2, 7, 5),
        (4, 7, 4),
        (4, 7, 5),
    ]
    assert plan_sweep(["seed=9,3"], [{}]).seeds == [3, 9]


def test_the_manifest_holds_the_critical_line_in_the_axis_unit():
    sweep = plan_sweep(["sigma_b2=0.05", "sigma_w2=1,2"], [TANH])
    assert sweep.critical == pytest.approx([1.76095], rel=1e-4)
    sweep = plan_sweep(["alpha=0.5,2"], [TANH | {"activation": "relu"}])
    assert sweep.critical == pytest.approx([1.0], rel=1e-4)


def test_the_default_folder_depends_on_the_runs_and_not_on_their_spelling():
    def folder(word, seeds=None, **options):
        return folder_for(plan_sweep([word], [options], seeds), None)

    same = {
        folder("depth=1,2"),
        folder("depth=2,1", 3, lr="1e-3"),
        folder("depth=1:2:2", device="cpu"),
    }
    others = {folder("depth=1,3"), folder("depth=1,2", lr=0.1), folder("depth=1,2", seed=5)}
    assert len(same) == 1
    assert len(same | others) == 4


def test_a_folder_takes_more_seeds_but_no_other_sweep_and_no_second_process(tmp_path):
    first = claim_folder(plan_sweep(["depth=1,2"], [{}]), tmp_path)
    with pytest.raises(InputError, match="is running"):
        claim_folder(plan_sweep(["depth=1,2"], [{}]), tmp_path)
    first.remove()
    claim_folder(plan_sweep(["depth=1,2"], [{}], 3), tmp_path).remove()
    with pytest.raises(InputError, match="different sweep"):
        claim_folder(plan_sweep(["depth=1,2"], [{"lr": 0.5}]), tmp_path)
    assert (read_sweep(tmp_path).seeds, read_sweep(tmp_path).options) == ([0, 1, 2], {})
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.json"]


def test_a_folder_of_other_sessions_is_left_alone(tmp_path):
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(InputError, match="folder of its own"):
        claim_folder(plan_sweep(["depth=1,2"], [{}]), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["run.json"]


def test_the_trainable_depth_is_six_correlation_depths_by_quadrature():
    options = TANH | {"sigma_b2": 0.05}
    line = dict(plan_sweep(["sigma_w2=1,3", "depth=4,64"], [options]).trainable)
    z, weights = np.polynomial.hermite_e.hermegauss(80)
    weights /= weights.sum()
    for sigma_w2 in (1, 1.5, 2.5, 3):
        q, c = 1.0, 0.5
        for _ in range(1000):
            q = sigma_w2 * weights @ np.tanh(q**0.5 * z) ** 2 + 0.05
        for _ in range(1000):
            u, v = q**0.5 * z[:, None], q**0.5 * (c * z[:, None] + (1 - c**2) ** 0.5 * z)
            c = min(1, (sigma_w2 * weights @ (np.tanh(u) * np.tanh(v)) @ weights + 0.05) / q)
        slope = sigma_w2 * weights @ (np.cosh(u) * np.cosh(v)) ** -2.0 @ weights
        assert line[sigma_w2] == pytest.approx(-6 / np.log(slope), rel=0.03)
    assert plan_sweep(["sigma_w2=1,3", "width=4,64"], [options]).trainable == []
