"""`make` installs the CUDA that both the driver and every card can run."""

import os
import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.mark.parametrize(
    ("cuda", "cards", "extra"),
    [
        ("13.0", "9.0", "cuda13"),
        ("13.0", "7.5 12.0", "cuda13"),
        ("13.0", "7.0", "cuda12"),
        ("13.1", "8.0 6.1", "cuda12"),
        ("12.4", "9.0", "cuda12"),
    ],
)
def test_the_extra_suits_the_driver_and_the_cards(tmp_path, pytestconfig, cuda, cards, extra):
    program = tmp_path / "nvidia-smi"
    answer = f'if [ "$1" ]; then printf "%s\\n" {cards}; else echo "CUDA Version: {cuda} |"; fi'
    program.write_text(f"#!/bin/sh\n{answer}\n")
    program.chmod(0o755)
    commands = subprocess.check_output(
        ["make", "--dry-run", "install", f"VENV={tmp_path / 'venv'}"],
        cwd=pytestconfig.rootpath,
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert re.findall(r"\[figures,(\w+)\]", commands) == [extra]
