"""An emulated solver gives the posterior of the solver itself, which quadrature knows."""

import math

import numpy as np
import pytest
from scipy import special, stats

import calib

T = np.linspace(0, 2, 8)
NAMES = [f"y{index}" for index in range(len(T))]
BOX = {"a": (0.5, 3.0), "k": (0.2, 3.0)}
GRID = np.meshgrid(*(np.linspace(*ends, 601)[1:] - np.ptp(ends) / 1200 for ends in BOX.values()))


def decay(a, k):
    return {name: a * np.exp(-k * t) for name, t in zip(NAMES, T, strict=True)}


def study(solve, truth=decay, error=0.05, box=BOX, settings=None, **more):
    values = np.array(list(truth(1.5, 1.1).values()))[: len(T)] + error * np.sin(7 * np.arange(len(T))) / 2
    data = calib.Data.from_errors(NAMES, values, np.full(len(T), error))
    return calib.Study(
        parameters={
            name: calib.Uniform(*ends) if isinstance(ends, tuple) else ends for name, ends in box.items()
        },
        experiments=[calib.Experiment(calib.Emulated(solve, **settings or {}), data)],
        sampler=calib.SamplerSettings(ess=1000),
        **more,
    )


def log_likelihood(given, model=decay):
    data = given.experiments[0].data
    return sum(
        stats.norm.logpdf(model(*GRID)[name], *pair)
        for name, *pair in zip(NAMES, data.values, data.errors, strict=True)
    )


def assert_exact(result, logs, shift=0.15, width=0.1, **quantities):
    weights = special.softmax(logs)
    for name, values in (dict(zip(BOX, GRID, strict=True)) | quantities).items():
        mean = np.sum(weights * values)
        sd = np.sqrt(np.sum(weights * (values - mean) ** 2))
        assert result.posterior[name].mean() == pytest.approx(mean, abs=shift * sd)
        assert result.posterior[name].std() == pytest.approx(sd, rel=width)
    assert result.verdicts.status["confirmation"] == "pass"
    assert result.status != "fail"


def test_a_few_dozen_calls_give_the_posterior_the_evidence_and_what_is_derived():
    calls = []

    def solve(a, k):
        calls.append((a, k))
        return decay(a, k) | {"area": a / k, "unused": math.sin(1e4 * a)}

    given = study(solve, derived=calib.Derived(lambda area: {"twice": 2 * area}))
    result = given.run()
    assert_exact(result, logs := log_likelihood(given), twice=2 * GRID[0] / GRID[1])
    assert result.posterior.evidence.log == pytest.approx(
        special.logsumexp(logs) - np.log(logs.size), abs=0.15
    )
    assert result.summary()["model_calls"] == len(calls) < 45


def test_both_of_two_modes_are_found():
    def mirrored(a, k):
        return decay(4 * (a - 2) ** 2 + 0.5, k)

    given = study(mirrored, mirrored)
    assert_exact(given.run(), log_likelihood(given, mirrored))


def test_a_failing_region_that_cuts_the_posterior_is_ruled_out():
    def solve(a, k):
        if a + 2 * k**2 > 3.95:
            raise RuntimeError("no convergence")
        return decay(a, k)

    result = (given := study(solve)).run()
    assert_exact(
        result, np.where(GRID[0] + 2 * GRID[1] ** 2 > 3.95, -np.inf, log_likelihood(given)), 0.2, 0.15
    )
    assert result.verdicts.status["failed_calls"] == "warn"


@pytest.mark.slow
def test_a_solver_with_results_in_a_tenth_of_the_prior():
    def outside(a, k):
        return (abs(a - 1.5) > 0.4) | (abs(k - 1.1) > 0.45)

    given = study(lambda a, k: None if outside(a, k) else decay(a, k))
    assert_exact(given.run(), np.where(outside(*GRID), -np.inf, log_likelihood(given)))


@pytest.mark.slow
def test_inputs_a_transform_and_a_nuisance_parameter():
    given = study(decay)
    experiment = calib.Experiment(
        calib.Emulated(lambda life, unit: decay(unit, 1 / life)),
        given.experiments[0].data,
        hold_out=["y7"],
        inputs=lambda k: {"life": 1 / k},
        transform=lambda outputs, a: {name: a * outputs[name] for name in NAMES},
    )
    parameters = {**given.parameters, "unit": calib.Fixed(1)}
    result = calib.Study(parameters=parameters, experiments=[experiment], sampler=given.sampler).run()
    held = stats.norm.logpdf(decay(*GRID)["y7"], experiment.data.values[7], 0.05)
    assert_exact(result, log_likelihood(given) - held)


@pytest.mark.slow
def test_failures_at_random_rule_nothing_out():
    given = study(lambda a, k: None if int(1e6 * a) % 10 == 0 else decay(a, k))
    assert_exact(given.run(), log_likelihood(given))


@pytest.mark.slow
def test_outside_samples_of_an_output_count():
    theirs = np.random.default_rng(0).normal(1.3, 0.03, 4000)
    given = study(lambda a, k: decay(a, k) | {"area": a / k}, external=[calib.External({"area": theirs})])
    assert_exact(given.run(), log_likelihood(given) + stats.norm.logpdf(GRID[0] / GRID[1], 1.3, 0.03))


@pytest.mark.slow
def test_a_log_likelihood_of_an_output_counts():
    given = study(
        lambda a, k: decay(a, k) | {"area": a / k},
        log_likelihood=lambda area: stats.norm.logpdf(area, 1.3, 0.03),
    )
    assert_exact(given.run(), log_likelihood(given) + stats.norm.logpdf(GRID[0] / GRID[1], 1.3, 0.03))


@pytest.mark.slow
def test_unbounded_priors_and_priors_over_decades():
    given = study(decay, box={"a": calib.LogUniform(1e-3, 1e3), "k": calib.Normal(1, 0.5)})
    logs = log_likelihood(given) - np.log(GRID[0]) + stats.norm.logpdf(GRID[1], 1, 0.5)
    assert_exact(given.run(), logs)


def noisy(a, k, seed):
    scatter = np.random.default_rng(seed).normal(0, 0.025, len(T))
    return {name: value + step for (name, value), step in zip(decay(a, k).items(), scatter, strict=True)}


def test_noise_is_averaged_out():
    given = study(noisy)
    assert_exact(given.run(), log_likelihood(given), 0.6, 0.15)


@pytest.mark.parametrize("wrap", [calib.Pointwise, lambda function: function])
def test_without_emulation_a_random_model_is_refused(wrap):
    rng, given = np.random.default_rng(0), study(decay)
    random = wrap(lambda a, k: decay(a + rng.normal(0, 0.01), k))
    with pytest.raises(calib.InputError, match="emulate = true"):
        calib.Study(
            parameters=given.parameters, experiments=[calib.Experiment(random, given.experiments[0].data)]
        ).check()


def test_a_random_output_that_nothing_takes_is_harmless():
    rng, given = np.random.default_rng(0), study(decay)
    timed = calib.Pointwise(lambda a, k: decay(a, k) | {"seconds": rng.random()})
    assert (
        calib.Study(
            parameters=given.parameters, experiments=[calib.Experiment(timed, given.experiments[0].data)]
        ).check()
        == []
    )


def test_a_solver_that_no_emulator_can_follow_fails_and_is_not_taken_for_noise():
    result = study(lambda a, k: decay(a + 0.1 * math.sin(1e3 * k), k), settings={"budget": 40}).run()
    check = result.verdicts.loc["confirmation"]
    assert (result.status, check.status) == ("fail", "fail")
    assert "budget = 80" in check.remedy
    assert result.summary()["model_calls"] <= 40


@pytest.mark.slow
def test_two_experiments_share_the_calls_of_one_solver():
    calls = []

    def solve(a, k):
        calls.append((a, k))
        return decay(a, k)

    whole = study(solve)
    halves = [
        calib.Experiment(calib.Emulated(solve), whole.experiments[0].data.select(NAMES[start::2]))
        for start in (0, 1)
    ]
    result = calib.Study(parameters=whole.parameters, experiments=halves, sampler=whole.sampler).run()
    assert_exact(result, log_likelihood(whole))
    assert result.summary()["model_calls"] == len(calls) == len(set(calls)) + 1


def test_confirm_catches_what_the_rounds_did_not_see(tmp_path):
    seen, step = set(), []

    def solve(a, k):
        if not step:
            seen.add((a, k))
        return decay(a + 0.1 * ((a, k) not in seen), k)

    (given := study(solve)).run(tmp_path)
    step.append(True)
    assert calib.confirm(given, tmp_path).result.verdicts.status["confirmation"] == "fail"


@pytest.mark.long
def test_a_stopped_run_makes_the_same_calls_and_a_changed_function_starts_afresh(tmp_path):
    calls, factor = [], [1.0]

    def solve(a, k):
        if len(calls) == stop:
            raise KeyboardInterrupt
        calls.append((a, k))
        return decay(factor[0] * a, k)

    stop, given = -1, study(solve)
    whole, expected, stop = given.run(), set(calls), 14
    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        given.run(tmp_path)
    stop = -1
    assert np.array_equal(given.run(tmp_path).posterior.draws, whole.posterior.draws)
    assert set(calls) == expected
    assert len(calls) <= len(expected) + 4

    factor[0] = 1.2
    assert_exact(given.run(tmp_path), log_likelihood(given, lambda a, k: decay(1.2 * a, k)))
    assert len(list(tmp_path.glob("runs/*.earlier-1/runs.csv"))) == 1


@pytest.mark.parametrize(
    ("solve", "error", "message"),
    [
        (lambda a, k: math.sqrt(-a), calib.InputError, "no result at any of .* math domain error"),
        (lambda a, k: a * k, calib.InputError, "no mapping"),
        (lambda a, k: {"y0": a}, calib.InputError, "no observable 'y1'"),
        (lambda a, kk: {}, calib.InputError, "'kk'"),
        (lambda a, k: {}["typo"], KeyError, "typo"),
    ],
)
def test_a_faulty_solver_is_named(solve, error, message):
    with pytest.raises(error, match=message):
        study(solve).run()
