"""The first fit of a study, which has a model error of any size."""

import numpy as np
import pytest
from inference.test_relative import NAMES, TRUE, WAVES, Spectrum, X

import calib
from calib.fitting.settling import stage
from calib.fitting.settling.settlement import prepared
from calib.study.base import Context


@pytest.mark.long
def test_exact_climbs_spare_a_stand_in_the_way_down_the_funnel(monkeypatch):
    model, values = Spectrum(9, 0.3), np.random.default_rng(0).normal(np.exp(TRUE @ WAVES), 0.3)
    priors = {
        name: calib.Uniform(true - 1, true + 1.3) for name, true in zip(model.parameters, TRUE, strict=True)
    }
    experiment = calib.Experiment(model, calib.Data.from_errors(NAMES, values, 0.3, x=X))
    problem = prepared(calib.Study(parameters=priors, experiments=[experiment]).problem(Context(0)))

    def evaluations():
        fits = [stage.Fitter(seed, calib.Workers(1)).pilot(problem, [""]) for seed in range(3)]
        assert all(fit.diagnostics.converged for fit in fits)
        return np.median([fit.diagnostics.evaluations for fit in fits])

    usual = evaluations()
    monkeypatch.setattr(stage, "_PILOT_CLIMBERS", 0)
    assert evaluations() > 2 * usual
