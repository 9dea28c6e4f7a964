import numpy as np
import pytest
from scipy.stats import qmc

import calib
from calib.core.arrays import as_points
from calib.study.base import Context

QUICK = calib.EmulatorSettings(kernel="matern52", basis="observables", transform="none")


@pytest.fixture(scope="session")
def fitted():
    """The calibration and posterior of a two-parameter model on the unit square, through an emulator."""

    def fit(
        model,
        truth,
        error,
        *,
        runs=20,
        noise=0.0,
        parameters=None,
        renames=None,
        settings=QUICK,
        edit=None,
        **options,
    ):
        rng = np.random.default_rng(3)
        inputs = qmc.LatinHypercube(2, optimization="random-cd", rng=rng).random(runs)
        exact = model(*inputs.T)
        outputs = rng.normal(np.column_stack(list(exact.values())), noise)
        errors = np.full_like(outputs, noise) if noise else None
        if edit:
            edit(inputs, outputs)
        table = calib.RunTable(("a", "b"), tuple(exact), inputs, outputs, errors)
        data = calib.Data.from_errors(tuple(exact), list(model(*truth).values()), error)
        study = calib.Study(
            parameters=parameters or dict.fromkeys("ab", calib.Uniform(0, 1)),
            experiments=[
                calib.Experiment(
                    calib.Runs(table, emulator=settings), data, parameters=renames or {}, **options
                )
            ],
        )
        calibration = study.calibration(Context(1, calib.Workers(1)))
        sampler = calib.SamplerSettings(ess=500, evidence=False)
        return calibration, calib.sample(calibration.parameters, calibration.likelihood, sampler, seed=1)

    return fit


@pytest.fixture(scope="session")
def plane():
    return lambda a, b: {"sum": a + b, "difference": a - b}


@pytest.fixture(scope="session")
def waves():
    return lambda a, b: {"u": 3 * a + 0.3 * np.sin(9 * b), "v": 3 * b + 0.3 * np.cos(8 * a + 3 * b)}


@pytest.fixture(scope="session")
def noisy_plane(fitted, plane):
    return fitted(plane, (0.5, 0.5), 0.01, runs=30, noise=0.05)


@pytest.fixture(scope="session")
def sparse_waves(fitted, waves):
    return fitted(waves, (0.7, 0.3), 0.01, runs=16, noise=0.001)


@pytest.fixture(scope="session")
def square():
    return lambda count, seed: as_points(np.random.default_rng(seed).random((count, 2)), ("a", "b"))
