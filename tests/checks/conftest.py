import pytest
from checks.cases import CHEAP, design, runs_at

import calib


@pytest.fixture(scope="session")
def emulator():
    return calib.fit_emulator(runs_at(design(40, 1)), CHEAP)
