from dataclasses import replace

import numpy as np
import pytest
from checks import cases
from scipy import special, stats

import calib
from calib import closure
from calib.checks.robustness.closure import verdict
from calib.checks.robustness.mocks import DesignPrior, RunMocks, prior_mocks
from calib.checks.robustness.ranks import Recoveries, Recovery
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.runtime.functions import BoundFunction

ANY_POSTERIOR = cases.as_posterior(np.zeros((4, 2)))


def of_test_runs(emulator, runs, error=0.03, fits=30, **options):
    study = cases.emulated_study(emulator, error, test_runs=runs, **options)
    return closure(study, ANY_POSTERIOR, run_fits=fits, prior_fits=0)


def test_noisy_test_runs_bring_their_own_noise(emulator):
    found = of_test_runs(emulator, cases.runs_at(cases.design(30, 3), noise=0.1, seed=3), error=0.01)
    assert found.check.status == "pass"
    assert found.from_runs[0].pulls.std() == pytest.approx(1, abs=0.35)


def test_runs_with_understated_noise_fail(emulator):
    runs = cases.runs_at(cases.design(20, 3), noise=0.1, seed=3)
    found = of_test_runs(emulator, replace(runs, errors=runs.errors / 100), error=0.01, fits=20)
    assert found.check.status == "fail"
    assert "holds the truth in only" in found.check.message


def test_a_biased_simulator_shows_in_its_parameter(emulator):
    runs = cases.runs_at(0.1 + 0.8 * cases.design(30, 3), offset=np.array([0.03, 0]), seed=3)
    found = of_test_runs(emulator, runs)
    assert found.check.status != "pass"
    assert found.from_runs[0].bias[0] > 1 > 2 * abs(found.from_runs[0].bias[1])


def test_folds_are_predicted_by_an_emulator_that_never_saw_them():
    x = np.repeat(cases.design(15, 4), 2, axis=0)
    emulator = calib.fit_emulator(cases.runs_at(x), cases.CHEAP)
    study = cases.emulated_study(emulator)
    mocks = RunMocks(study, study.terms[0], emulator).of_folds(6, np.random.default_rng(0), calib.Workers(1))
    assert len({tuple(each.truth) for each in mocks}) == 6
    for mock in mocks:
        blind = mock.likelihood.model
        assert not (blind.runs.inputs == mock.truth).all(axis=1).any()
        assert not np.array_equal(blind.blend.gains, emulator.blend.gains)


def test_renamed_fixed_and_discrepancy_parameters(emulator):
    runs = cases.runs_at(cases.design(12, 3), seed=3)
    outputs = runs.outputs.copy()
    outputs[0], outputs[1, 2] = np.nan, np.nan
    options = {"renames": {"a": "first"}, "discrepancy": calib.Discrepancy(size="extra", scale="errors")}
    study = cases.emulated_study(emulator, test_runs=replace(runs, outputs=outputs), **options)
    entries = {"extra": calib.Uniform(0, 3), "b": calib.Fixed(0.5), "first": calib.Uniform(0.4, 0.5)}
    found = closure(
        replace(study, parameters=calib.Parameters(entries)), ANY_POSTERIOR, run_fits=12, prior_fits=0
    )
    (test,) = found.from_runs
    assert (test.parameters, len(test), found.check.status) == (("first", "extra"), 11, "pass")


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (np.repeat([1.0, 2, 3, 4, 5], 6), (0.5, 5.5)),
        (np.array([0.0, 1, 0, 1]), (-0.5, 1.5)),
        (np.arange(100) + 0.5, (0, 100)),
    ],
)
def test_the_prior_of_an_even_design_is_flat_over_its_cells(values, bounds):
    prior = DesignPrior.of(values)
    assert prior.bounds == pytest.approx(bounds)
    assert np.exp(prior.log_density(values)) == pytest.approx(1 / np.ptp(bounds))


def test_the_prior_of_an_uneven_design_follows_it():
    values = np.geomspace(0.01, 10, 100)
    assert stats.kstest(DesignPrior.of(values).to_unit(values), "uniform").statistic < 0.05
    assert isinstance(DesignPrior.of(values), DesignPrior)


def test_the_prior_of_a_random_design_has_no_steps():
    values = np.random.default_rng(0).uniform(2, 5, 100)
    prior = DesignPrior.of(values)
    assert np.exp(prior.log_density(values)) == pytest.approx(1 / 3, rel=0.03)


@pytest.mark.long
def test_fits_from_the_prior_have_the_exact_ranks_for_any_number_of_workers():
    study = cases.linear_study(cases.measured(np.zeros(6)))
    alone, shared = (
        closure(study, ANY_POSTERIOR, workers=calib.Workers(jobs), prior_fits=10) for jobs in (1, 2)
    )
    assert np.array_equal(alone.from_prior.ranks, shared.from_prior.ranks)
    assert alone.from_prior.ranks == pytest.approx(special.ndtr(-alone.from_prior.pulls), abs=0.04)
    assert alone.check.status == "pass"


def test_fits_that_do_not_converge_are_counted():
    study = replace(
        cases.linear_study(cases.measured(np.zeros(6))), sampler=calib.SamplerSettings(max_evaluations=10)
    )
    found = closure(study, ANY_POSTERIOR, prior_fits=4)
    assert (found.from_prior.unconverged, found.check.status) == (4, "warn")
    assert "4 of 4 fits did not converge" in found.check.message


def test_a_log_likelihood_is_skipped_or_left_out():
    own = FunctionLikelihood(BoundFunction.bind(lambda a: -(a**2), ["a"]))
    study = replace(cases.linear_study(cases.measured(np.zeros(6))), log_likelihood=own)
    assert "leave it out" in closure(study, ANY_POSTERIOR, prior_fits=2).check.message
    assert "cannot simulate" in closure(replace(study, terms=()), ANY_POSTERIOR).reason


@pytest.mark.parametrize(
    ("width", "bias", "least", "most"),
    [(1, 0, 0, 0.03), (1.7, 0, 0.95, 1), (0.5, 0, 0.9, 1), (1, 0.6, 0.9, 1)],
)
def test_how_often_the_rank_tests_object(width, bias, least, most):
    rng, objections = np.random.default_rng(0), []
    for _ in range(60):
        pulls = bias + width * rng.standard_normal((100, 2))
        fits = [Recovery(special.ndtr(-each), each, special.chdtr(2, each @ each), True) for each in pulls]
        objections.append(Recoveries.of("made up", "ab", fits).worst_flaw().chance < 0.01)
    assert least <= np.mean(objections) <= most


@pytest.mark.parametrize("count", [2, 5, 17])
@pytest.mark.parametrize(("held", "status"), [(66, "pass"), (56, "warn")])
def test_a_joint_region_that_covers_80_percent_is_noticed_with_any_number_of_parameters(count, held, status):
    even = (np.arange(70) + 0.5) / 70
    ranks = np.tile(even[:, None], count)
    joint = np.r_[np.linspace(0, 0.94, held), np.full(70 - held, 0.99)]
    names = tuple(f"x{index}" for index in range(count))
    check = verdict([Recoveries("runs", names, ranks, -special.ndtri(ranks), joint)], None, [])
    assert check.status == status
    assert f"joint region in {held / 70:.0%}" in check.message


@pytest.mark.parametrize(("held", "status"), [(28, "pass"), (26, "warn")])
def test_a_joint_region_is_held_to_95_percent_in_few_fits_too(held, status):
    ranks = np.tile((np.arange(32)[:, None] + 0.5) / 32, 17)
    joint = np.r_[np.linspace(0, 0.94, held), np.full(32 - held, 0.99)]
    runs = Recoveries("runs", tuple("abcdefghijklmnopq"), ranks, -special.ndtri(ranks), joint)
    assert verdict([runs], replace(runs, joint=ranks[:, 0]), []).status == status


@pytest.mark.parametrize(("width", "status"), [(1.1, "pass"), (1.6, "warn"), (2.4, "fail")])
def test_intervals_that_are_far_too_narrow_fail(width, status):
    pulls = width * special.ndtri((np.arange(100)[:, None] + 0.5) / 100)
    test = Recoveries("runs", ("a",), special.ndtr(-pulls), pulls, special.chdtr(1, pulls[:, 0] ** 2))
    assert verdict([test], None, []).status == status


def test_mock_data_scatter_as_their_percentage_says_however_far_they_lie_from_the_real_ones():
    def spectrum(T):
        return dict(zip(names, np.exp(-x[:, None] / T), strict=True))

    x, rng = np.linspace(0.2, 3, 12), np.random.default_rng(0)
    names, values = [f"y{row}" for row in range(12)], np.exp(-x / 0.5) * rng.normal(1, 0.03, 12)
    data = {"observable": names, "value": values, "error": ["3%"] * 12, "x": x}
    study = calib.Study(
        parameters={"T": calib.Uniform(0.2, 1.5)},
        experiments=[calib.Experiment(spectrum, data)],
        sampler=calib.SamplerSettings(ess=100),
    )
    mocks = prior_mocks(study.calibration(), 100, rng)
    ratios = np.array([mock.calibration.terms[0].data.values / np.exp(-x / mock.truth[0]) for mock in mocks])
    np.testing.assert_allclose(ratios.std(axis=0), 0.03, rtol=0.3)


@pytest.mark.parametrize("declared", [False, True], ids=["automatic", "declared with a wide prior"])
def test_a_sound_study_with_a_model_error_and_percent_errors_is_not_accused(declared):
    x = np.linspace(0, 1, 30)
    names = [f"y{row}" for row in range(len(x))]
    values = (3 + 2 * x) * (1 + 0.15 * np.sin(9 * x)) * np.random.default_rng(0).normal(1, 0.05, len(x))
    experiment = calib.Experiment(
        lambda a, b: dict(zip(names, a + b * x[:, None], strict=True)),
        replace(calib.Data.from_errors(names, values, 0.05 * values), x=x),
        discrepancy=calib.Discrepancy(size="size", scale="errors") if declared else None,
    )
    parameters = {"a": calib.Uniform(2, 4), "b": calib.Uniform(1, 3)}
    parameters |= {"size": calib.LogUniform(0.1, 300)} if declared else {}
    found = calib.Study(parameters=parameters, experiments=[experiment]).run(jobs=1).findings
    assert len(found.calibration.parameters.names) == 3
    result = closure(found.calibration, found.posterior, prior_fits=40)
    assert result.check.status == "pass"
    assert result.from_prior.coverage(0.95).min() >= 0.85
