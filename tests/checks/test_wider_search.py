import numpy as np
import pytest
from scipy import stats

import calib
from calib.checks.wider_search import wider_search


@pytest.mark.parametrize("misfit", [False, True])
@pytest.mark.parametrize(("share", "status"), [(0.5, "fail"), (1e-9, "pass")])
def test_a_mode_too_narrow_for_a_frugal_fit(share, status, misfit):
    """Its basin is a circle of radius 0.004: a twenty-thousandth of the prior."""

    def two_modes(a, b):
        wide, narrow = (
            stats.norm.logpdf([a, b], *shape).sum(axis=0) for shape in ((0.3, 0.05), (0.7, 3.5e-4))
        )
        return np.logaddexp(wide, np.log(share) + narrow)

    names = [f"y{row}" for row in range(12)]
    data = calib.Data.from_errors(names, np.random.default_rng(0).normal(5, 0.5, 12), 0.1)
    study = calib.Study(
        experiments=[calib.Experiment(lambda a: dict.fromkeys(names, 5 + 0.001 * a), data)] * misfit,
        parameters=dict.fromkeys("ab", calib.Uniform(0, 1)),
        log_likelihood=two_modes,
        sampler=calib.SamplerSettings(frugal=True),
    )
    result = study.run(jobs=1)
    assert result.posterior["a"].max() < 0.6
    assert ("model_error" in result.marginals) == misfit
    assert wider_search(calib.Fit(result.findings.calibration, result.posterior)).status == status
