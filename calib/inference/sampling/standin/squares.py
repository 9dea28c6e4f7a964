"""A log-likelihood fitted as a sum of squares, where the residuals that make it up are hidden.

Most log-likelihoods are a chi-squared, or nearly one. A ridge that bends takes many terms to follow by adding
functions, and few by squaring them.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from calib.core.arrays import Array

_MOST_NUMBERS, _EXAMPLES_A_NUMBER, _HINGES_AN_INPUT = 1600, 1.5, 3
_RIDGE, _STEPS, _MOST_DAMPING = 0.01, 30, 1e9
_SETTLED, _SMALL_LOSS = 0.02, 5.0
"""The share of the loss that three steps must gain, and a loss that no weight would show."""


@dataclass(frozen=True)
class Squares:
    """c - |z|^2 / 2, where c and z are linear in the inputs and in hinges sqrt(1 + t^2) of them."""

    hinges: Array
    """The hinges' directions, (inputs, hinges). The first input is the constant one."""
    coefficients: Array
    """(inputs + hinges, outputs), for c and then z."""

    def _features(self, inputs: Array) -> Array:
        return np.hstack([inputs, np.sqrt(1 + (inputs @ self.hinges) ** 2)])

    def outputs(self, inputs: Array) -> Array:
        return np.asarray(self._features(inputs) @ self.coefficients)

    def values(self, inputs: Array) -> Array:
        outputs = self.outputs(inputs)
        return np.asarray(outputs[:, 0] - 0.5 * (outputs[:, 1:] ** 2).sum(axis=1))

    def of_new_inputs(self, mapping: Array) -> "Squares":
        """The same function of inputs that `mapping` turns into the old ones."""
        linear, curved = np.split(self.coefficients, [len(mapping)])
        return Squares(mapping @ self.hinges, np.vstack([mapping @ linear, curved]))

    @property
    def flat(self) -> Array:
        return np.concatenate([self.hinges.ravel(), self.coefficients.ravel()])

    def stepped(self, step: Array) -> "Squares":
        hinges, coefficients = np.split(self.flat + step, [self.hinges.size])
        return Squares(hinges.reshape(self.hinges.shape), coefficients.reshape(self.coefficients.shape))

    def jacobian(self, inputs: Array, scales: Array) -> Array:
        """The derivatives of the scaled `values` by the numbers in `flat`."""
        features, hinged = self._features(inputs), slice(inputs.shape[1], None)
        slopes = -features @ self.coefficients
        slopes[:, 0] = 1
        slopes *= scales[:, None]
        turns = slopes @ self.coefficients[hinged].T * (inputs @ self.hinges) / features[:, hinged]
        products = (
            np.einsum("pi,pj->pij", left.astype(np.float32), right.astype(np.float32))
            for left, right in ((inputs, turns), (features, slopes))
        )
        return np.hstack([each.reshape(len(inputs), -1) for each in products])


def fit_squares(
    inputs: Array, values: Array, weights: Array, before: Squares | None, rng: np.random.Generator
) -> Squares:
    """Fit `Squares` to whitened inputs, with weights of at most one. Cauchy's loss lets far points be fitted badly.

    This is Levenberg and Marquardt's method on the normal equations in single precision. SciPy's factors the
    whole Jacobian at each step, which costs many times as much.
    """
    fit, root = before or _parabola(len(inputs), inputs.shape[1], rng), np.sqrt(weights)

    def judged(trial: Squares) -> tuple[float, Array]:
        errors = root * (values - trial.values(inputs))
        return np.log1p(errors**2).sum() + _RIDGE * (trial.flat**2).sum(), errors

    (loss, errors), damping, losses = judged(fit), 1.0, []
    for _ in range(_STEPS if before else 2 * _STEPS):
        trust = (1 + errors**2) ** -0.5
        jacobian = fit.jacobian(inputs, root * trust)
        normal = (jacobian.T @ jacobian).astype(float)
        slope = (trust * errors).astype(np.float32) @ jacobian - _RIDGE * fit.flat
        while damping < _MOST_DAMPING:
            with suppress(linalg.LinAlgError):
                damped = normal + np.diag(np.full(len(slope), damping + _RIDGE))
                factor = linalg.cho_factor(damped.T, overwrite_a=True, check_finite=False)
                trial = fit.stepped(linalg.cho_solve(factor, slope, check_finite=False))
                if (outcome := judged(trial))[0] < loss:
                    fit, (loss, errors), damping = trial, outcome, damping / 3
                    break
            damping *= 4
        losses.append(loss)
        if len(losses) > 3 and losses[-4] - loss < _SETTLED * (loss + _SMALL_LOSS):
            break
    return fit


def _parabola(examples: int, inputs: int, rng: np.random.Generator) -> Squares:
    """The first guess, with as many hinges as the examples can settle."""
    spare = min(_MOST_NUMBERS, examples / _EXAMPLES_A_NUMBER) - inputs**2
    hinges = int(np.clip(spare / (2 * inputs), 4, _HINGES_AN_INPUT * inputs))
    coefficients = 0.01 * rng.standard_normal((inputs + hinges, inputs))
    coefficients[1:inputs, 1:] += np.eye(inputs - 1)
    return Squares(rng.standard_normal((inputs, hinges)) / np.sqrt(inputs), coefficients)
