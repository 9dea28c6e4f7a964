"""The pressure study against quadrature of its posterior, which is a normal cut by a box."""

import numpy as np
import pandas as pd
import pytest

import calib

VARIANTS = ("", "kaon", "flow", "uniform_K0", "uniform_J0", "uniform_Z0", "prior_only", "emulated")
NAMES = ("K0", "J0", "Z0")
NORMALS = np.array([[235, 30], [-200, 200], [-146, 1728]])
BOX = np.array([[145, 325], [-800, 400], [-5330, 5038]])


def exact_marginals(root, variant):
    data = pd.read_csv(root / "studies/pressure/data.csv", comment="#")
    used = {"kaon": data.group == "kaon", "flow": data.group == "flow", "prior_only": data.x < 0}
    data = data[used.get(variant, (data.group == "flow") | (data.x < 2))]
    rho = 0.16 * data.x.to_numpy()
    x = (rho - 0.16) / 0.48
    design = (rho**2 / (rho - 0.16) * np.array([x**2, x**3 / 2, x**4 / 6]) / data.error.to_numpy()).T
    weights = np.array([0 if variant == f"uniform_{name}" else 1 for name in NAMES]) / NORMALS[:, 1] ** 2
    precision = design.T @ design + np.diag(weights)
    centre = np.linalg.solve(
        precision, design.T @ (data.value / data.error).to_numpy() + weights * NORMALS[:, 0]
    )
    reach = 7 * np.sqrt(np.diag(np.linalg.inv(precision)))
    box = np.vstack([[220, 260], BOX[1:]]) if variant == "uniform_K0" else BOX
    edges = np.linspace(np.maximum(box[:, 0], centre - reach), np.minimum(box[:, 1], centre + reach), 161).T
    axes = (edges[:, 1:] + edges[:, :-1]) / 2
    offsets = np.meshgrid(*(axes - centre[:, None]), indexing="ij", sparse=True)
    mass = np.exp(-0.5 * sum(precision[i, j] * offsets[i] * offsets[j] for i in range(3) for j in range(3)))
    for index, name in enumerate(NAMES):
        grid = np.linspace(*edges[index, [0, -1]], 4000)
        density = np.interp(grid, axes[index], mass.sum(axis=tuple({0, 1, 2} - {index})))
        yield name, grid, density / density.sum()


def highest_density(grid, mass, level):
    order = np.argsort(-mass)
    inside = grid[order[np.cumsum(mass[order]) <= level]]
    return inside.min(), inside.max()


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_matches_quadrature(root, variant):
    result = calib.load_study(root / "studies/pressure/study.toml", variant).run(jobs=1)
    assert result.status != "fail"
    for name, grid, mass in exact_marginals(root, variant):
        ours, mean = result.marginals[name], grid @ mass
        sd = np.sqrt((grid - mean) ** 2 @ mass)
        assert ours.mean == pytest.approx(mean, abs=0.1 * sd)
        assert ours.sd == pytest.approx(sd, rel=0.06)
        assert ours.hpd68 == pytest.approx(highest_density(grid, mass, 0.68), abs=0.2 * sd)
        assert ours.hpd90 == pytest.approx(highest_density(grid, mass, 0.90), abs=0.2 * sd)
    bounds = next(check for check in result.checks if check.name == "bounds")
    assert (bounds.status == "warn") == (variant == "uniform_K0")
    if variant == "uniform_K0":
        assert result.marginals["K0"].mode == result.marginals["K0"].hpd68[0] == 220


def test_uncertain_rho0_takes_its_prior_from_the_saturation_study(root):
    saturation = calib.load_study(root / "studies/saturation/study.toml").run().marginals["n0"]
    result = calib.load_study(root / "studies/pressure/study.toml", "uncertain_rho0").run(jobs=1)
    prior = result.findings.prior_draws["rho0"]
    assert np.quantile(prior, [0.025, 0.975]) == pytest.approx(saturation.central95, abs=5e-4)
    assert np.corrcoef(result.posterior["K0"], result.posterior["rho0"])[0, 1] < -0.1
