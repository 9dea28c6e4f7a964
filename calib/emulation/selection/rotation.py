"""A learned rotation of the components, after which each depends on fewer parameters.

Principal components mix the simulator's mechanisms, so each depends on every parameter. Processes that are
independent suit the unmixed mechanisms better, and their joint likelihood says which mixture that is.
"""

import numpy as np

from calib.core.arrays import Array
from calib.emulation.gp.kernels import Hyperparameters
from calib.emulation.gp.processes import condition
from calib.emulation.gp.training import Form, Targets, shortened, train
from calib.emulation.selection.bases import Layout, mix
from calib.emulation.table import TrainingSet
from calib.runtime.parallel import Workers

_ROUNDS = 3
_SWEEPS = 10


def rotate(
    layout: Layout, sample: TrainingSet, form: Form, start: Array | None, workers: Workers
) -> tuple[Layout, Array | None]:
    """The layout in the rotated components, and hyperparameters to start their fit from."""
    for _ in range(_ROUNDS):
        targets = shortened(layout.targets)
        hyper = train(targets, form, start, workers, rough=True)
        layout, start = mix(layout, sample, unmixing(_roughness(targets, form, hyper))), hyper.vector
    return layout, start


def _roughness(targets: Targets, form: Form, hyper: Hyperparameters) -> Array:
    """V_j = S' K_j^-1 S / n, for the scores S and each process's covariance K_j."""
    scores = targets.values[:, :, 0].T
    every = np.tile(scores, (scores.shape[1], 1, 1))
    processes, _ = condition(targets.unit, form, hyper, targets.noise(hyper), every, targets.unit[:1])
    return np.asarray(scores.T @ processes.weights / len(scores))


def unmixing(roughness: Array) -> Array:
    """The B that maximises log|det B| - sum of B_j' V_j B_j / 2, one column at a time."""
    matrix = np.eye(len(roughness))
    for _ in range(_SWEEPS):
        for index, form in enumerate(roughness):
            column = np.linalg.solve(matrix.T @ form, np.eye(len(matrix))[index])
            matrix[:, index] = column / np.sqrt(column @ form @ column)
    return matrix
