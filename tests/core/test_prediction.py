import numpy as np
import pytest

from calib.core.prediction import FactoredCovariance


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("directions", [0, 2])
def test_the_mean_covariance_is_that_of_the_whole_matrices(directions, scaled):
    rng = np.random.default_rng(0)
    root, basis = rng.normal(size=(4, 4)), rng.normal(size=(4, directions))
    scale = rng.random((7, 4)) if scaled else None
    covariance = FactoredCovariance(root @ root.T, basis, rng.random((7, directions)), scale)
    np.testing.assert_allclose(covariance.mean(), covariance.dense().mean(axis=0))
