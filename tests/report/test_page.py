"""The HTML page, read back by a parser and by a real browser."""

import base64
import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from critlab.cli.main import main
from critlab.report.readout import title
from critlab.session.records import Alert, Layer
from tests.report.made import MERGING, VANISHING, found, guarded
from tests.report.made_sweep import sweep_folder
from tests.tui.driving import saved

ODD = """</td></title><script>document.body.append("ran"+"!")</script><img src=x>&amp;"'$x^$"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, tag, attribute):
        return [found[attribute] for name, found in self.tags if name == tag]

    def plots(self):
        sources = (base64.b64decode(uri.partition(",")[2]) for uri in self.values("img", "src"))
        texts = ("".join(ElementTree.fromstring(svg).itertext()) for svg in sources)
        return dict(zip(self.values("img", "alt"), texts, strict=True))


@pytest.fixture
def few_plots(monkeypatch):
    """They take nearly all of a page's time."""
    from critlab.report.figures import tiles

    every, kept = tiles.plots_of, ("loss", "diagram")
    monkeypatch.setattr(
        tiles, "plots_of", lambda s: {k: v for k, v in every(s).items() if k in kept}
    )


@pytest.fixture(scope="module")
def odd_page(tmp_path_factory):
    folder, finding = tmp_path_factory.mktemp("page"), replace(VANISHING, layer=ODD, command=ODD)
    made = found(guarded(100, **{"<b>$x^$\x1b": float}), finding, MERGING)
    made.layers = [Layer(ODD, 256, 256), *made.layers[1:]]
    made.config = {ODD: ODD, "corpus": "/home/someone/secret/text.txt"}
    made.alerts, made.notes = [Alert(step=30, finding=finding)], [ODD]
    path = saved(folder, made, "<i>run")
    assert main(["export", str(path), "--to", str(folder / "page.html")]) == 0
    return folder / "page.html"


def test_findings_come_first_and_nothing_is_fetched(odd_page):
    page = Page(odd_page)
    sections = ["findings", "alerts", "plots", "layers", "traces", "options"]
    assert page.values("section", "id") == sections
    assert page.text.index(title(VANISHING)) < page.text.index(MERGING.remedy)
    links = [
        value for _, found in page.tags for key, value in found.items() if key in ("src", "href")
    ]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert "url(" not in page.text and "@import" not in page.text
    assert next(iter(page.plots())) == "Loss" and "Expansion by layer" in page.plots()


def test_users_text_stays_text_and_their_folders_stay_private(odd_page):
    page = Page(odd_page)
    assert not {"script", "i"} & {name for name, _ in page.tags} and "<i>run" in page.text
    assert page.text.count(ODD) >= 6 and r"<b>$x^$\x1b" in page.plots()[r"<b>$x^$\x1b"]
    assert "text.txt" in page.text and "someone" not in page.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_shows_it_as_text(odd_page, tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += f" disable-component-update disable-sync dump-dom{' no-sandbox' * (os.geteuid() == 0)}"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    shown = subprocess.run([*command, odd_page.as_uri()], capture_output=True, timeout=120)
    (tmp_path / "shown.html").write_bytes(shown.stdout)
    page = Page(tmp_path / "shown.html")
    assert "ran!" not in page.text and page.text.count(ODD) == Page(odd_page).text.count(ODD)
    assert page.values("img", "alt") == Page(odd_page).values("img", "alt")


def test_a_comparison_says_which_settings_have_each_finding(tmp_path, few_plots):
    paths = []
    for lr, seed in ((1, 0), (1, 1), (2, 0), (2, 1)):
        made = replace(guarded(50), config={"_lr": lr, "seed": seed, "width": 9})
        made = found(made, VANISHING) if (lr, seed) == (2, 1) else made
        paths.append(str(saved(tmp_path, made, f"{lr}-{seed}")))
    assert main(["compare", *paths, "--to", str(tmp_path / "page.html")]) == 0
    page = Page(tmp_path / "page.html")
    assert "1 failing3 healthy" in page.text and "in 1 of 4 runs_lr=2Each layer" in page.text
    assert "The same in all" in page.text and "_lr=1" in page.plots()["Loss"]


def test_a_sweep_has_its_diagram_and_every_setting(tmp_path, few_plots):
    folder = sweep_folder(tmp_path / "grid", skip=[23])
    assert main(["export", str(folder), "--to", str(tmp_path / "page.html")]) == 0
    page = Page(tmp_path / "page.html")
    assert "23 finished · 1 waiting" in page.text and "Phase diagram" in page.plots()
    assert len([name for name, _ in page.tags if name == "tr"]) == 1 + 12
