"""A cheap function that is fitted to a likelihood's values, and sampled in its place.

A likelihood of data is c - |z|^2 / 2, where z are the whitened residuals. Those are far simpler functions of the
parameters than their sum of squares is, so they are what is fitted. Any other likelihood shows only c.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

from calib.core.arrays import Array, Mask, Points, as_matrix, as_points
from calib.core.likelihood import Gradient, Likelihood
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation, moments, safe_factor
from calib.inference.sampling.standin.squares import Squares, fit_squares
from calib.inference.sampling.target import Examples

_WIDEST_UP_TO = 17
"""The number of parameters up to which the defensive part is the square root of the fit."""
_RESIDUALS_A_PARAMETER, _FEWEST_RESIDUALS = 3, 32
"""How many principal components of the residuals are fitted: for each parameter, and at least. What the
others add to the sum of squares is fitted with c."""
_MOST_HINGES, _HINGES_A_PARAMETER, _EXAMPLES_A_HINGE = 200, 12, 16
_VAST, _CONSTANT = 1e7, 0.1
_WALL_RIDGE, _WALL_MARGIN = 0.3, 3.0
_RIDGE, _RIDGE_OF_POLYNOMIAL = 1e-5, 1e-9


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit in which each output is a quadratic plus hinges sqrt(1 + t^2), where each t is linear in the whitened inputs."""

    coordinates: Reparametrisation
    centre: Array
    whitening: Array
    hinges: Array
    """(inputs + 1, hinges): the offsets, then the directions."""
    coefficients: Array
    """(features, outputs), for c, the log odds that a point is allowed, and then z."""
    top: float
    """What c is measured from, so that single precision is enough."""
    hidden: Squares | None = None
    """The part of the fit that stands for residuals that the likelihood does not show. Its hinges come last."""

    @cached_property
    def _single(self) -> tuple[NDArray[np.float32], ...]:
        ridges = np.hstack([_squares(len(self.centre)), self.hinges]).astype(np.float32)
        return ridges, *np.split(self.coefficients.astype(np.float32), [len(self.centre) + 1])

    def evaluate(self, values: Array, gradient: bool) -> tuple[Array, Array]:
        """The log-likelihood, and its derivatives if they are asked for."""
        ridges, linear, curved = self._single
        inputs = _inputs(self.coordinates.to_latent(values), self.centre, self.whitening).astype(np.float32)
        first = ridges.shape[1] - self.hinges.shape[1]
        along = inputs @ ridges
        features = along * along
        features[:, first:] = np.sqrt(1 + features[:, first:])
        outputs = inputs @ linear + features @ curved
        squares = np.einsum("pi,pi->p", outputs[:, 2:], outputs[:, 2:])
        logs = self.top + outputs[:, 0].astype(float) + special.log_expit(outputs[:, 1]) - 0.5 * squares
        logs[np.isnan(logs)] = -np.inf
        if not gradient:
            return logs, np.empty(0)
        outputs[:, 0], outputs[:, 1] = -1, -special.expit(-outputs[:, 1])
        along[:, :first] *= 2
        along[:, first:] /= features[:, first:]
        along *= outputs @ curved.T
        slopes = along @ ridges[1:].T + outputs @ linear[1:].T
        stretch = self.coordinates.width * np.where(self.coordinates.logged, values, 1)
        return logs, -slopes @ self.whitening.T / stretch


@dataclass(frozen=True, eq=False)
class StandIn(Likelihood):
    """The fitted likelihood plus a defensive part: a low power of it, which takes over below the `knee`.

    Draws from that part reach past every tail, and where the fit is too low their weights grow only as a root.
    """

    names: tuple[str, ...]
    regression: Regression
    knee: float = -np.inf

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.names

    @property
    def _power(self) -> float:
        """The defensive part's power, kept within bounds so that chains can cross between the two parts.

        Draws of a power p of a normal lie d (1/p - 1) / 2 deeper, and those of the normal spread over sqrt(d / 2).
        """
        return float(1 / (1 + min(_WIDEST_UP_TO / len(self.names), 1) ** 0.5))

    @property
    def differentiable(self) -> bool:
        return True

    def log_likelihood(self, points: Points) -> Array:
        return self._defended(self.regression.evaluate(as_matrix(points, self.names), False)[0])

    def with_gradient(self, points: Points) -> tuple[Array, Gradient]:
        logs, slopes = self.regression.evaluate(as_matrix(points, self.names), True)
        slopes *= (1 - (1 - self._power) * self._wide_share(logs))[:, None]
        return self._defended(logs), as_points(slopes, self.names)

    def _defended(self, logs: Array) -> Array:
        if self.knee == -np.inf:
            return logs
        return np.asarray(np.logaddexp(logs, self.knee + self._power * (logs - self.knee)))

    def _wide_share(self, logs: Array) -> Array:
        return np.asarray(special.expit((1 - self._power) * (self.knee - logs)))

    def defending(self, values: Array, share: float) -> "StandIn":
        """The stand-in with the knee at which the defensive part accounts for `share` of these draws."""
        logs = self.regression.evaluate(values, False)[0]
        # Far outside the examples a fit can be so low, or so high, that rounding would defeat the bisection.
        logs = (logs - (top := np.max(logs, where=np.isfinite(logs), initial=-1e300))).clip(-1e6, 0)

        def excess(knee: float) -> float:
            return float(replace(self, knee=knee)._wide_share(logs).mean() - share)

        return replace(self, knee=top + optimize.brentq(excess, logs.min() - 50, 50, xtol=0.01))


def fit_regression(
    unbounded: Reparametrisation,
    examples: Examples,
    before: Regression | None,
    thorough: bool,
    rng: np.random.Generator,
) -> Regression:
    """Weighted least squares, with some steps of L-BFGS on the hinges. They start from those of the fit `before`.

    If it is `thorough`, c is first fitted as a sum of squares, which takes seconds and saves many examples.
    """
    size, coordinates = len(unbounded.width), unbounded.straight
    every = coordinates.to_latent(examples.sample.values)
    weights = _weights(coordinates.log_density(examples.sample, every), size)
    allowed = weights > 0
    sample, latent, weights = examples.sample[allowed], every[allowed], weights[allowed]
    centre, covariance = moments(latent, weights)
    whitening = np.asarray(np.linalg.inv(safe_factor(covariance)).T, dtype=float)
    inputs = _inputs(latent, centre, whitening)

    residuals = _principal(
        examples.residuals[allowed], weights, max(_RESIDUALS_A_PARAMETER * size, _FEWEST_RESIDUALS)
    )
    top = float(sample.log_likelihood.max())
    outputs = np.column_stack([sample.log_likelihood - top + 0.5 * (residuals**2).sum(axis=1), residuals])

    most = _MOST_HINGES if thorough else min(_MOST_HINGES, _HINGES_A_PARAMETER * size)
    count = int(np.clip(1 / (weights @ weights) / _EXAMPLES_A_HINGE, 8, most))
    hinges = rng.standard_normal((size + 1, count)) / np.sqrt(np.r_[1, np.full(size, size)])[:, None]
    hidden, start = None, None
    if before is not None:
        mapping = np.linalg.lstsq(inputs, _inputs(latent, before.centre, before.whitening), rcond=None)[0]
        start = before.hidden and before.hidden.of_new_inputs(mapping.astype(float))
        own = before.hinges.shape[1] - (start.hinges.shape[1] if start else 0)
        kept = mapping @ before.hinges[:, : min(count, own)]
        hinges[:, : kept.shape[1]] = kept
    if thorough and np.ptp(outputs[:, 0]) > _CONSTANT:
        hidden = fit_squares(inputs, outputs[:, 0], weights / weights.max(), start, rng)
        outputs[:, 0] -= hidden.values(inputs)
    hinges, coefficients = _least_squares(inputs, outputs, weights, hinges, 30 if thorough else 8)
    if hidden:
        hinges, coefficients = _joined(hinges, coefficients, hidden)
    radius = float(np.linalg.norm(inputs[weights == weights.max()], axis=1).max())
    wall = _wall(_inputs(every, centre, whitening), hinges, allowed, radius)
    return Regression(
        coordinates, centre, whitening, hinges, np.insert(coefficients, 1, wall, axis=1), top, hidden
    )


def _joined(hinges: Array, coefficients: Array, hidden: Squares) -> tuple[Array, Array]:
    """One set of hinges and coefficients, whose c is the sum of both and whose z are side by side."""
    (features, outputs), added = coefficients.shape, hidden.hinges.shape[1]
    joined = np.pad(coefficients, ((0, added), (0, hidden.coefficients.shape[1] - 1)))
    rows, columns = np.r_[: len(hinges), features : features + added], np.r_[0, outputs : joined.shape[1]]
    joined[np.ix_(rows, columns)] += hidden.coefficients
    return np.hstack([hinges, hidden.hinges]), joined


def _inputs(latent: Array, centre: Array, whitening: Array) -> Array:
    return np.column_stack([np.ones(len(latent)), (latent - centre) @ whitening])


def _squares(size: int) -> Array:
    """Directions whose squares span the quadratic forms, laid out as hinges are."""
    first, second = np.triu_indices(size)
    axes = np.eye(size + 1)
    return np.asarray(axes[:, first + 1] + axes[:, second + 1]) / 2


def _weights(heights: Array, size: int) -> Array:
    """The examples' weights: even where the posterior and its defensive part lie, and for a relative error further down.

    A point that is vastly far down, as where -1e300 stands for a cut, counts as ruled out.
    """
    depths = heights.max() - heights
    needed = min((size + 1) * (size + 2), int(np.count_nonzero(depths < _VAST**4)) // 2)
    reach = max(1.5 * size + 6, np.partition(depths, needed)[needed])
    weights = (depths < _VAST * reach) / (1 + 4 * np.clip(depths / reach - 1, 0, _VAST)) ** 2
    return np.asarray(weights / weights.sum())


def _principal(residuals: Array, weights: Array, count: int) -> Array:
    """The residuals along the directions in which they vary most."""
    if residuals.shape[1] <= count:
        return residuals
    rows = np.argsort(-weights, kind="stable")[:8000:4]
    centred = (residuals[rows] - weights @ residuals) * np.sqrt(weights[rows, None])
    if len(centred) < centred.shape[1]:
        axes = np.linalg.qr(centred.T @ np.linalg.eigh(centred @ centred.T)[1][:, -count:]).Q
    else:
        axes = np.linalg.eigh(centred.T @ centred)[1][:, -count:]
    return np.asarray(residuals @ axes)


def _wall(inputs: Array, hinges: Array, allowed: Mask, radius: float) -> Array:
    """Coefficients of the log odds that a point is allowed, raised so that the wall errs towards allowing."""
    squares = _squares(inputs.shape[1] - 1)
    coefficients = np.zeros(inputs.shape[1] + squares.shape[1] + hinges.shape[1])
    if allowed.all():
        coefficients[0] = 50
        return coefficients
    features = np.hstack([inputs, (inputs @ squares) ** 2, np.sqrt(1 + (inputs @ hinges) ** 2)])
    weights = np.minimum(1, radius**2 / (inputs**2).sum(axis=1))
    signs = np.where(allowed, 1.0, -1.0)

    def loss(trial: Array) -> tuple[float, Array]:
        margins = signs * (features @ trial)
        slopes = _WALL_RIDGE * trial - (weights * signs * special.expit(-margins)) @ features
        return _WALL_RIDGE / 2 * trial @ trial - weights @ special.log_expit(margins), slopes

    coefficients = optimize.minimize(
        loss, coefficients, jac=True, method="L-BFGS-B", options={"maxfun": 300}
    ).x
    coefficients[0] += _WALL_MARGIN
    return np.asarray(coefficients)


def _least_squares(
    inputs: Array, outputs: Array, weights: Array, hinges: Array, steps: int
) -> tuple[Array, Array]:
    """The hinges and coefficients. The latter are solved for at each step (variable projection)."""
    root = np.sqrt(weights)[:, None]
    polynomial = root * np.hstack([inputs, (inputs @ _squares(inputs.shape[1] - 1)) ** 2])
    gram = polynomial.T @ polynomial
    factor = linalg.cho_factor(gram + _RIDGE_OF_POLYNOMIAL * np.diag(np.diag(gram)))
    # The polynomial is the same at every step, so the hinges are fitted to what it leaves.
    plain = linalg.cho_solve(factor, polynomial.T @ (root * outputs))
    left = root * outputs - polynomial @ plain
    scale = (left**2).sum() + 1e-12

    def solve(flat: Array) -> tuple[float, Array, Array]:
        along = inputs @ flat.reshape(hinges.shape)
        heights = np.sqrt(1 + along * along)
        features = root * heights
        cross = polynomial.T @ features
        shared = linalg.cho_solve(factor, cross)
        normal = features.T @ features - cross.T @ shared + _RIDGE * np.eye(hinges.shape[1])
        own = np.linalg.solve(normal, features.T @ left)
        errors = features @ own - polynomial @ (shared @ own) - left
        loss = (errors**2).sum() + _RIDGE * (own**2).sum() + 1e-6 * scale
        along /= heights
        along *= (root * errors) @ own.T
        return np.log(loss), 2 * (inputs.T @ along).ravel() / loss, np.vstack([plain - shared @ own, own])

    options = {"maxfun": steps, "maxiter": steps}
    flat = optimize.minimize(
        lambda x: solve(x)[:2], hinges.ravel(), jac=True, method="L-BFGS-B", options=options
    ).x
    return flat.reshape(hinges.shape), solve(flat)[2]
