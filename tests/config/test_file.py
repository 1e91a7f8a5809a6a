import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from critlab.config import OPTIONS, make_config
from critlab.config.file import toml_options
from critlab.errors import InputError
from critlab.runs.task import file_options
from critlab.session.files import save
from tests.report import made

CLEAN = 'depth = 8\nsigma_w2 = 1.5\nactivation = "tanh"\nstandardize = false\n'
MEANT = {"depth": 8, "sigma_w2": 1.5, "activation": "tanh", "standardize": False}


def options(folder, content):
    (folder / "run.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return toml_options(folder / "run.toml")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# Größe\n\n" + CLEAN.replace("sigma_w2", "Sigma-W2").replace("tanh", "Tanh"),
        'standardize = false\n[network]\ndepth = 8\nactivation = "tanh"\n[Start]\nalpha = 0.75',
    ],
)
def test_files_as_people_save_them_mean_the_same(tmp_path, content):
    assert options(tmp_path, content) == MEANT


def test_paths_are_relative_to_the_file(tmp_path):
    found = options(tmp_path, "data = 'd/x.npz'\nweights = 'w.npz'\nout = 'o.json'")
    assert list(found.values()) == [str(tmp_path / name) for name in ("d/x.npz", "w.npz", "o.json")]
    assert options(tmp_path, "data = 'MNIST'") == {"data": "mnist"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("detph = 3", "Unknown option 'detph'. Did you mean depth"),
        ("depth = 'deep'", "--depth must be a whole number"),
        ("depth = [1, 2]", "--depth must be a whole number"),
        ("depth = 3\n[network]\ndepth = 4", "twice"),
        ("depth: 3", "not valid TOML.*line 1"),
        ("lr = nan", "--lr must be a number"),
        ("depth = " + "9" * 5000, "not valid TOML"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("#" * 2**21, "over 1 MB"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"run\.toml.*{cause}"):
        options(tmp_path, content)


def test_a_session_gives_its_options_but_never_its_place(tmp_path):
    ran = {"preset": "relu50", "seed": 4, "device": "gpu:3", "out": "old.json", "theme": "light"}
    save(made.session(made.snapshot([1.0] * 3), options=ran), tmp_path / "old.json")
    again = make_config(file_options(tmp_path / "old.json"))
    assert again == make_config({"preset": "relu50", "seed": 4, "depth": 3})


def test_a_session_of_a_users_own_model_cannot_be_run(tmp_path):
    save(made.session(made.snapshot([1.0])), tmp_path / "own.json")
    with pytest.raises(InputError, match="not trained by critlab"):
        file_options(tmp_path / "own.json")


def test_any_text_gives_a_config_or_a_clear_error(tmp_path):
    values = [
        "1",
        "-1",
        "0.5",
        "inf",
        "true",
        "''",
        "'~nobody0'",
        '"\\u0000"',
        "[]",
        "{}",
        "12:00:00",
    ]
    line = st.builds("{} = {}".format, st.sampled_from([*OPTIONS]), st.sampled_from(values))

    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(st.lists(line, max_size=2).map("\n".join) | st.text() | st.binary())
    def check(content):
        try:
            assert make_config(options(tmp_path, content)).depth >= 1
        except InputError as error:
            assert "\n" not in str(error)

    check()
