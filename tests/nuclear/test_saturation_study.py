"""The shipped study against values recomputed independently from the paper's inputs, and users' studies."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import calib
from calib import InputError, chain, mix
from calib.inference.mixture.result import solve
from calib.nuclear.neutron_matter import NeutronMatter

CLOSED_FORMS = {
    "box": (17, [0.1608367, -15.9292], [1.077088e-5, 1.653823e-4, 2.748426e-2], [0.0069242, 0.349773]),
    "box_prior_B": (
        17,
        [0.1610367, -15.9225333],
        [1.116492e-5, 1.643742e-4, 3.069514e-2],
        [0.0070497, 0.36964],
    ),
    "box_without_SQMC700": (
        16,
        [0.1601107, -15.9605714],
        [4.084118e-6, -1.437585e-4, 1.549255e-2],
        [0.0042842, 0.263863],
    ),
    "box_prior_B_without_SQMC700": (
        16,
        [0.160325, -15.9534286],
        [4.793461e-6, -1.337665e-4, 1.93363e-2],
        [0.0046413, 0.294784],
    ),
}
ENDS = {
    ("", False): (0.14709, 0.16780, -16.3634, -15.5703),
    ("prior_B", False): (0.14679, 0.16873, -16.3874, -15.5255),
    ("hierarchical", True): (0.14765, 0.16666, -16.345, -15.609),
    ("prior_B", True): (0.14725, 0.16773, -16.372, -15.557),
}
SYMMETRY = {
    ("box", 500): (32.391, 1.073, 30.33, 34.54, 54.928, 8.055, 39.47, 71.07, 2.879),
    ("box", 450): (33.510, 0.967, 31.66, 35.46, 60.996, 7.205, 47.20, 75.47, 2.563),
    ("", 500): (32.041, 1.091, 29.99, 34.27, 52.616, 8.066, 37.47, 69.11, 2.908),
    ("cutoff_450", None): (33.115, 1.019, 31.20, 35.21, 58.621, 7.337, 44.87, 73.66, 2.660),
    ("box_prior_B", 500): (32.408, 1.080, 30.34, 34.57, 55.065, 8.092, 39.55, 71.29, 2.894),
    ("box_prior_B", 450): (33.529, 0.976, 31.67, 35.49, 61.134, 7.241, 47.28, 75.69, 2.578),
    ("prior_B", 500): (32.068, 1.113, 29.98, 34.35, 52.844, 8.200, 37.51, 69.67, 2.958),
    ("prior_B", 450): (33.146, 1.046, 31.19, 35.30, 58.853, 7.477, 44.89, 74.22, 2.717),
}
SMALL = """
[mixture]
names = ["n0", "E0"]
realisations = 2000
draws = 1000
prior = { kappa = 1, nu = 4, mean = [0.16, -16], psi = [1e-5, 0.03] }
constraints.a = { point = [0.161, -15.9] }
constraints.b = { point = [0.157, -16.1] }
"""


@pytest.fixture(scope="module")
def path(root):
    return root / "studies/saturation/study.toml"


@pytest.fixture
def small(tmp_path):
    def load(more):
        (tmp_path / "study.toml").write_text(SMALL + more, encoding="utf-8")
        return calib.load_study(tmp_path / "study.toml")

    return load


@pytest.mark.parametrize("variant", CLOSED_FORMS)
def test_closed_forms_to_five_digits(path, variant):
    df, mean, scale, half_widths = CLOSED_FORMS[variant]
    posterior = mix(calib.load_study(path, variant).mixture, np.random.default_rng(1))
    predictive = posterior.stack[0].predictive
    assert predictive.df == df
    assert [*predictive.mean, *predictive.scale[np.triu_indices(2)]] == pytest.approx(
        [*mean, *scale], rel=1e-6
    )
    assert [np.ptp(posterior.marginal(name).central95) / 2 for name in ("n0", "E0")] == pytest.approx(
        half_widths, rel=1e-5
    )


@pytest.mark.parametrize(("variant", "hierarchical"), ENDS)
def test_the_mixtures_95_percent_ends(path, variant, hierarchical):
    mixture = calib.load_study(path, variant).mixture
    posterior = mix(
        replace(mixture, hierarchical=True) if variant == "prior_B" and hierarchical else mixture,
        np.random.default_rng(2),
    )
    assert posterior.marginal("n0").central95 == pytest.approx(ENDS[variant, hierarchical][:2], abs=1e-4)
    assert posterior.marginal("E0").central95 == pytest.approx(ENDS[variant, hierarchical][2:], abs=0.004)


@pytest.mark.parametrize(("variant", "cutoff"), SYMMETRY)
def test_the_symmetry_energy_and_its_slope(path, variant, cutoff):
    study = calib.load_study(path, variant)
    model = NeutronMatter(cutoff=cutoff) if cutoff else study.model
    derived = solve(study.mixture, np.random.default_rng(3), model, 8192).derived
    found = [value for each in derived.marginals.values() for value in (each.mean, each.sd, *each.central95)]
    assert [*found, derived.covariance[0, 1] ** 0.5] == pytest.approx(SYMMETRY[variant, cutoff], abs=0.015)


@pytest.mark.long
def test_the_command_validates_the_study_and_its_posterior_serves_as_a_prior(cli, path, tmp_path):
    assert cli("validate", path, "--out", tmp_path).returncode == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert list(summary["parameters"]) == ["n0", "E0", "S_v", "L"]
    assert summary["status"] == "pass"
    assert {"closure", "prior_sensitivity", "influence"} <= {check["name"] for check in summary["checks"]}
    mixture = summary["mixture"]
    assert np.ravel(mixture["covariance"])[[0, 1, 3]] == pytest.approx(
        [2.687215e-5, 3.929701e-4, 3.936523e-2], rel=1e-5
    )
    levels = sorted(each["level"] for each in mixture["predictions"].values())
    assert levels[:4] == pytest.approx([0.9043, 0.9681, 0.9746, 0.9880], abs=0.001)
    assert mixture["left_out"]["Giuliani 2022 (reconstruction)"]["mean"] == pytest.approx(
        [0.15802, -15.929], rel=4e-5
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "by construction" in page
    assert "E0 = 2.52 − 104.6 n0" in page

    posterior = calib.load_posterior(tmp_path / "posterior.nc")
    for name, exact in summary["parameters"].items():
        assert posterior[name].mean() == pytest.approx(exact["mean"], abs=0.02 * exact["sd"])
        assert posterior[name].std() == pytest.approx(exact["sd"], rel=0.02)
    ends = chain(posterior, {"rho0": "n0"}).priors["rho0"].from_unit(np.array([0.025, 0.975]))
    assert ends == pytest.approx(summary["parameters"]["n0"]["central95"], abs=3e-4)


def test_real_sample_files_with_and_without_a_header(small, shared):
    folder = (shared / "data/dft").as_posix()
    study = small(f"""
        constraints.schunck = {{ file = "{folder}/schunck_samples1.csv" }}
        constraints.mcdonnell = {{ file = "{folder}/1000ParamsSkyrme.csv" }}
        [mixture.constraints.gogny]
        file = "{folder}/satpoints_sellahewa_gogny.csv"
        columns = {{ n0 = "rho0", E0 = "E/A" }}
        labels = "label"
    """)
    schunck, mcdonnell, gogny = study.mixture.constraints[2:]
    assert np.array_equal(schunck.points, np.loadtxt(f"{folder}/schunck_samples1.csv", delimiter=","))
    assert len(mcdonnell.points) == 1002
    assert np.sqrt(np.diag(mcdonnell.covariance)) == pytest.approx([0.0015147, 0.0308454], rel=1e-3)
    assert (len(gogny.members), gogny.members[1].name) == (10, "D1S")


def test_columns_are_matched_by_name_and_weights_count(small, tmp_path):
    (tmp_path / "draws.csv").write_text("K;e0;n0\n230;-16,2;0,150\n240;-16,0;0,152\n")
    mixture = small('constraints.c = { file = "draws.csv", weight = 0.5 }').mixture
    assert mixture.at_means.mean[0] == pytest.approx((0.16 + 0.161 + 0.157 + 0.5 * 0.151) / 3.5)


def test_a_users_function_population_draws_and_a_prediction_of_one_quantity(small, tmp_path):
    (tmp_path / "derive.py").write_text("def binding(E0):\n    return {'B': -E0}\n")
    result = small("""
        population = true
        model.function = "derive.py:binding"
        predictions.lead = { names = ["n0"], point = [0.148] }
    """).run()
    energy, binding = result.marginals["E0"], result.marginals["B"]
    assert binding.central95 == pytest.approx(-np.array(energy.central95[::-1]), abs=0.002)
    assert result.marginals["mu_E0"].sd == pytest.approx(energy.sd / 2, rel=0.2)
    t, level = result.summary()["mixture"]["t"], result.summary()["mixture"]["predictions"]["lead"]["level"]
    assert level == pytest.approx(1 - 2 * stats.t.cdf(0.148, t["df"], t["mean"][0], t["scale"][0][0] ** 0.5))


def test_a_table_that_ends_inside_the_posterior_fails_a_check(small, root, tmp_path):
    lines = (root / "calib/nuclear/saturation/neutron_matter_500.csv").read_text().splitlines()
    (tmp_path / "short.csv").write_text("\n".join(lines[:15]))
    result = small('model = { kind = "neutron_matter", options.table = "short.csv" }').run()
    assert {check.name: check.status for check in result.checks}["model_range"] == "fail"
    assert np.isfinite(result.posterior.draws).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "constraints.c = { point = [0.16] }",
            "constraints.c: point must hold one number for each of n0, E0",
        ),
        ("constraints.c = { mean = [0.16, -16] }", "either sd or covariance"),
        ("constraints.c = { mean = [0.16, -16], sd = [1e-3, 0.1], correlation = 1.2 }", "between -1 and 1"),
        ("constraints.c = { mean = [0.16, -16], sd = [-1e-3, 0.1] }", "positive"),
        ("constraints.c = { point = [0.16, -16], sd = [1e-3, 0.1] }", "sd goes with mean"),
        ("constraints.c = { points.a = [0.16, -16] }", "more than one constraint is called 'a'"),
        ("constraints.c = { points.v1.2 = [0.16, -16] }", "needs quotes"),
        ("constraints.c = { members = {} }", "needs members"),
        ('constraints.c = { file = "other.csv" }', "no column n0, E0; its columns are rho0, E/A"),
        ('constraints.c = { file = "absent.csv" }', "absent.csv"),
        ('leave_out = ["A"]', "leave_out: there is no constraint 'A'. Did you mean 'a'"),
        ('only = ["z"]', "only: there is no constraint"),
        ("quantities.n_0 = {}", "Did you mean 'n0'"),
        ('predictions.p = { names = ["L"], point = [50] }', "predictions.p: a prediction of L"),
        ('model.kind = "pressure"', "is built on data"),
    ],
)
def test_bad_input_names_the_place_and_cause(small, tmp_path, line, message):
    (tmp_path / "other.csv").write_text("rho0,E/A\n0.16,-16\n")
    with pytest.raises(InputError, match=message):
        small(line)
