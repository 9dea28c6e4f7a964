"""Many small neural networks, predicted in one batch: their mean, their variance and the gradients of both."""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array, Indices
from calib.emulation.gp.kernels import Hyperparameters
from calib.emulation.gp.processes import Evaluation

_CACHE_CELLS = 24_000
_RATES = np.array([0, 0.75, -0.75, 1.5, -1.5, 2.25, -2.25, 3, -3])


def straightening(unit: Array) -> Array | None:
    """The rate of each input's warp that leaves the runs least skewed, as a feature often is. None if none needs one."""
    options = Hyperparameters.of_warps(np.tile(_RATES[:, None], unit.shape[1])).coordinates(unit)[0]
    centred = options - options.mean(axis=1, keepdims=True)
    skews = np.abs(np.mean(centred**3, axis=1)) / np.maximum(np.mean(centred**2, axis=1) ** 1.5, 1e-100)
    # A design that is even by construction is skewed only by chance.
    rates = np.where(skews[0] > 3 * np.sqrt(2 / len(unit)), _RATES[skews.argmin(axis=0)], 0)
    return rates if rates.any() else None


def warped(unit: Array, rates: Array | None) -> tuple[Array, Array | float]:
    """The inputs after the warp of the processes, and its slopes."""
    if rates is None:
        return unit, 1.0
    (coordinates,), (slopes,) = Hyperparameters.of_warps(rates[None]).coordinates(unit)
    return coordinates + 0.5, slopes


def network_inputs(unit: Array) -> Array:
    """A row of ones for the biases, then the inputs with unit variance: (1 + inputs, points)."""
    return np.vstack([np.ones(len(unit)), np.sqrt(12) * (unit.T - 0.5)])


def activate(sums: Array, values: Array, with_slope: bool = True) -> Array:
    """Put the smooth ramp (a + sqrt(a^2 + 1) - 1) / 2 into `values`. Any slope takes the place of `sums`."""
    np.multiply(sums, sums, out=values)
    values += 1
    root = np.sqrt(values)
    np.add(sums, root, out=values)
    values *= 0.5
    if with_slope:
        np.divide(values, root, out=sums)
    values -= 0.5
    return sums


@dataclass(frozen=True, eq=False)
class Networks:
    """The counterpart of `Processes`, with an output in place of each process.

    Each layer is shaped (networks, units, sources). A network has two hidden layers, and a linear term.
    """

    first: Array
    """The first layer's weights, from 1 and the inputs."""
    second: Array
    """The second layer's weights, from the first layer's units and 1."""
    last: Array
    """The output layer's weights, from the second layer's units, 1 and the inputs."""
    with_variance: int
    rates: Array | None = None
    """Of the inputs' warps."""

    def take(self, rows: Indices, with_variance: int) -> "Networks":
        return replace(self, last=self.last[:, rows], with_variance=with_variance)

    def outputs(self, unit: Array) -> Array:
        """Each network's outputs, (networks, outputs, points)."""
        return self._forward(warped(unit, self.rates)[0], False)[0]

    def _forward(self, unit: Array, gradients: bool) -> tuple[Array, list[tuple[slice, Array, Array]]]:
        inputs, (count, width, _), narrow = network_inputs(unit), self.first.shape, self.second.shape[1]
        outputs, slopes = self.last[:, :, narrow:] @ inputs, []
        size = max(1, _CACHE_CELLS // max(1, width * len(unit)))
        for rows in (slice(start, start + size) for start in range(0, count, size)):
            sums = self.first[rows] @ inputs
            first_slope = activate(sums, hidden := np.empty_like(sums), gradients)
            sums = self.second[rows, :, :-1] @ hidden
            sums += self.second[rows, :, -1:]
            second_slope = activate(sums, hidden := np.empty_like(sums), gradients)
            outputs[rows] += self.last[rows, :, :narrow] @ hidden
            if gradients:
                slopes.append((rows, first_slope, second_slope))
        return outputs, slopes

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        """Means (outputs, points, 1), and variances between the networks (with_variance, points)."""
        inputs, stretch = warped(unit, self.rates)
        outputs, slopes = self._forward(inputs, gradients)
        mean, count, narrow = outputs.mean(axis=0), len(outputs), self.second.shape[1]
        deviations = (outputs - mean)[:, : self.with_variance]

        def back(by_mean: Array, by_variance: Array) -> Array:
            by_outputs = np.tile(by_mean[:, :, 0] / count, (count, 1, 1))
            by_outputs[:, : self.with_variance] += 2 / count * by_variance * deviations
            gradient = np.zeros((unit.shape[1] + 1, len(unit)))
            for rows, first_slope, second_slope in slopes:
                by_sources = self.last[rows].mT @ by_outputs[rows]
                by_first = self.second[rows, :, :-1].mT @ (by_sources[:, :narrow] * second_slope)
                by_first *= first_slope
                gradient += np.sum(self.first[rows].mT @ by_first + by_sources[:, narrow:], axis=0)
            return np.asarray(np.sqrt(12) * gradient[1:].T * stretch)

        return mean[:, :, None], np.mean(deviations**2, axis=0), back
