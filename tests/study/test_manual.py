"""The manual's examples, run as they are printed.

A test marked `follows` runs a page's steps. One marked `takes` gets fragments of a page, and supplies what they lack.
"""

import gzip
import inspect
import json
import os
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import examples as manual
import numpy as np
import pandas as pd
import pytest
from examples import DOCS
from matplotlib import pyplot
from matplotlib.figure import Figure
from nuclear.events.made_up import f14, make_event, oscar
from scipy import integrate, stats

import calib
from calib.core.settings import parse
from calib.report import page as report

follows, takes, long, slow = pytest.mark.follows, pytest.mark.takes, pytest.mark.long, pytest.mark.slow
ROOT = DOCS.parent
PAGES = [*sorted(DOCS.glob("*.md")), *ROOT.glob("simulations/*/README.md"), ROOT / "CONTRIBUTING.md"]
URQMD = "../simulations/urqmd/README.md"


def fragment(page, word):
    (found,) = (
        each
        for each in manual.examples(DOCS / page)
        if word in each.text and each not in manual.steps(DOCS / page)
    )
    return found


def not_run(page):
    """The examples that no test of this file answers for."""
    run = []
    for test in (test for name, test in globals().items() if name.startswith("test_")):
        for mark in getattr(test, "pytestmark", ()):
            if mark.name in ("follows", "takes") and (DOCS / mark.args[0]).resolve() == page:
                assert {"follows": "follow", "takes": "taken"}[mark.name] in inspect.signature(
                    test
                ).parameters
                run += [fragment(page, word) for word in mark.args[1:]] or manual.steps(page)
    return [
        each.text
        for each in manual.examples(page)
        if each.language not in ("text", "csv") and each not in run
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_is_run(page):
    text = page.read_text("utf-8")
    assert text.count("```") == 2 * len(manual.examples(page)), "a block is indented, or names no language"
    assert not re.search(r"\n\n {4,}\S", re.sub(r"```.*?```", "", text, flags=re.DOTALL)), (
        "a block has no fence"
    )
    assert not_run(page) == []


def test_an_example_without_a_test_is_found(monkeypatch):
    new, listed = manual.Example("", "", "toml", "seed = 2\n"), manual.examples
    monkeypatch.setattr(manual, "examples", lambda page: [*listed(page), new])
    assert not_run(DOCS / "start.md") == [new.text]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, request):
    """An empty folder, and this Python on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent)]), os.pathsep)
    # Starting workers and rendering figures would take most of the time, and other tests do both.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    if request.function is not test_start:
        monkeypatch.setattr(
            report, "save_plot", lambda plot, *paths: [plot.draw(Figure()), *map(Path.touch, paths)]
        )
    yield
    pyplot.close("all")


@pytest.fixture
def follow(request, cli):
    """Follows each page that the test is marked with, from the top. Returns the last one's Python names."""

    def run():
        for mark in reversed(list(request.node.iter_markers("follows"))):
            names = manual.follow(page := DOCS / mark.args[0], command)
            assert [written for _, written in manual.images(page) if not Path(written).exists()] == []
        return names

    def command(*arguments):
        run.done.append(cli(*arguments))
        return run.done[-1]

    run.done = []
    return run


@pytest.fixture
def taken(request):
    page, *words = request.node.get_closest_marker("takes").args
    return [fragment(page, word).text for word in words]


def write(name, *parts, mode=0o644):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(parts), encoding="utf-8")
    path.chmod(mode)


def script(name, body):
    write(name, "#!/bin/sh", body, mode=0o755)


def edit(name, pattern, replacement):
    text, count = re.subn(pattern, replacement, Path(name).read_text("utf-8"), flags=re.MULTILINE)
    assert count
    write(name, text)


def block(page, language, number=0):
    return [each.text for each in manual.examples(DOCS / page) if each.language == language][number]


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text("utf-8"))


def study_of(*parts):
    write("study.toml", *parts)
    return calib.load_study("study.toml")


def flat():
    """The line of a study that leaves its prior as it is."""
    write("flat.py", "def flat(**parameters):\n    return 0 * sum(parameters.values())")
    return 'likelihood.function = "flat.py:flat"'


@pytest.fixture
def shipped():
    for name in "studies", "simulations", "emulators":
        shutil.copytree(ROOT / name, name)


@pytest.fixture
def two_tables():
    rng = np.random.default_rng(0)
    k0, f = (each.ravel() for each in np.meshgrid(np.linspace(180, 380, 6), np.linspace(0.6, 1, 5)))
    runs = {
        "K0": k0,
        "F": f,
        "v1": rng.normal(0.001 * k0 + 0.15 * f, 0.004),
        "v2": rng.normal(-0.09 * f, 0.002),
    }
    pd.DataFrame(runs | {"v1_error": 0.004, "v2_error": 0.002}).to_csv("runs.csv", index=False)
    write("data.csv", block("new-study.md", "text", 1))


F_OF_TWO_TABLES = pytest.approx(0.071 / 0.09, abs=0.02)
K0_AND_F = "[parameters]\nK0 = { low = 180, high = 380 }\nF = { low = 0.6, high = 1 }"

# The start and the tasks


@follows("start.md")
@takes("start.md", "amplitude = {", "def predict")
def test_start(follow, taken):
    result = follow()["result"]
    assert follow.done[1].stderr == block("start.md", "text")
    assert block("start.md", "text").startswith(str(result))
    exec(taken[1], shown := {"np": np})
    assert shown["predict"](10, 2, 1) == runpy.run_path("decay/model.py")["predict"](10, 2, 1)
    assert Path("decay/data.csv").read_text("utf-8").startswith(block("start.md", "csv"))
    assert (
        tomllib.loads(taken[0]).items() <= tomllib.loads(Path("decay/study.toml").read_text("utf-8")).items()
    )
    assert summary_of("decay/results")["curves"]["surviving"]["median"][-1] == pytest.approx(
        np.exp(-8 / 2.49), rel=0.02
    )


@slow
@takes("start.md", "pip install")
def test_the_start_installs(taken, monkeypatch):
    subprocess.run(["git", "clone", "--quiet", ROOT, "."], check=True)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    commands = f"{taken[0]}{block('start.md', 'sh', 1)}command -v calib"
    printed = subprocess.run(["bash", "-ec", commands], check=True, capture_output=True, text=True)
    assert printed.stderr.endswith(block("start.md", "text"))
    assert printed.stdout.splitlines()[-1] == f"{Path.cwd()}/.venv/bin/calib"


@follows("new-study.md")
@long
def test_new_study(two_tables, follow):
    follow()
    assert summary_of("my-study/results")["parameters"]["F"]["mean"] == F_OF_TWO_TABLES


@follows("tutorial-campaign.md")
@follows("suggest.md")
@long
def test_a_slow_simulator_and_its_suggested_runs(follow):
    names = follow()
    # The data's errors, carried through the closed forms for the two means.
    exact = {"T": (30, 2 * 30 * 4 / np.sqrt(np.pi * 938 * 30 / 2)), "beta": (0.12, 6 / 938)}
    for folder in "results/earlier/1", "results":
        for name, (truth, error) in exact.items():
            found = summary_of(folder)["parameters"][name]
            assert found["mean"] == pytest.approx(truth, abs=0.7 * error)
            assert 0.95 * error < found["sd"] < 1.3 * error
    assert len(pd.read_csv("runs/runs.csv")) == 40
    assert names["posterior"]["T"].mean() == pytest.approx(30, abs=0.8)


@follows("slow-model.md")
def test_a_slow_function_is_confirmed_and_equals_importance_sampling(follow):
    follow()
    summary, solve, data = (
        summary_of("results"),
        runpy.run_path("scatter.py")["phase_shifts"],
        pd.read_csv("data.csv"),
    )
    ours, rng = pd.read_csv("results/samples.csv"), np.random.default_rng(0)
    proposal = stats.multivariate_t(ours.mean(), 1.3 * ours.cov(), df=5)
    draws = proposal.rvs(1500, rng)
    draws = draws[((draws > [35, 2.5, 0.3]) & (draws < [60, 3.8, 0.9])).all(axis=1)]
    misses = np.array([list(solve(*draw).values()) for draw in draws]) - data.value.to_numpy()
    weights = np.exp(-0.5 * np.sum(misses**2, axis=1) - proposal.logpdf(draws))
    for name, values in zip(ours, draws.T, strict=True):
        sd = np.cov(values, aweights=weights) ** 0.5
        assert ours[name].mean() == pytest.approx(np.average(values, weights=weights), abs=0.25 * sd)
        assert ours[name].std() == pytest.approx(sd, rel=0.2)
    assert summary["model_calls"] < 50
    assert (summary["status"], summary["confirmation"]["runs"]) == ("pass", 10)


@follows("outside-results.md")
def test_outside_results_equal_weighted_draws_of_the_prior(follow):
    follow()
    rng = np.random.default_rng(1)
    s0, slope = rng.multivariate_normal([32, 60], [[4, 35], [35, 625]], 400_000).T
    k = rng.normal(-100, 100, len(s0))
    low, high = (s0 + slope * u + k * u**2 / 2 for u in (-0.4 / 3, 1 / 3))
    weights = stats.norm.pdf((low - 24) / np.where(low > 24, 2, 0.7)) * stats.norm.cdf((50 - high) / 3)
    weights *= (slope + k / 3 > 0) * stats.norm.pdf(0.1 + 0.0015 * slope, 0.19, 0.02)
    for name, draws in ("S0", s0), ("L", slope), ("K_sym", k):
        found = summary_of("results")["parameters"][name]
        assert found["mean"] == pytest.approx(np.average(draws, weights=weights), abs=0.06 * found["sd"])
        assert found["sd"] == pytest.approx(np.cov(draws, aweights=weights) ** 0.5, rel=0.04)


@follows("neutron-star.md")
def test_neutron_stars_equal_quadrature(follow):
    names = follow()
    assert len(block("neutron-star.md", "python", 1).splitlines()) <= 30
    grid = np.meshgrid(np.linspace(15, 60, 29), np.linspace(2.2, 3.5, 27))
    stars = pd.DataFrame(map(names["solve"], *map(np.ravel, grid)))
    density = stats.norm.cdf(stars["M_max"], 2.01, 0.04)
    for row, (top, *radii) in enumerate(stars.to_numpy()):
        # Each curve goes on to its true largest mass, which the study knows only to half a step.
        masses, known = np.linspace(1, np.clip(top, 1.01, 2.6), 200), np.isfinite(radii)
        curve = np.interp(masses, names["MASSES"][known], np.array(radii)[known]) if known.any() else 0
        for (mass, radius), (mass_sd, radius_sd) in names["stars"].values():
            density[row] *= np.mean(
                stats.norm.pdf(masses, mass, mass_sd) * stats.norm.pdf(curve, radius, radius_sd)
            )
    mass, pressure, radius = (
        integrate.trapezoid(integrate.trapezoid(np.reshape(density * values, (27, 29)))) / (26 * 28)
        for values in (1, grid[0].ravel(), stars["R1.4"].fillna(0).to_numpy())
    )
    result = names["result"]
    assert result.status != "fail"
    assert result.summary()["curves"]["radius"]["median"][4] == pytest.approx(radius / mass, abs=0.1)
    assert result.posterior["p2"].mean() == pytest.approx(pressure / mass, abs=0.5)
    assert result.posterior.evidence.log == pytest.approx(np.log(mass), abs=0.1)


@follows("figures.md")
@long
def test_figures(line, follow):
    more = "def line(x, a, b):\n    return a + b * x\n"
    more += "def bent(a, b):\n    return {f'y_{t}': a + b * t**1.2 for t in range(1, 7)}\n"
    line.write("model.py", Path("model.py").read_text() + more)
    line.add(
        '[sampler]\ness = 1000\n[curves.line]\nfunction = "model.py:line"\nx = { low = 0, high = 7, points = 5 }'
    )
    theirs = np.random.default_rng(0).normal([1, 0.2, 0.25], 0.05, (1000, 3))
    pd.DataFrame(theirs, columns=["a", "b", "slope"]).to_csv("theirs.csv", index=False)
    calib.load_study(line.study).run("results")
    results = dict(zip(["default", "bent"], follow()["results"].values(), strict=True))
    assert summary_of("compared/average")["average"] == calib.average(results).summary()["average"]
    assert (
        calib.load_result("compared/average").summary()["average"]
        == summary_of("compared/average")["average"]
    )
    assert "Weights" in Path("compared/comparison.html").read_text()
    line.add('[variants.fewer]\ndata.hold_out = ["y_6"]')
    refused = line.cli("compare", line.study, "--out", "no", "--average", "stacking")
    assert "'fewer' and 'default' cannot" in refused.stderr


def test_the_notebook():
    names = {}
    for cell in json.loads((DOCS / "tour.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    for name, true in names["truth"].items():
        low, high = names["result"].marginals[name].central95
        assert low < true < high


# The studies


def printed_row(page, start):
    """The first number in each further cell of the row that starts so."""
    (row,) = re.findall(
        rf"^\| {re.escape(start)}[^|]*\|(.*)\|$", (DOCS / page).read_text("utf-8"), re.MULTILINE
    )
    return [float(cell.split()[0].replace("−", "-")) for cell in row.split("|")]


def assert_printed(folder, kind, names, row):
    found = summary_of(folder)["parameters"]
    for name, printed in zip(names, row, strict=False):
        assert found[name][kind] == pytest.approx(printed, abs=0.12 * found[name]["sd"])


@slow
@follows("fopi.md")
def test_fopi(shipped, follow):
    follow()
    assert_printed("results/fopi-400", "median", ["K0", "m_star", "F"], printed_row("fopi.md", "**0.4 GeV"))
    centre = {"K0": [240], "m_star": 0.8, "F": 0.8}
    fresh, kept = (
        calib.load_emulator(where / "emulators/qmd-400.nc").predict(centre) for where in (Path(), ROOT)
    )
    assert np.all(abs(fresh.mean - kept.mean) < kept.sd)


@slow
@follows("dense-matter.md")
def test_dense_matter(shipped, follow):
    follow()
    assert_printed(
        "results/dense-matter", "median", ["K0", "J0", "Z0"], printed_row("dense-matter.md", "all sources")
    )


@slow
@follows("pressure.md")
def test_pressure(shipped, follow):
    follow()
    for folder in "results/pressure", "results/pressure-variants/emulated":
        assert_printed(folder, "mean", ["K0", "J0", "Z0"], printed_row("pressure.md", "this study"))


def test_the_pressure_script():
    runpy.run_path(str(ROOT / "studies/pressure/run.py"))
    assert summary_of("results/pressure")["parameters"]["K0"]["mean"] == pytest.approx(189.6, abs=1.6)


@follows("saturation.md")
@takes("saturation.md", "giuliani.csv")
@long
def test_saturation(shipped, follow, taken):
    follow()
    assert_printed(
        "results/saturation", "mean", ["n0", "E0", "S_v", "L"], printed_row("saturation.md", "here")
    )
    study = "studies/saturation/study.toml"
    edit(study, r'^\[mixture.constraints."Giuliani[\s\S]*?\n\n', taken[0])
    write("studies/saturation/giuliani.csv", "E0,n0", "-16.2,0.150", "-16.4,0.152")
    (entry,) = (each for each in calib.load_study(study).mixture.constraints if "Giuliani" in each.name)
    assert entry.mean == pytest.approx([0.151, -16.3])


# The methods


@follows("emulator.md")
@takes("emulator.md", "cheap_runs")
def test_emulator(two_tables, follow, taken):
    assert follow()["prediction"]["v1"] == pytest.approx([0.32, 0.36], abs=0.005)
    pd.read_csv("runs.csv").eval("v1 = 2 * v1")[::2].to_csv("coarse.csv", index=False)
    study = study_of('data.file = "data.csv"\nemulator.kernel = "rbf"', K0_AND_F, *taken)
    assert study.calibration().terms[0].model.choice.cheap.runs == 15


@takes("emulator.md", "model.py:features", "def features")
def test_features_of_an_emulator(taken):
    write("model.py", taken[1])
    runs = pd.DataFrame(
        np.random.default_rng(0).uniform(0.1, 0.3, (20, 3)), columns=["T_kink", "at_kink", "slope"]
    )
    runs.eval("v2 = at_kink + slope * abs(0.2 - T_kink)").to_csv("runs.csv", index=False)
    write("data.csv", "observable,value,error", "v2,0.2,0.01")
    head = 'model.runs = "runs.csv"\ndata.file = "data.csv"\nparameters = { T_kink = {}, at_kink = {}, slope = {} }'
    emulator = study_of(head, taken[0]).calibration().terms[0].model
    assert emulator.predict({"T_kink": 0.2, "at_kink": 0.2, "slope": 0.2})["v2"] == pytest.approx(
        0.2, abs=2e-4
    )


@follows("inference.md")
def test_inference(two_tables, follow):
    assert follow()["posterior"]["F"].mean() == F_OF_TWO_TABLES


@takes("errors.md", 'size = "miss"', "share")
def test_a_discrepancy_and_a_fitted_share(taken):
    write("model.py", "def predict():\n    return {'near': 1.0, 'far': 2.0}")
    write("data.csv", "observable,value,error,x", "near,1.1,0.1,0", "far,2.4,0.1,0.5")
    head = 'model.function = "model.py:predict"\ndata.file = "data.csv"'
    shared = study_of(head, taken[1]).calibration().likelihood.log_likelihood({"share": np.array([0.3])})
    assert shared == pytest.approx(
        [stats.multivariate_normal.logpdf([0.1, 0.4], cov=0.007 * np.eye(2) + 0.003)]
    )
    study = study_of(head, taken[0])
    shape = np.outer([1, 2], [1, 2]) * np.exp(-0.5 * (1 - np.eye(2)))
    assert study.calibration().likelihood.log_likelihood({"miss": np.array([0.2])}) == pytest.approx(
        [stats.multivariate_normal.logpdf([1.1, 2.4], [1, 2], 0.01 * np.eye(2) + 0.04 * shape)]
    )


@takes("errors.md", "masses.csv")
def test_unmeasured_masses(taken):
    N, Z = np.mgrid[:7, :7].reshape(2, -1)
    true = 10 + np.sin(N / 2) + np.cos(Z / 2)
    table = pd.DataFrame({"observable": [f"m{row}" for row in range(49)], "N": N, "Z": Z})
    table.assign(value=true, error=0.01).drop(index=24).to_csv("masses.csv", index=False)
    table.loc[[24]].to_csv("unmeasured.csv", index=False)
    write("model.py", "def predict(a):\n    return {f'm{row}': a for row in range(49)}")
    head = 'model.function = "model.py:predict"\nparameters.a = { prior = "uniform", low = 0, high = 20 }'
    draws = study_of(head, *taken).run(jobs=1).predictions.m24
    assert abs(draws.mean() - true[24]) < 3 * draws.std() < 0.2


@follows("validation.md")
@long
def test_validation(follow):
    assert follow()["posterior"]["tau"].mean() == pytest.approx(2.49, abs=0.02)
    assert summary_of("results")["closure"]["fits"] == 100


@takes("priors.md", "correlations", "def allowed", "their_samples.csv")
def test_tied_priors_and_outside_samples(taken):
    tied, allowed, external = taken
    write("model.py", allowed, "def radius(L):\n    return {'R14': 9 + 0.05 * L}")
    np.savetxt("their_samples.csv", np.random.default_rng(0).normal(12, 0.2, 2000), header="radius")
    study = study_of('derived.function = "model.py:radius"', tied, external)
    s0, slope = study.calibration().parameters.draw(2000, np.random.default_rng(0)).T
    assert 0.99 < np.max(slope / (3 * s0)) < 1
    assert np.corrcoef(s0, slope)[0, 1] == pytest.approx(0.7, abs=0.05)
    assert study.run().posterior["L"].std() == pytest.approx((20**-2 + 4**-2) ** -0.5, rel=0.06)


@takes("priors.md", "star_*")
def test_samples_along_a_curve(taken):
    write("model.py", "def radius(x, r):\n    return r + 0 * x")
    for seed in range(2):
        draws = np.random.default_rng(seed).normal([1.4, 12.8], [0.1, 0.8**0.5], (3000, 2))
        draws[:500, 1] += np.linspace(9, 0, 500)
        np.savetxt(f"star_{seed}.txt", draws, header="mass radius")
    curve = 'curves.radius = { function = "model.py:radius", x = { low = 1, high = 2 } }'
    radius = study_of("parameters.r = { low = 8, high = 18 }", curve, *taken).run().posterior["r"]
    assert (radius.mean(), radius.std()) == pytest.approx((13, 1), abs=0.06)


@takes("priors.md", "L_sym")
def test_samples_as_a_prior(taken):
    rng = np.random.default_rng(0)
    theirs = rng.multivariate_normal([240, 60], [[400, 160], [160, 100]], 400)
    pd.DataFrame(theirs, columns=["K0", "L_sym"]).to_csv("theirs.csv", index=False)
    write("saturation/study.toml", block("mixtures.md", "toml"), "draws = 1000\nrealisations = 8000")
    k0, slope, rho0, _ = study_of(flat(), *taken).calibration().parameters.draw(2000, rng).T
    assert np.corrcoef(k0, slope)[0, 1] == pytest.approx(0.8, abs=0.05)
    assert 0.15 < rho0.min() < 0.152


@follows("mixtures.md")
def test_mixtures(follow):
    names = follow()
    assert summary_of("results")["parameters"]["n0"]["mean"] == pytest.approx(
        (0.16 + 0.16 + 0.16108) / 3, abs=2e-5
    )
    assert names["posterior"].predictive("n0").quantile([names["below"] / 10**6]) == pytest.approx(
        [0.155], abs=1e-4
    )


@slow
@follows("transport-model.md")
def test_the_transport_models_commands(follow):
    follow()
    assert re.search(r"^events +2000", follow.done[0].stdout, re.MULTILINE)
    assert json.loads(follow.done[1].stdout)["nuclei"] == [96, 96]


@takes("transport-model.md", "strata")
def test_the_transport_model_in_a_campaign(taken):
    fixed = "K0.value = 240\nm_star.value = 0.8\nF.value = 1"
    write("campaign.toml", "[parameters]", fixed, '[design]\nkind = "grid"\nevents = 40', *taken)
    (row,) = pd.read_csv(calib.simulate("campaign.toml", "out").runs).to_dict("records")
    assert row["v11_b0.25-0.45_ut0.4"] > 0


def events(first):
    """Made up, and spread over the b0 classes."""
    return [make_event(np.random.default_rng([first, row]), 150, 0.3 + 0.6 * row) for row in range(12)]


@follows("flow.md")
@takes("flow.md", "[simulator]")
def test_flow(follow, taken):
    for first in 1, 2:
        write(f"{first}.f14", f14(events(first)))
        Path(f"run{first}.f14.gz").write_bytes(gzip.compress(Path(f"{first}.f14").read_bytes()))
    write("particle_lists.oscar", oscar(events(1)))
    names = follow()
    assert re.search(
        rf"^v11 +{names['value']:.4f}  \+- {names['error']:.4f}", follow.done[0].stdout, re.MULTILINE
    )
    assert names["covariance"].shape == (8, 8)
    assert json.loads(follow.done[1].stdout)["events"] == 6

    script("transport", 'cp "$(dirname "$0")/$1.f14" .')
    write("campaign.toml", '[parameters]\nK0.values = [1, 2]\n[design]\nkind = "grid"\nevents = 12', *taken)
    table = pd.read_csv(calib.simulate("campaign.toml", "out").runs)
    assert {name.split("_")[0] for name in table.columns[4:]} == {"v11", "v2nq", "vartl"}
    assert len(table.dropna()) == 2


# The reference

ADDS = """awk "BEGIN { print \\"observable,value\\"; print \\"y,\\" $1 + $2 }" > result.csv"""
A_AND_B = "[parameters]\na = { low = 0, high = 1 }\nb.value = 0.16\n[design]\nruns = 3"


@follows("campaigns.md")
def test_campaigns(follow):
    script("simulator", ADDS)
    for first, name in enumerate(["soft-1.f14", "soft-2.f14.gz", "hard-1.f14", "hard-2.f14"]):
        write(f"out/{name}", f14(events(first)))
    Path("out/soft-2.f14.gz").write_bytes(gzip.compress(Path("out/soft-2.f14.gz").read_bytes()))
    table = pd.read_csv(follow()["outcome"].runs)
    assert table["a"].tolist()[20:] == [0.31, 0.35]
    assert table["y"].tolist() == pytest.approx(table["a"] + 0.16, abs=1e-5)
    assert pd.read_csv("runs.csv")["K0"].tolist() == [200, 380]


@takes("campaigns.md", "def run")
def test_a_function_as_the_simulator(taken):
    write("model.py", *taken)
    write("campaign.toml", A_AND_B, '[simulator]\nfunction = "model.py:run"')
    table = pd.read_csv(calib.simulate("campaign.toml", "out").runs)
    assert table["y"].tolist() == pytest.approx(table["a"] ** 2 + 0.16, abs=0.04)


@takes("campaigns.md", "[queue]")
def test_a_queue(taken):
    pytest.importorskip("dask_jobqueue")
    script("simulator", ADDS)
    script("sbatch", 'cp "$1" job; setsid bash job >/dev/null 2>&1 & echo $!')
    script("scancel", "kill -9 -$1")
    script("module", 'echo "$@" > loaded')
    here = 'scheduler_options = { host = "127.0.0.1" }\nworker_extra_args = ["--host", "127.0.0.1"]'
    write("campaign.toml", A_AND_B, '[simulator]\ncommand = ["{here}/simulator", "{a}", "{b}"]', *taken, here)
    assert calib.simulate("campaign.toml", "out").rows == 3
    assert Path("loaded").read_text() == "load gcc\n"
    assert all(f"#SBATCH {option}\n" in Path("job").read_text() for option in ("-p main", "-t 08:00:00"))


@follows(URQMD)
def test_urqmd(follow, monkeypatch):
    shutil.copytree(ROOT / "simulations/urqmd", ".", dirs_exist_ok=True)
    script("build/urqmd.x86_64", f'exec python "{ROOT}/tests/nuclear/events/mock_urqmd.py"')
    write("build/tables.dat")
    monkeypatch.setenv("URQMD", str(Path("build").resolve()))
    edit("input.txt", "^(K0_|MS_|F__)", "ctp 90")
    edit("campaign.toml", r"^(events\w*) = \d+", r"\1 = 20")
    edit("campaign.toml", r"values = \[([\d.]+),.*?\]", r"values = [\1]")
    edit("campaign.toml", "test_runs = 20", "")
    follow()
    assert pd.read_csv("out/runs.csv")[["K0", "events"]].values.tolist() == [[180, 20]]


@follows("../simulations/smash/README.md")
def test_smash(follow, monkeypatch):
    shutil.copytree(ROOT / "simulations/smash", ".", dirs_exist_ok=True)
    script("build/smash", f'exec python "{ROOT}/tests/nuclear/events/mock_smash.py" "$@"')
    monkeypatch.setenv("SMASH", str(Path("build").resolve()))
    edit("campaign.toml", r"^(events\w*) = \d+", r"\1 = 4")
    edit("campaign.toml", "runs = 60\ntest_runs = 10", "runs = 2")
    follow()
    assert pd.read_csv("out/runs.csv")["v11_b0.25-0.45_ut0.4"].notna().tolist() == [True, True]


@takes("study-file.md", "scipy.gamma", "experiments.low", "report.published")
def test_the_study_file(two_tables, taken):
    priors, experiments, published = taken
    parameters = study_of(flat(), priors).calibration().parameters
    assert parameters.names == ("K0", "F", "tau")
    assert parameters.priors["tau"].from_unit(np.array([0.5])) == pytest.approx(
        stats.gamma.median(25, scale=0.25)
    )

    for energy, v2 in (250, -0.063), (400, -0.081):
        shutil.copy("runs.csv", f"runs-{energy}.csv")
        write(f"data-{energy}.csv", "observable,value,error", f"v2,{v2},0.002")
    found = study_of("[parameters]\nK0 = {}\nF_250 = {}\nF_400 = {}", experiments).calibration()
    posterior = calib.sample(found.parameters, found.likelihood, calib.SamplerSettings(ess=200), seed=1)
    assert [posterior[name].mean() for name in ("F_250", "F_400")] == pytest.approx([0.7, 0.9], abs=0.02)

    shutil.copy(ROOT / "studies/pressure/data.csv", ".")
    study_of((ROOT / "studies/pressure/study.toml").read_text("utf-8").split("[curves")[0], published).run(
        "out"
    )
    assert "Xie and Li" in Path("out/report.html").read_text("utf-8")
    assert Path("out/figures/curve_pressure.png").exists()


@takes(
    "functions.md",
    *("inputs =", "[likelihood]", "[derived]", "[curves"),
    *("def to_design", "def log_likelihood", "def derived", "def symmetry"),
)
def test_the_functions_make_one_study(taken):
    gamma = np.linspace(0, 2, 12)
    outputs = {"yield": 1 + gamma, "n": 2 + gamma, "p": 3 - gamma, "v20": -gamma / 9}
    pd.DataFrame({"gamma": gamma} | outputs).to_csv("runs.csv", index=False)
    write("data.csv", "observable,value,error", "yield,2,0.05", "ratio,1.5,0.02")
    write("model.py", *taken[4:])
    priors = "S0 = { low = 32, high = 33 }\nL = { low = 40, high = 120 }\nnorm = { low = 0.5, high = 2 }"
    result = study_of('data.file = "data.csv"\n[parameters]', priors, *taken[:4]).run()
    assert [result.posterior[name].mean() for name in ("L", "norm", "flow")] == pytest.approx(
        [85, 1, 1 / 9], rel=0.01
    )
    assert result.summary()["curves"]["symmetry"]["median"][-1] == pytest.approx(32.5 + 85 / 3, rel=0.01)


def data_of(table, folder=Path()):
    return calib.read_data(parse(calib.DataSource, tomllib.loads(table)["data"]), folder)


def runs_of(table, parameters, folder=Path()):
    return calib.read_runs(
        parse(calib.RunFiles, tomllib.loads(table)["model"]["runs"]), parameters, folder=folder
    )


@takes("files.md", "observable,value", "v2_soft_error", "correlations.sys", "moments.csv", "design.txt")
def test_plain_files(taken):
    long, wide, correlated, transposed, separate = taken
    write("flow.csv", long)
    write("wide.csv", wide)
    long, wide = data_of(correlated), calib.read_data("wide.csv")
    assert long.observables == wide.observables
    np.testing.assert_allclose([long.values, long.errors], [wide.values, wide.errors], atol=5e-5)
    assert long.covariance[0, 1] == pytest.approx(0.08**2 * 0.051 * 0.063 * np.exp(-(0.5**2) / 8))

    write("moments.csv", ",a,b", "mean,1000,2000", "variance,100,400")
    data = data_of(transposed)
    np.testing.assert_allclose([data.values, data.errors], [[1, 2], [0.01, 0.02]])

    files = {"design.txt": "200 0.7", "flow.csv": "v2\n1", "yields.csv": "N\n2", "errors.csv": "N,v2\n4,3"}
    for name, text in files.items():
        write(name, text)
    runs = runs_of(separate, ["K0", "F"])
    assert np.hstack([runs.inputs, runs.outputs, runs.errors]).tolist() == [[200, 0.7, 1, 2, 3, 4]]


@takes("files.md", "qualifiers", "{low}to{high}", "Design.dat")
def test_hepdata_and_jetscape(shared, taken):
    chosen, named, jetscape = taken
    Path("figure2.yaml").symlink_to(shared / "data/hepdata/phenix_auau200_v2_two_centralities.yaml")
    data = data_of(chosen)
    assert (data.observables[0], data.notices) == ("v2_pt0.3to0.5", ())
    assert data.covariance[0, 1] == pytest.approx(0.0023 * 0.0035)

    Path("figure2.yaml").unlink()
    Path("figure2.yaml").symlink_to(shared / "data/hepdata/phenix_auau200_v2_pion.yaml")
    assert "v2_pt0.25to0.5" in data_of(named).observables

    folder, parameters = shared / "data/jetscape_qhat/native", ["A_plus_C", "A_over_A_plus_C", "B", "D", "Q"]
    assert runs_of(jetscape, parameters, folder).observables == data_of(jetscape, folder).observables


@follows("python.md")
def test_python(two_tables, follow):
    names = follow()
    assert names["result"].status != "fail"
    assert names["result"].posterior["F"].mean() == F_OF_TWO_TABLES


def install(points, source, monkeypatch):
    """What pip makes of a package's entry points."""
    lines = [
        line for group, named in points.items() for line in (f"[{group}]", *map(" = ".join, named.items()))
    ]
    write("my_package-1.dist-info/METADATA", "Name: my_package", "Version: 1")
    write("my_package-1.dist-info/entry_points.txt", *lines)
    monkeypatch.setitem(sys.modules, "my_package", module := types.ModuleType("my_package"))
    exec(source, vars(module))
    monkeypatch.syspath_prepend(Path.cwd())
    return module


@takes("extending.md", "entry-points")
def test_a_model_as_a_plug_in(two_tables, taken, monkeypatch):
    source = "import calib\n" + block("python.md", "python", 1).split("print(")[0]
    install(tomllib.loads(*taken)["project"]["entry-points"], source, monkeypatch)
    study = study_of('model.kind = "linear"\ndata.file = "data.csv"', K0_AND_F)
    assert study.run().posterior["F"].mean() == F_OF_TWO_TABLES


@follows("../CONTRIBUTING.md")
def test_contributing_adds_one_of_each_protocol(follow):
    result = follow()["result"]
    assert result.verdicts.loc[["goodness_of_fit", "positive"], "status"].tolist() == ["pass", "pass"]
    # An exponential prior of mean 10 and counts of 7 and 16 at exposures of 1 and 2 give a gamma distribution.
    assert result.parameters.loc["rate", "mean"] == pytest.approx(24 / 3.1, abs=0.1)


@slow
def test_the_sketches_are_drawn():
    import sketches

    Path("images").mkdir()
    for name in sketches.SKETCHES:
        sketches.draw(name, Path())
        assert pyplot.imread(name).shape == pyplot.imread(DOCS / name).shape


def test_the_reference_lists_every_public_name():
    public = {name for name in calib.__all__ if not isinstance(getattr(calib, name), types.ModuleType)}
    assert set(re.findall(r"auto\w+:: (\w+)", (DOCS / "reference.rst").read_text("utf-8"))) == public


def test_every_check_is_described():
    sources = "".join(
        path.read_text("utf-8")
        for path in ROOT.glob("calib/**/*.py")
        if {*path.parts} & {"checks", "fitting", "planning"}
    )
    pages = "".join(page.read_text("utf-8") for page in PAGES)
    names = set(re.findall(r'\bCheck\(\s*"(\w+)"', sources))
    assert "closure" in names
    assert {name for name in names if f"`{name}`" not in pages} == set()


def test_the_dotted_paths_of_the_released_manual_are_real_homes():
    paths = """
        inference.checkpoint:read_checkpoint inference.evidence:bayes_factor report.settings:checked_by
        inference.mixture.conjugate:NormalInverseWishart inference.mixture.model:Mixture study.mixture:MixtureStudy
        nuclear.flow.files:tally_files nuclear.flow.observables:observables nuclear.flow.settings:FlowSettings
        nuclear.flow.tally:merge nuclear.neutron_matter:NeutronMatter nuclear.pressure:PressureModel
        nuclear.pressure:pressure_curve nuclear.qmd.simulator:QmdSimulator core.simulator:Simulator
    """
    for path in paths.split():
        assert pkgutil.resolve_name(f"calib.{path}").__module__ == f"calib.{path.split(':')[0]}"


def test_links_lead_somewhere():
    """The site's build checks the rest."""
    links = re.findall(r"\]\((?!http|#)([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []
