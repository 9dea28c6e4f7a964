"""Outside results as data sets, against closed forms and quadrature."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats

import calib
from calib import External, InputError, Uniform
from calib.inference.densities.difference import chance_of_no_difference

RNG = np.random.default_rng
QUICK = calib.SamplerSettings(ess=1500)
ALONG = {"curve": "radius", "x": "M", "y": "R"}


def run(parameters, *external, validate=False, **keys):
    return calib.Study(parameters=parameters, external=external, sampler=QUICK, **keys).run(
        jobs=1, validate=validate
    )


def verdict(result, name):
    return next(check for check in result.checks if check.name == name)


def moments(draws):
    return draws.mean(), draws.std()


@pytest.mark.parametrize("seed", range(3))
def test_their_prior_is_divided_out_beyond_the_samples_too(seed):
    samples = {"L_sym": RNG(seed).normal(80, 200**0.5, 8000)}
    external = External(samples, {"L": "L_sym"}, their_prior={"L": calib.Normal(60, 20)})
    at = np.linspace(0, 400, 2001)
    density = np.exp(external.likelihood(["L"]).log_likelihood({"L": at}))
    assert integrate.trapezoid(density, at) == pytest.approx(1, abs=0.01)
    assert np.interp([0.025, 0.5, 0.975], density.cumsum() / density.sum(), at) == pytest.approx(
        [61, 100, 139], abs=4
    )


def test_their_prior_in_one_of_two_correlated_quantities_gives_the_posterior_and_evidence():
    mean, covariance = np.array([1.0, 2.0]), np.array([[1, 0.6], [0.6, 1]])
    theirs = np.linalg.inv(np.linalg.inv(covariance) + np.diag([1 / 1.5**2, 0]))
    draws = RNG(0).multivariate_normal(theirs @ np.linalg.solve(covariance, mean), theirs, 8000)
    external = External(
        dict(zip("ab", draws.T, strict=True)), their_prior={"a": calib.Normal(0, 1.5)}, name="x"
    )
    result = run(dict.fromkeys("ab", calib.Normal(0, 2)), external)
    ours = np.linalg.inv(np.linalg.inv(covariance) + np.eye(2) / 4)
    assert result.posterior.draws.mean(axis=0) == pytest.approx(
        ours @ np.linalg.solve(covariance, mean), abs=0.08
    )
    assert np.cov(result.posterior.draws.T) == pytest.approx(ours, abs=0.1)
    exact = stats.multivariate_normal.logpdf(mean, cov=covariance + 4 * np.eye(2))
    assert result.posterior.evidence.log == pytest.approx(exact, abs=0.06)
    assert "taken as flat for x (b)" in verdict(result, "their_prior").message


def test_a_heavy_tailed_likelihood_does_not_outgrow_their_prior():
    at = np.linspace(0, 220, 1101)
    exact = stats.t.pdf(at, 5, 70, 10)
    masses = np.cumsum(exact * stats.norm.pdf(at, 60, 20))
    external = External(
        {"L": np.interp(RNG(0).random(4000), masses / masses[-1], at)},
        their_prior={"L": calib.Normal(60, 20)},
    )
    assert np.exp(external.likelihood(["L"]).log_likelihood({"L": at})) == pytest.approx(exact, abs=0.002)


def test_a_limit_under_their_prior_is_flat_where_it_has_samples():
    rng = RNG(0)
    draws = rng.normal(0, 1, 16_000)
    external = External(
        {"a": draws[draws + rng.normal(0, 0.2, len(draws)) > 0]}, their_prior={"a": calib.Normal(0, 1)}
    )
    logs = external.likelihood(["a"]).log_likelihood({"a": np.array([1, 0, 2, 8.0])})
    assert logs[1:3] - logs[0] == pytest.approx([np.log(0.5), 0], abs=0.25)
    assert logs[3] - logs[0] < 1


def test_inverse_weights_do_not_cut_the_tail():
    """A few heavy draws leave the mean uncertain by 2.5."""
    draws = RNG(1).normal(80, 200**0.5, 4000)
    result = run({"L": Uniform(0, 220)}, External({"L": draws, "weight": 1 / stats.norm.pdf(draws, 60, 20)}))
    assert moments(result.posterior["L"]) == pytest.approx((100, 20), abs=5)
    assert np.mean(result.posterior["L"] > draws.max()) > 0.02


def radius(x, r, top):
    return np.where(x <= top, r - 1.5 * (x - 1.4) ** 2, np.nan)


def star(mean, sd, correlation, seed):
    density = stats.multivariate_normal(mean, np.outer(sd, sd) * [[1, correlation], [correlation, 1]])
    return density, dict(zip("MR", density.rvs(6000, seed).T, strict=True))


@pytest.mark.long
def test_along_gives_the_posterior_and_evidence_of_quadrature(tmp_path):
    (light, first), (heavy, second) = (
        star([1.4, 12.5], [0.12, 0.8], 0.9, 0),
        star([2.05, 11.5], [0.08, 0.9], 0.2, 1),
    )
    r, top = np.meshgrid(np.linspace(10.02, 14.98, 125), np.linspace(1.805, 2.595, 80))
    masses = 1 + (top[..., None] - 1) * (np.arange(200) + 0.5) / 200
    points = np.stack([masses, radius(masses, r[..., None], 9)], axis=-1)
    # The second star's authors had a prior on the mass, so their likelihood is wider in it.
    prior = stats.norm(2.05, 0.2)
    norm = integrate.quad(lambda m: stats.norm.pdf(m, 2.05, 0.08) / prior.pdf(m), 1, 3)[0]
    weights = light.pdf(points).mean(axis=-1) * (heavy.pdf(points) / prior.pdf(masses)).mean(axis=-1) / norm
    result = run(
        {"r": Uniform(10, 15), "top": Uniform(1.8, 2.6)},
        External(first, name="light", along=ALONG),
        External(second, name="heavy", along=ALONG, their_prior={"M": calib.Normal(2.05, 0.2)}),
        curves={"radius": calib.Curve(radius, np.linspace(2.6, 1, 50))},
    )
    for name, grid in ("r", r), ("top", top):
        mean = np.average(grid, weights=weights)
        sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        assert moments(result.posterior[name]) == pytest.approx((mean, sd), abs=0.08 * sd)
    assert result.posterior.evidence.log == pytest.approx(np.log(weights.mean()), abs=0.06)
    assert {
        verdict(result, name).status for name in ("outside_results", "fitted_density", "source_range")
    } == {"pass"}
    result.save(tmp_path)
    legend = calib.bands(tmp_path, figure=Figure()).axes[0].get_legend()
    assert {"light", "heavy"} <= {text.get_text() for text in legend.get_texts()}


def test_stars_in_conflict_and_a_coarse_curve_are_named():
    stars = [External(star([1.4, r], [0.1, 0.4], 0, 0)[1], name=f"R{r}", along=ALONG) for r in (11, 13)]
    curve = calib.Curve(lambda x, r: r + 4 * np.abs(x - 1.4) * (x > 1.9), np.linspace(1, 2, 30))
    found = run({"r": Uniform(9, 16)}, *stars, curves={"radius": curve}).summary()["outside_results"]
    assert [entry["tension"] for entry in found.values()] == pytest.approx([2 / 0.32**0.5] * 2, abs=0.4)
    curve = calib.Curve(lambda x, r: r - 8 * (x - 1.4) ** 2, [0.6, 1, 1.5, 2, 2.4])
    assert (
        verdict(run({"r": Uniform(9, 16)}, stars[0], curves={"radius": curve}), "fitted_density").status
        == "fail"
    )


@pytest.mark.parametrize(
    ("second", "sd", "status"), [(13, 0.4, "warn"), (11.6, 0.4, "pass"), (12.5, 0.05, "warn")]
)
def test_each_outside_result_has_its_pull_tension_and_leave_one_out(second, sd, status, tmp_path):
    one = External({"R": RNG(0).normal(11, 0.4, 8000)}, name="one")
    result = run({"R": Uniform(9, 16)}, one, External({"R": RNG(1).normal(second, sd, 8000)}, name="two"))
    mean, width = np.average([11, second], weights=[0.4**-2, sd**-2]), (0.4**-2 + sd**-2) ** -0.5
    found = result.summary()["outside_results"]
    assert verdict(result, "outside_results").status == status
    assert found["one"]["pulls"]["R"] == pytest.approx((11 - mean) / 0.4, abs=0.15)
    assert found["one"]["left_out"]["shift"]["R"] == pytest.approx((second - mean) / width, abs=0.3)
    assert [entry["tension"] for entry in found.values()] == pytest.approx(
        [(second - 11) / np.hypot(0.4, sd)] * 2, abs=0.4
    )
    if status == "pass":
        result.save(tmp_path)
        legend = calib.corner(tmp_path, figure=Figure()).legends[0]
        assert {"one", "two"} <= {text.get_text() for text in legend.get_texts()}


def test_tension_sees_a_gap_between_modes_and_the_short_side_of_a_skewed_result():
    rng = RNG(0)
    modes = External({"a": rng.normal(rng.choice([-3, 3], 4000), 0.4)}).likelihood(["a"])
    skewed = External({"a": rng.lognormal(0, 0.5, 4000)}).likelihood(["a"])
    gap, mode, short = (
        chance_of_no_difference(outside, {"a": rng.normal(mean, 0.03, 1000)}, rng)
        for outside, mean in ((modes, 0), (modes, 3), (skewed, 0.1))
    )
    assert max(gap, short) < 0.001
    assert mode > 0.5


def test_validation_takes_each_outside_result_for_a_data_set():
    study = calib.Study(
        parameters={"R": Uniform(9, 16)},
        experiments=[calib.Experiment(lambda R: {"y": R}, calib.Data.from_errors(["y"], [11], 0.4))],
        external=[External({"R": RNG(n).normal(mean, 0.4, 4000)}) for n, mean in enumerate((11, 13))],
    )
    calibration = study.calibration()
    posterior = calib.sample(calibration.parameters, calibration.likelihood, QUICK, seed=1)
    for check in calib.tension, calib.influence:
        found = check(calibration, posterior).omissions
        assert [omission.change.label for omission in found][1:] == ["external.1", "external.2"]
        assert [omission.sigmas for omission in found] == pytest.approx(
            np.array([1, 1, 2]) / 0.24**0.5, abs=0.4
        )


def bananas(count, pairs, turned):
    rng = RNG(0)
    x = rng.normal(size=(count, pairs))
    draws = np.dstack([x, (x**2 - 1) / 2 + 0.15 * rng.normal(size=x.shape)]).reshape(count, -1)
    turn = stats.ortho_group.rvs(2 * pairs, random_state=0) if turned else np.eye(2 * pairs)
    table = {f"p{index}": column for index, column in enumerate((draws @ turn).T)}

    def model(**given):
        plain = np.column_stack([given[name] for name in table]) @ turn.T
        return {"first": plain[:, 0], "second": plain[:, 2]}

    data = calib.Data.from_errors(["first", "second"], [1.5, 0], 0.1)
    return run(dict.fromkeys(table, calib.FromSamples(table)), experiments=[calib.Experiment(model, data)])


@pytest.mark.slow
def test_data_leave_alone_what_curved_samples_do_not_tie_to_them():
    result = bananas(2000, 4, turned=False)
    assert [*moments(result.posterior["p4"]), *moments(result.posterior["p6"])] == pytest.approx(
        [0, 1, 0, 1], abs=0.1
    )
    assert moments(result.posterior["p3"]) == pytest.approx((-0.5, 0.15), abs=0.025)
    assert result.posterior.evidence.log == pytest.approx(
        stats.norm.logpdf([1.5, 0], 0, 1.005).sum(), abs=0.15
    )
    assert result.status != "fail"


@pytest.mark.slow
def test_a_density_that_the_samples_do_not_fix_fails():
    assert verdict(bananas(2000, 2, turned=True), "fitted_density").status == "fail"


def test_independent_groups_are_fitted_apart():
    x, y, noise = RNG(0).normal(size=(3, 1000))
    table = {"a": x, "b": y, "c": x**2 / 2 + noise}
    (tie,) = External(table).likelihood(list(table)).density.dependences
    assert tie.names == ("a", "c")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"along": ALONG | {"curve": "radios"}}, "Did you mean 'radius'"),
        ({"along": ALONG | {"x": "R", "y": "M"}}, "100% of the samples of R lie beyond the curve's x"),
        ({"along": ALONG | {"y": "M"}}, "two different columns"),
        ({"along": {"curve": "radius", "x": "M"}}, "along.*y"),
        ({"along": ALONG, "their_prior": {"m": Uniform(1, 2)}}, "Did you mean 'M'"),
        ({"along": ALONG, "their_prior": {"M": Uniform(1.4, 2)}}, "forbids some of the samples"),
        ({"along": ALONG, "their_prior": {"M": calib.Fixed(1)}}, "not a prior"),
    ],
)
def test_what_does_not_fit_together_is_refused(keys, message):
    samples = {name: values[:200] for name, values in star([1.4, 12], [0.1, 0.4], 0, 0)[1].items()}
    curve = calib.Curve(lambda x, r: r + 0 * x, [1, 2])
    with pytest.raises(InputError, match=message):
        run({"r": Uniform(9, 16)}, External(samples, **keys), curves={"radius": curve})


@pytest.mark.parametrize("wrap", [lambda model: model, calib.Pointwise], ids=["vectorised", "solver"])
def test_nan_rules_a_point_out_and_its_share_is_reported(wrap):
    def model(a):
        return {"y": np.where(a > 0, a, np.nan), "z": np.where(a > 0.2, a, np.nan)}

    data = calib.Data.from_errors(["y", "z"], [0, 1], 1)
    result = run({"a": Uniform(-2, 6)}, experiments=[calib.Experiment(wrap(model), data, hold_out=["z"])])
    assert moments(result.posterior["a"]) == pytest.approx(
        (stats.halfnorm.mean(), stats.halfnorm.std()), abs=0.06
    )
    assert result.posterior.evidence.log == pytest.approx(np.log(0.5 / 8), abs=0.06)
    message = verdict(result, "failed_calls").message
    assert float(message.split("%")[0].split()[-1]) == pytest.approx(25, abs=4)
    assert "gives no value: z" in calib.expected_gain(result.findings.calibration, result.posterior).reason
