"""Correlations, constraints and priors from draws, against closed forms and quadrature."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

import calib
from calib import (
    Calibration,
    FromPosterior,
    FromSamples,
    InputError,
    Posterior,
    history_match,
    prior_sensitivity,
    sobol_indices,
)
from calib.core.errors import raise_together
from calib.core.posterior import Diagnostics
from calib.fitting.term import Term
from calib.formats.tables.reader import write_csv
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.runtime.functions import BoundFunction, FunctionModel
from calib.study.entries import resolve
from calib.study.files import Files

RNG = np.random.default_rng
NORMALS = dict.fromkeys("ab", calib.Normal(0, 1))
SQUARE = dict.fromkeys("ab", calib.Uniform(0, 1))
STEP = 0.01
A, B = np.meshgrid(np.arange(-6, 6, STEP) + STEP / 2, np.arange(-6, 6, STEP) + STEP / 4)


def joint(entries, correlations=(), constraint=None):
    problems = []
    parameters = resolve(entries, {}, Files(), problems, correlations, constraint)
    raise_together(problems)
    return parameters


def stored(draws):
    return Posterior(("a", "b"), draws[None], Diagnostics("exact", True, "", {}, {}))


def correlated(rho, count=8000):
    return RNG(1).multivariate_normal([0, 0], [[1, rho], [rho, 1]], count)


def binormal(rho):
    return np.exp(-(A**2 - 2 * rho * A * B + B**2) / (2 * (1 - rho**2)))


def measured(a, b):
    return -((a - 0.6) ** 2 + (b - 0.7) ** 2) / (2 * 0.5**2)


def assert_as_quadrature(parameters, prior, kind="auto", ess=2000, slack=0.0):
    likelihood = FunctionLikelihood(BoundFunction.bind(measured, "ab"))
    posterior = calib.sample(parameters, likelihood, calib.SamplerSettings(kind=kind, ess=ess), seed=1)
    weights, error = prior / prior.sum() * np.exp(measured(A, B)), 4 / np.sqrt(ess) + slack
    assert posterior.diagnostics.converged
    assert posterior.evidence.log == pytest.approx(
        np.log(weights.sum()), abs=4 * posterior.evidence.error + 0.02 + slack
    )
    for name, grid in (("a", A), ("b", B)):
        mean = np.average(grid, weights=weights)
        sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
        assert posterior[name].mean() == pytest.approx(mean, abs=error * sd)
        assert posterior[name].std() == pytest.approx(sd, rel=error)


@pytest.mark.parametrize("kind", ["auto", "hmc", "emcee", "metropolis", "dynesty"])
def test_correlations_and_a_constraint_give_the_posterior_and_evidence(kind):
    parameters = joint(NORMALS, [("a", "b", 0.7)], lambda a, b: a + b < -0.5)
    assert parameters.allowed_share == pytest.approx(special.ndtr(-0.5 / np.sqrt(3.4)), rel=0.003)
    assert_as_quadrature(parameters, binormal(0.7) * (A + B < -0.5), kind, ess=500)


def test_a_copula_keeps_the_marginals_and_has_the_right_density_and_gradient():
    parameters = joint({"a": calib.Normal(3, 2), "b": calib.LogNormal(0, 1)}, [["b", "a", -0.6]])
    a, b = (draws := parameters.draw(20_000, RNG(0))).T
    assert np.corrcoef(a, np.log(b))[0, 1] == pytest.approx(-0.6, abs=0.02)
    exact = stats.multivariate_normal([3, 0], [[4, -1.2], [-1.2, 1]])
    assert parameters.log_density(draws) == pytest.approx(exact.logpdf(np.c_[a, np.log(b)]) - np.log(b))
    slope = -(np.c_[a - 3, np.log(b)] @ np.linalg.inv(exact.cov))[:, 0]
    assert parameters.gradient(draws)[:, 0] == pytest.approx(slope, abs=1e-3)


def test_a_constraint_is_part_of_the_prior():
    parameters = joint(SQUARE | {"c": calib.Fixed(1)}, constraint=lambda a, b, c: a + b < c)
    points = np.array([[0.2, 0.3], [0.8, 0.3], [-1, 0.3]])
    assert parameters.allowed(points).tolist() == [True, False, False]
    assert np.exp(parameters.log_density(points)) == pytest.approx([2, 0, 0], rel=0.003)
    assert stats.kstest(parameters.draw(5000, RNG(0))[:, 0], stats.beta(1, 2).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("correlations", "constraint", "message"),
    [
        ([("a", "b", 0.9), ("b", "c", 0.9)], None, "a, b, c contradict each other"),
        ([("a", "B", 0.5)], None, "Did you mean 'b'"),
        ([("a", "f", 0.5)], None, "'f' is fixed"),
        ([("a", "b", 1)], None, "strictly between"),
        ([("a", "b", 0.5), ("b", "a", 0.4)], None, "two correlations"),
        (("a", "b", 0.5), None, "two different names and a number"),
        ((), lambda a: a > 50, "prior.constraint: .* allow none of"),
        ((), lambda a, b: abs(a - b) < 1e-3, "allow only"),
        ((), lambda a, b: a + b - 1, "true or false"),
        ((), lambda a: np.all(a > 0), "fewer points"),
        ((), lambda d: d > 0, "'d', which is not a parameter"),
    ],
)
def test_what_is_no_prior_is_refused(correlations, constraint, message):
    with pytest.raises(InputError, match=message):
        joint(NORMALS | {"c": calib.Normal(0, 1), "f": calib.Fixed(1)}, correlations, constraint)


def test_a_cut_truncates_the_joint():
    source = stored(correlated(0.95))
    parameters = joint(
        {"b": FromPosterior(SimpleNamespace(posterior=source)), "a": FromPosterior(source, low=0)}
    )
    b = parameters.draw(8000, RNG(0))[:, 0]
    assert (b.mean(), b.std()) == pytest.approx((0.758, 0.652), abs=0.03)
    assert parameters.priors["a"].bounds[0] == 0
    assert_as_quadrature(parameters, binormal(0.95) * (A > 0), slack=0.03)


def test_two_cuts_on_a_stored_posterior(tmp_path):
    calib.save_posterior(stored(correlated(0.8)), tmp_path / "posterior.nc")
    entries = {
        "a": FromPosterior(tmp_path, low=0),
        "b": FromPosterior(str(tmp_path / "posterior.nc"), high=0.5),
    }
    assert_as_quadrature(joint(entries), binormal(0.8) * (A > 0) * (B < 0.5), slack=0.04)
    with pytest.raises(InputError, match="'a' is already tied"):
        joint(entries | {"c": calib.Normal(0, 1)}, [("a", "c", 0.5)])


@pytest.mark.parametrize(
    "allowed", [lambda a, b: a + b < 1, lambda a, b: a**2 + b**2 > 1], ids=["plane", "hole"]
)
@pytest.mark.long
def test_a_chained_prior_keeps_the_edges_of_its_source(allowed):
    draws = correlated(0, 10_000)
    source = stored(draws[allowed(*draws.T)])
    parameters = joint(dict.fromkeys("ab", FromPosterior(source)))
    assert allowed(*parameters.draw(4000, RNG(0)).T).mean() > 0.997
    assert not parameters.notices
    assert_as_quadrature(parameters, binormal(0) * allowed(A, B), slack=0.04)


@pytest.mark.long
def test_weighted_samples_stay_joint_and_keep_their_bounds(tmp_path):
    x, y = RNG(2).uniform([0, -4], [3, 4], (20_000, 2)).T
    write_csv(tmp_path / "theirs.csv", {"x": x, "b": y, "weight": np.exp(-(x**2 - x * y + y**2) / 1.5)})
    parameters = joint(
        {
            "a": FromSamples(tmp_path / "theirs.csv", "x", unit="MeV"),
            "b": FromSamples(tmp_path / "theirs.csv"),
        }
    )
    assert parameters.priors["a"].unit == "MeV"
    assert parameters.priors["a"].bounds[0] == pytest.approx(0, abs=0.002)
    assert_as_quadrature(parameters, binormal(0.5) * (A > 0) * (A < 3), slack=0.04)


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_sorted_and_rounded_table_has_no_edges(names):
    draws = correlated(0.5, 3000).round(1)
    table = dict(zip(names, draws[draws[:, 0].argsort()].T, strict=False))
    parameters = joint(dict.fromkeys(names, FromSamples(table)))
    assert not (parameters.notices or parameters.constraints)
    assert parameters.priors["a"].from_unit(special.ndtr([-2, 0, 1])) == pytest.approx([-2, 0, 1], abs=0.12)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"log_weight": np.zeros(500)}, "may hold the samples' weights"),
        ({"weight": -np.ones(500)}, "negative"),
        ({"weight": 0.5 ** np.arange(500)}, "worth 3 independent"),
    ],
)
def test_doubtful_weights_are_refused(more, message):
    with pytest.raises(InputError, match=message):
        joint({"a": FromSamples({"a": RNG(0).normal(size=500)} | more)})


def calibration(parameters, function):
    probe = parameters.points(parameters.draw(7, RNG(0)))
    model = FunctionModel.probe(function, probe)
    return Calibration(parameters, (Term("", model, calib.Data.from_errors(["y"], [1.0], 0.1)),))


def only_in_the_triangle(a, b):
    assert (a + b < 1).all()
    return {"y": a + b}


def test_the_checks_see_the_constrained_prior():
    study = calibration(joint(SQUARE, constraint=lambda a, b: a + b < 1), only_in_the_triangle)
    # Data that add nothing: against the uniform prior of a, the gain would be 0.28 bits.
    found = prior_sensitivity(study, stored(RNG(1).dirichlet([1, 1, 1], 20_000)[:, :2]))
    assert (found.gains["a"], found.width_ratios["a"]) == pytest.approx((0, 1), abs=0.03)
    assert history_match(study, seed=1).ruled_out == pytest.approx(0.7**2, abs=0.005)
    indices = sobol_indices(study)
    assert [*indices.first_order[0], *indices.total[0]] == pytest.approx([0.25, 0.25, 0.75, 0.75], abs=0.06)


def test_the_checks_see_correlations():
    study = calibration(joint(NORMALS, [("a", "b", 0.8)]), lambda a, b: {"y": a + 0 * b})
    indices = sobol_indices(study)
    assert [*indices.first_order[0], *indices.total[0]] == pytest.approx([1, 0.64, 0.36, 0], abs=0.04)
    # The data fix a, and b rests on the tie alone.
    a = RNG(0).normal(1, 0.1, 20_000)
    found = prior_sensitivity(study, stored(np.c_[a, RNG(1).normal(0.8 * a, 0.6)]))
    loosened = next(other.change for other in found.changes if "loosened" in other.change.label)
    assert loosened.widening[1] == pytest.approx((0.64 + 0.36 * 0.36) ** -0.5 - 1, abs=0.03)
