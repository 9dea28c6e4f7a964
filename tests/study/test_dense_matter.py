import runpy

import numpy as np
import pytest

import calib
from calib.study.file.loading import variant_names


def test_every_variant_is_sound(root):
    file = root / "studies/dense-matter/study.toml"
    for variant in "", *variant_names(file):
        outline = calib.load_study(file, variant).outline()
        assert [notice.message for notice in outline.notices if notice.status != "pass"] == []
        assert [term.name for term in outline.terms] == ["pressure", "250", "400"]


def test_the_curves_are_derivatives_of_the_energy(root):
    matter = runpy.run_path(str(root / "studies/dense-matter/matter.py"))
    n, rho0, stiffness = np.linspace(1, 4.6, 4001), 0.155, {"K0": 210, "J0": -250, "Z0": 300}
    energy = matter["energy"](n, -16, **stiffness)
    pressure = rho0 * n**2 * np.gradient(energy, n, edge_order=2)
    squared = np.gradient(pressure, rho0 * n * (938.92 + energy), edge_order=2)
    assert matter["pressure"](n, rho0=rho0, **stiffness) == pytest.approx(pressure, abs=1e-3)
    assert matter["sound_speed_squared"](n, -16, **stiffness) == pytest.approx(squared, abs=1e-3)
    allowed = matter["causal"](
        np.full(3, -16), np.full(3, 210), np.array([-250, 400, -800]), np.array([300, 5000, 0])
    )
    assert allowed.tolist() == [True, False, False]
