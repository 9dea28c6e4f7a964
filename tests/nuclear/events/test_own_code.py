"""The route from a user's own transport code to a FOPI fit: event files, a campaign, and the posterior."""

import runpy
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from nuclear.events.test_urqmd_campaign import edit
from scipy import integrate

import calib
from calib.nuclear.flow.output import FlowOutput
from calib.report import page


def mock(root, path, name):
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{root}/tests/nuclear/events/{name}" "$@"\n')
    path.chmod(0o755)


def test_events_from_urqmd_give_the_posterior_of_their_known_truth(root, tmp_path, cli, monkeypatch):
    folder = shutil.copytree(root / "simulations/urqmd", tmp_path / "urqmd")
    study = shutil.copytree(root / "studies/fopi-own", tmp_path / "study") / "study.toml"
    missing = cli("check", study)
    assert (missing.returncode, "runs.csv" in missing.stderr) == (2, True)

    mock(root, folder / "urqmd", "mock_urqmd.py")
    (folder / "tables.dat").touch()
    for number, keyword in enumerate(("K0_", "MS_", "F__"), 91):
        edit(folder / "input.txt", f"^{keyword}", f"ctp {number}")
    edit(folder / "campaign.toml", r"^(events\w*) = \d+", r"\1 = 24")
    edit(folder / "campaign.toml", r"values = \[([\d.]+),.* ([\d.]+)\]", r"low = \1, high = \2")
    edit(folder / "campaign.toml", 'kind = "grid"\ntest_runs = 20', 'kind = "lhs"\nruns = 14')
    done = cli("simulate", folder / "campaign.toml", "--out", folder / "out", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    shutil.copy(folder / "out/runs.csv", study.parent)
    assert cli("check", study).returncode == 0

    edit(study, "^# (hold_out|ut0) =", r"\1 =")
    monkeypatch.setattr(page, "save_plot", lambda plot, *paths: [path.touch() for path in paths])
    done = cli("run", study, "--out", tmp_path / "results", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    result = calib.load_result(tmp_path / "results")
    for name, true in {"m_star": 0.75, "F": 0.85}.items():
        assert result.marginals[name].median == pytest.approx(true, abs=0.02)
        assert result.marginals[name].sd < 0.03
    assert result.parameters["learned"].to_dict() == {"K0": False, "m_star": True, "F": True}
    assert result.verdicts.status["model_error"] == "pass"
    assert {"flow_of_the_runs.png", "v2nq.png"} <= {path.name for path in tmp_path.glob("results/figures/*")}


def test_the_data_are_fopis_own(root):
    own, published = ((root / "studies" / name / "data.csv").read_text() for name in ("fopi-own", "fopi-400"))
    assert own == published


def energy(u, A, B, tau, C, Lambda):
    """Of cold matter in SMASH's potential, from the distribution of the distance between two points in a ball."""
    fermi = (1.5 * np.pi**2 * 0.168 * u) ** (1 / 3)
    kinetic = integrate.quad(lambda x: 3 * x**2 * (np.hypot(938, 197.327 * fermi * x) - 938), 0, 1)[0]
    pairs = integrate.quad(
        lambda s: 3 * s**2 * (1 - 0.75 * s + s**3 / 16) / (1 + (fermi * s / Lambda) ** 2), 0, 2
    )[0]
    return kinetic + A * u / 2 + B * u**tau / (tau + 1) + C * u * pairs


def saturation(**potential):
    """The energy, its slope, K0 and m*/m."""
    below, at, above = (energy(u, **potential) for u in (0.998, 1, 1.002))
    fermi, reach = (1.5 * np.pi**2 * 0.168) ** (1 / 3), potential["Lambda"]

    def slope(cosine, k):
        squared = fermi**2 + k**2 - 2 * fermi * k * cosine
        return -3 * k**2 / fermi**3 * (fermi - k * cosine) / reach**2 / (1 + squared / reach**2) ** 2

    gradient = 2 * potential["C"] * integrate.dblquad(slope, 0, fermi, -1, 1)[0]
    mass = 1 / (1 + 938 * gradient / (197.327**2 * fermi))
    return at, (above - below) / 0.004, 9 * (above + below - 2 * at) / 0.002**2, mass


@pytest.mark.parametrize(("K0", "m_star"), [(180, 0.6), (180, 1), (244, 0.8), (380, 0.6), (380, 1)])
def test_smashs_potential_has_the_properties_asked_for(root, K0, m_star):
    coefficients = runpy.run_path(str(root / "simulations/smash/run.py"))["coefficients"]
    assert saturation(**coefficients(K0, m_star)) == pytest.approx((-16, 0, K0, m_star), abs=2e-3)


def test_smashs_own_example_has_the_incompressibility_that_it_states():
    """The coefficients of input/potentials/config.yaml, so the formula above is SMASH's."""
    found = saturation(A=-15.43675, B=42.57916, tau=2.17490, C=-63.10523, Lambda=2.11952)
    assert found[:3] == pytest.approx((-16, 0, 348.2), abs=1.5)


def test_the_smash_campaign_gives_the_columns_of_the_study(root, tmp_path, cli):
    folder = shutil.copytree(root / "simulations/smash", tmp_path / "smash")
    mock(root, folder / "smash", "mock_smash.py")
    edit(folder / "campaign.toml", r"^(events\w*) = \d+", r"\1 = 4")
    edit(folder / "campaign.toml", "runs = 60\ntest_runs = 10", "runs = 2")
    done = cli("simulate", folder / "campaign.toml", "--out", folder / "out", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    runs = pd.read_csv(folder / "out/runs.csv").sort_values("F")
    fitted = calib.read_data(root / "studies/fopi-own/data.csv").observables
    assert {*fitted} < {*FlowOutput(energy=0.4, nuclei=(197, 197)).columns} < {*runs}
    assert np.isfinite(runs[list(fitted)].to_numpy()).all()
    configs = [yaml.safe_load(path.read_text()) for path in (folder / "out").rglob("config.yaml")]
    configs.sort(key=lambda config: config["Collision_Term"]["Cross_Section_Scaling"])
    for config, run in zip(configs, runs.itertuples(), strict=True):
        skyrme, momentum = (config["Potentials"][name] for name in ("Skyrme", "Momentum_Dependence"))
        found = saturation(A=skyrme["Skyrme_A"], B=skyrme["Skyrme_B"], tau=skyrme["Skyrme_Tau"], **momentum)
        scaling = config["Collision_Term"]["Cross_Section_Scaling"]
        assert (*found[2:], scaling) == pytest.approx((run.K0, run.m_star, run.F), rel=1e-4)
