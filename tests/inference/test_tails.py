import numpy as np
import pytest
from inference import targets
from scipy import stats

from calib import Normal, Parameters, SamplerSettings, Uniform, sample
from calib.inference.checkpoint import Checkpoint
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.inference.sampling import sample as sample_module, settings as settings_module
from calib.inference.sampling.audit import regions, review
from calib.inference.sampling.samplers import external
from calib.runtime.functions import BoundFunction


def run(problem, seed=0, checkpoint=None, **settings):
    settings = SamplerSettings(**settings)
    return sample(problem.parameters, problem.likelihood, settings, seed=seed, checkpoint=checkpoint)


@pytest.mark.parametrize("lumped", [False, True], ids=["even weights", "all weight on one draw"])
@pytest.mark.parametrize(("cut", "passes"), [(np.inf, True), (2.0, False)])
def test_draws_that_lack_a_tail_fail_though_their_runs_agree(cut, passes, lumped, monkeypatch):
    problem, integrate = targets.normal(2), regions.Integral.of

    def on_one_draw(*arguments):
        fresh = integrate(*arguments)
        logs = np.full(len(fresh.log_weights), -np.inf)
        logs[np.isfinite(fresh.log_weights).argmax()] = np.logaddexp.reduce(fresh.log_weights)
        return fresh._replace(log_weights=logs)

    if lumped:
        monkeypatch.setattr(regions.Integral, "of", on_one_draw)

    def plug_in(target, settings, rng):
        scores = stats.truncnorm.rvs(-np.inf, [np.inf, cut], size=(5000, 2), random_state=rng)
        return external.Run(problem.mean + problem.sd * scores)

    for module in (settings_module, external, sample_module):
        monkeypatch.setattr(module, "load_plugin", lambda *_: plug_in)
    diagnostics = run(problem, kind="mine").diagnostics
    assert max(diagnostics.r_hat.values()) < 1.01
    assert diagnostics.converged == passes
    assert passes or "the upper tail of x1 holds 2." in diagnostics.message


@pytest.mark.long
def test_the_neck_of_a_funnel_is_reached():
    grid = np.linspace(-20, 20, 4001)
    exact = np.cumsum(stats.norm.pdf(grid, 0, 3) * (1 - 2 * stats.norm.sf(30 * np.exp(-grid / 2))) ** 7)
    posterior = run(targets.funnel(8))
    assert posterior.diagnostics.converged
    levels = [0.005, 0.025, 0.5]
    found = np.interp(np.quantile(posterior["x0"], levels), grid, exact / exact[-1])
    # The audit lets a tail lack 0.25% of the mass, and three errors.
    assert found == pytest.approx(levels, abs=0.006, rel=0.03)


def test_a_run_resumed_after_its_proposal_was_extended_gives_the_same_numbers(tmp_path, monkeypatch):
    weigh = review.weigh_tail
    monkeypatch.setattr(
        review, "weigh_tail", lambda job, *rest: weigh(job, *rest)._replace(wrong=not job.covers)
    )
    problem, path, save = targets.normal(2), tmp_path / "checkpoint.nc", Checkpoint.save

    def save_and_stop(self, state):
        if state.stage.covers:
            save(self, state)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sample_module, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Checkpoint, "save", save_and_stop)
        run(problem, checkpoint=path, ess=500)
    resumed, whole = run(problem, checkpoint=path, ess=500), run(problem, ess=500)
    np.testing.assert_array_equal(resumed.chains, whole.chains)
    assert resumed.diagnostics == whole.diagnostics
    assert max(problem.errors(whole.draws)) < 0.05


def test_a_narrow_peak_on_a_floor_is_found_and_the_verdict_states_the_limit():
    def log_likelihood(x):
        return np.logaddexp(np.log(0.9) + targets.log_normal(x, 0.3, 0.02), np.log(0.1))

    posterior = run(targets.known([Uniform(0, 1)] * 6, log_likelihood, 0, 1, 0), seed=7)
    assert posterior.evidence.log == pytest.approx(0, abs=0.02)
    assert "250,000 draws of the prior reaches, at 95%, any basin that fills over 1.2e-05" in (
        posterior.diagnostics.message
    )


def test_a_likelihood_with_random_numbers_in_it_fails():
    noise = np.random.default_rng(0)
    problem = targets.known(
        [Normal(0, 1)], lambda x: targets.log_normal(x + noise.normal(0, 0.1, x.shape), 0, 0.3), 0, 1, 0
    )
    diagnostics = run(problem, ess=500).diagnostics
    assert not diagnostics.converged
    assert "between calls at the same point" in diagnostics.message


def test_a_small_island_between_cuts_is_not_taken_for_a_wide_peak():
    def islands(a, b):
        small = (np.abs(a - 0.7) < 0.005) & (np.abs(b - 0.7) < 0.005)
        return np.where(
            small, np.log(100), np.where((np.abs(a - 0.3) < 0.05) & (np.abs(b - 0.3) < 0.05), 0, -np.inf)
        )

    parameters = Parameters({"a": Uniform(0, 1), "b": Uniform(0, 1)})
    likelihood = FunctionLikelihood(BoundFunction.bind(islands, parameters.names))
    peaks = sample_module.search(parameters, likelihood, SamplerSettings(), seed=0)
    # The islands hold 0.01 each.
    assert (peaks.tops.values[:, 0] < 0.5).any()
    assert peaks.log_masses.max() < np.log(1)
