from pathlib import Path

import pytest
from matplotlib.figure import Figure

from calib.report import page


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Starting workers and rendering figures would take most of the time."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setattr(
        page,
        "save_plot",
        lambda plot, *paths: [
            *map(Path.touch, paths),
            plot.name.startswith("confirmation") and plot.draw(Figure()),
        ],
    )
