"""Experiments and outside results that share an error count it once."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.stats import qmc

import calib

QUICK = calib.SamplerSettings(ess=490)
PLAIN = calib.EmulatorSettings(basis="observables", kernel="matern52")
DECLARED = calib.Discrepancy(size=0)
A, B, C = qmc.LatinHypercube(3, rng=1).random(30).T
WOBBLE = np.random.default_rng(0).normal(0, 0.1, 30)


def experiment(runs, name, **options):
    data = calib.Data.from_errors([name], [0.5], 0.002)
    return calib.Experiment(
        calib.Runs(runs, emulator=PLAIN), data, discrepancy=DECLARED, name=name, extrapolate=True, **options
    )


def width(*experiments, **parameters):
    study = calib.Study(parameters={"a": calib.Uniform(0, 1), **parameters}, experiments=experiments)
    calibration = study.calibration()
    return calib.sample(calibration.parameters, calibration.likelihood, QUICK, seed=1)["a"].std()


def test_one_table_used_twice_says_no_more_than_once():
    runs = pd.DataFrame({"a": A, "y": A + WOBBLE, "z": A + WOBBLE})
    assert width(experiment(runs, "y"), experiment(runs.copy(), "z")) == pytest.approx(
        width(experiment(runs, "y")), rel=0.12
    )


@pytest.mark.parametrize(
    ("second", "ratio"), [(WOBBLE, 1), (WOBBLE[::-1], 0.71)], ids=["alike", "independent"]
)
def test_tables_on_one_design_that_differ_in_a_column(second, ratio):
    first = experiment(pd.DataFrame({"a": A, "norm": C, "y": A + WOBBLE}), "y")
    other = pd.DataFrame({"a": A.round(5), "norm": 4 + 3 * C, "z": A + second})[::-1]
    fixed = {"norm": calib.Fixed(0.5), "high": calib.Fixed(5.5)}
    both = width(first, experiment(other, "z", parameters={"norm": "high"}), **fixed)
    assert both / width(first, **fixed) == pytest.approx(ratio, abs=0.13)


def test_one_table_at_several_fixed_values_is_as_correlated_as_the_values_are_near():
    runs = pd.DataFrame({"a": A, "b": B, "y": A + 0.1 * np.sin(9 * B + 5 * A)}).assign(
        z=lambda table: table.y
    )

    def correlation(apart):
        pair = experiment(runs, "y"), experiment(runs, "z", parameters={"b": "other"})
        values = {"a": calib.Uniform(0, 1), "b": calib.Fixed(0.3), "other": calib.Fixed(0.3 + apart)}
        return calib.Study(parameters=values, experiments=pair).calibration().links[0].correlation[0, 1]

    assert correlation(0.003) > 0.9
    assert abs(correlation(0.6)) < 0.4


def test_outside_results_share_the_emulators_error_with_the_data_and_each_other():
    runs = pd.DataFrame({"a": A, **dict.fromkeys("yzw", A + WOBBLE)})
    samples = stats.norm.ppf((np.random.default_rng(0).permutation(2000) + 0.5) / 2000, 0.5, 0.005)
    study = calib.Study(
        parameters={"a": calib.Uniform(0.05, 0.95)},
        experiments=[
            calib.Experiment(
                calib.Runs(runs, observables=["*"], emulator=PLAIN),
                calib.Data.from_errors(["y"], [0.5], 0.02),
            )
        ],
        derived=calib.Derived(lambda z: {"twice": 2 * z}),
        external=[
            calib.External({"twice": 2 * samples}, name="first"),
            calib.External({"w": samples}, name="second"),
        ],
        sampler=QUICK,
    )
    posterior = study.run(jobs=1).posterior
    assert posterior["a"].std() == pytest.approx(width(experiment(runs, "y")), rel=0.15)
    assert posterior["twice"].std() < 0.011


def test_a_label_is_shared_between_experiments_only_where_the_study_says_so():
    def fit(within, strength=1.0):
        rules = [{"sys": calib.Correlation(within=within, strength=each)} for each in (1.0, strength)]
        data = [
            calib.Data.from_errors([name], [0.5], {"stat": 0.01, "sys": 0.05}, correlations=rule)
            for name, rule in zip("yz", rules, strict=True)
        ]
        return width(
            *(calib.Experiment(lambda a: {"y": a, "z": a}, each, discrepancy=DECLARED) for each in data)
        )

    assert fit("study") == pytest.approx(np.hypot(0.05, 0.01 / 2**0.5), rel=0.1)
    assert fit("all") == pytest.approx(np.hypot(0.05, 0.01) / 2**0.5, rel=0.1)
    with pytest.raises(calib.InputError, match="not the same strength"):
        fit("study", 0.5)


def test_the_gradient_of_joined_experiments_with_a_size_each_equals_differences():
    runs = pd.DataFrame({"a": A, "y": A + WOBBLE, "z": A**2 + WOBBLE})
    experiments = [
        calib.Experiment(
            calib.Runs(runs),
            calib.Data.from_errors([name], [0.5], 0.02),
            discrepancy=calib.Discrepancy(size=f"s{name}", scale="absolute"),
        )
        for name in "yz"
    ]
    priors = {name: calib.Uniform(0.05, 0.95) for name in ("a", "sy", "sz")}
    [likelihood] = calib.Study(parameters=priors, experiments=experiments).calibration().likelihood.terms
    point = {"a": np.array([0.4, 0.7]), "sy": np.array([0.06, 0.1]), "sz": np.array([0.2, 0.07])}
    for name, slope in likelihood.with_gradient(point)[1].items():
        up, down = (likelihood.log_likelihood(point | {name: point[name] + step}) for step in (1e-5, -1e-5))
        assert slope == pytest.approx((up - down) / 2e-5, rel=1e-3)
