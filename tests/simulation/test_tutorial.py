import json
import math
import os
import re
import shlex
import sys
from pathlib import Path

import pytest


def test_the_tutorial_recovers_its_source(root, tmp_path, monkeypatch, cli):
    page = (root / "docs/tutorial-campaign.md").read_text()
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE):
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for line in re.findall(r"```sh\ncalib (.*)\n```", page):
        done = cli(*shlex.split(line))
        assert done.returncode == 0, done.stderr

    posterior = json.loads((tmp_path / "results/summary.json").read_text())["parameters"]
    # The data's errors, carried through the closed forms for the two means.
    exact = {"T": (30, 2 * 30 * 4 / math.sqrt(math.pi * 938 * 30 / 2)), "beta": (0.12, 6 / 938)}
    for name, (truth, error) in exact.items():
        assert posterior[name]["mean"] == pytest.approx(truth, abs=0.7 * error)
        assert 0.95 * error < posterior[name]["sd"] < 1.3 * error
    assert (tmp_path / "results/report.html").is_file()
