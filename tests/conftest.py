import subprocess
import sys
from pathlib import Path

import pytest
from workspace import Workspace

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    """Real run tables and sample files, which are kept beside the project and not in it."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the reference data folder ../shared is absent")
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process, which saves a second of imports for each call."""
    from calib.cli import main

    def run(*arguments):
        command = ["calib", *map(str, arguments)]
        monkeypatch.setattr(sys, "argv", command)
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(command, stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def line(tmp_path, cli):
    return Workspace(tmp_path, cli)
