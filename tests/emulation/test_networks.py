"""The sampled networks: their gradients, their sampler, and their place among the candidates."""

from functools import partial

import numpy as np
import pytest
from emulation.made_up_runs import (
    ELSEWHERE,
    assert_gradients,
    design,
    error,
    fit,
    points,
    rms_pull,
    smooth,
    table,
)
from emulation.test_emulator import fit_plane

from calib import EmulatorSettings, InputError, Workers, load_emulator, save_emulator
from calib.core.settings import parse
from calib.emulation.gp.training import Targets
from calib.emulation.lookahead import Lookahead
from calib.emulation.networks import sampling as network_sampling
from calib.emulation.networks.ensemble import straightening
from calib.emulation.networks.sampling import Sampling, sample_networks
from calib.emulation.selection import search as selection

X = design(80)
NOISE = 0.05 * np.random.default_rng(0).normal(size=(80, 3))


@pytest.fixture(scope="module", autouse=True)
def _short_chains():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "Sampling", partial(Sampling, steps=1000))
        patch.setattr(selection, "_SCREEN_STEPS", 1000)
        yield


@pytest.fixture(scope="module")
def pinned():
    return fit(X, smooth(X) + NOISE, np.full((80, 3), 0.05), network=True, transform="log", folds=3)


def targets(values):
    return Targets(X, values.T[:, :, None], *np.zeros((2, *values.T.shape)))


def test_the_likelihoods_gradient_is_that_of_a_plainly_written_network(monkeypatch):
    monkeypatch.setattr(network_sampling, "_SINGLE", np.float64)
    likelihood, rng = network_sampling._Likelihood(targets(smooth(X))), np.random.default_rng(1)

    def loss(weights):
        first, second, last = likelihood.layers(weights)
        ones, x = np.ones((80, 1)), np.sqrt(12) * (X - 0.5)
        a = np.hstack([ones, x]) @ first.T
        a = np.hstack([(a + np.hypot(a, 1) - 1) / 2, ones]) @ second.T
        misses = np.hstack([(a + np.hypot(a, 1) - 1) / 2, ones, x]) @ last.T - smooth(X)
        return 0.5 * np.sum(misses**2 / likelihood.noise.diagonal())

    weights, step = np.array([[0.2], [1e-6]]) * rng.normal(size=(2, likelihood.size))
    change = (loss(weights + step) - loss(weights - step)) / 2
    assert likelihood.gradient(weights) @ step == pytest.approx(change, rel=1e-6)


def test_the_precisions_updates_leave_their_prior_unchanged():
    rng, precision = np.random.default_rng(2), np.empty((2, 3))
    prior, draws = network_sampling._LayerPrior(precision, 2.0, by_unit=True), []
    for _ in range(6000):
        prior.update(rng.normal(size=(2, 3)) / np.sqrt(precision), rng)
        draws.append([prior.layer / 3, prior.source[0], prior.unit[0, 0]])
    # Each is exponential with a mean of 1.
    assert np.mean(draws, axis=0) == pytest.approx(1, abs=0.12)
    assert np.median(draws, axis=0) == pytest.approx(np.log(2), abs=0.12)


def test_the_sampler_finds_correlated_noise_and_repeats_itself_on_any_workers():
    noise = 2 * NOISE @ np.array([[1, 1, 0], [0, 0.5, 0], [0, 0, 2]])
    (networks, mixing, white), (again, _, _) = (
        sample_networks(targets(X + noise), Sampling(0, 2, 1000), Workers(jobs)) for jobs in (1, 2)
    )
    assert mixing.T @ np.diag(white) @ mixing == pytest.approx(np.cov(noise.T), rel=0.3, abs=0.003)
    misses = networks.evaluate(ELSEWHERE, False)[0][:, :, 0].T @ mixing - ELSEWHERE
    plane = fit_plane(table(X, X + noise), {"rcond": None}, 0).predict(points(ELSEWHERE)).mean
    assert np.mean(misses**2) < 1.5 * np.mean((plane - ELSEWHERE) ** 2)
    assert np.array_equal(networks.last, again.last)


def test_a_step_that_is_far_too_long_is_rolled_back_and_shortened(monkeypatch):
    monkeypatch.setattr(network_sampling, "_STEP", 6.0)
    networks, mixing, _ = sample_networks(targets(X + NOISE), Sampling(0, 1, 1500), Workers(1))
    assert networks.evaluate(ELSEWHERE, False)[0][:, :, 0].T @ mixing == pytest.approx(ELSEWHERE, abs=0.15)


def test_pinned_networks_predict_with_honest_errors(pinned):
    assert [each.name for each in pinned.choice.candidates] == ["sampled sparse networks, log outputs"]
    assert error(pinned) < 0.12
    # One short chain is chaotic, so its pulls differ between processors. Those of three tables together do not.
    tables = [(x := design(80, seed=seed), smooth(x) + NOISE, np.full((80, 3), 0.05)) for seed in range(3)]
    networks, processes = (
        np.median([rms_pull(fit(*each, network=network, transform="log", folds=3)) for each in tables])
        for network in (True, False)
    )
    assert 0.5 < networks < 1.4 * processes


def test_the_gradients_of_mean_and_error_are_those_of_differences(pinned):
    assert_gradients(pinned, 1e-6, rel=1e-5, abs=1e-7)


def test_networks_are_stored_selected_refitted_and_asked_for_more_runs(pinned, tmp_path):
    save_emulator(pinned, tmp_path / "fitted.nc")
    loaded, there = load_emulator(tmp_path / "fitted.nc"), points(ELSEWHERE)
    assert loaded.fingerprint == pinned.fingerprint
    assert loaded.select(["y2"]).predict(there).sd == pytest.approx(pinned.predict(there).sd[:, 2:])
    assert error(loaded.refit(loaded.runs.take(np.arange(60)))) < 0.15
    assert np.all(Lookahead.of(loaded, ["y0"]).left_by_runs(there, points(design(80, seed=1))) < 1)


def test_the_fit_without_a_fold_is_kept_and_has_not_seen_that_fold(pinned, tmp_path, monkeypatch):
    save_emulator(pinned, tmp_path / "fitted.nc")
    loaded, held = load_emulator(tmp_path / "fitted.nc"), pinned.folds == 1
    monkeypatch.setattr(network_sampling, "_run_chain", None)
    found = loaded.refit(loaded.runs.take(~held)).predict(points(X[held])).mean
    assert found == pytest.approx(pinned.blend.held_out.mean[held])
    assert found != pytest.approx(pinned.predict(points(X[held])).mean, rel=1e-3)


def test_chains_that_go_on_from_a_fit_to_fewer_runs_learn_the_others():
    def miss(networks, mixing, _):
        return np.std(networks.evaluate(ELSEWHERE, False)[0][:, :, 0].T @ mixing - smooth(ELSEWHERE) + centre)

    centre = smooth(X).mean(axis=0)
    values, none, misses = smooth(X) + NOISE - centre, np.zeros((3, 20)), []
    # Chains this short stray now and then, on a seed that depends on the processor's rounding.
    for short in (Sampling(seed, 2, 1000) for seed in range(5)):
        fewer = sample_networks(Targets(X[:20], values[:20].T[:, :, None], none, none), short, Workers(1))
        whole = (sample_networks(targets(values), short, Workers(1), start) for start in ([fewer[0]], []))
        misses.append([miss(*each) for each in (fewer, *whole)])
    before, continued, afresh = np.median(misses, axis=0)
    assert continued < min(before, 1.5 * afresh)


def test_networks_pass_the_screen_on_ridges_and_not_on_a_smooth_table(monkeypatch):
    monkeypatch.setattr(selection, "_NETWORK_POINTS", 80)
    x = design(80, 5)
    ridge = np.abs((x - 0.5) @ [[1.0], [-1], [1], [1], [-1]]) + 0.2 * NOISE[:, :1]
    on, off = (fit(x, ridge, transform="none", folds=3, network=network) for network in (None, False))
    assert "networks" in max(on.choice.candidates, key=lambda each: each.weight).name
    assert "networks" not in off.choice.summary
    assert (
        "too little: sampled sparse networks"
        in fit(X, smooth(X)[:, :1] + 0.1 * NOISE[:, :1], folds=3).choice.summary
    )


def test_settings_of_processes_are_refused_with_pinned_networks():
    with pytest.raises(InputError, match="`kernel` does not apply to network = true"):
        parse(EmulatorSettings, {"network": True, "kernel": "rbf"})


def test_a_skewed_input_is_straightened_and_the_gradient_follows():
    x = np.random.default_rng(0).random((200, 3))
    assert straightening(x) is None
    x[:, 1] = np.expm1(3 * x[:, 1]) / np.expm1(3)
    values, none = np.log1p(19 * x[None, :, 1:2]) - 1.5, np.zeros((1, 200))
    networks = sample_networks(Targets(x, values, none, none), Sampling(0, 1, 200), Workers(1))[0]
    assert networks.rates.tolist() == [0, 3, 0]
    at, step = x[:5], np.array([0, 1e-6, 0])
    up, down = (networks.evaluate(at + sign * step, False)[0][0, :, 0] for sign in (1, -1))
    gradient = networks.evaluate(at, True)[2](np.ones((1, 5, 1)), np.zeros((1, 5)))
    assert gradient[:, 1] == pytest.approx((up - down) / 2e-6, rel=1e-4)
