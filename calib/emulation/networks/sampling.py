"""Networks drawn from their posterior under sparse priors, by Langevin dynamics with momentum.

Heavy-tailed priors let each unit attend to a few parameters, which a stationary process cannot do. The weights
move by full-batch gradients; their precisions and the noise have conjugate updates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import eigh

from calib.core.arrays import Array
from calib.emulation.gp.training import Targets
from calib.emulation.networks.ensemble import Networks, activate, network_inputs, straightening, warped
from calib.emulation.ridge import fit_ridge
from calib.emulation.uncertainty import Pair
from calib.runtime.parallel import Workers

_WIDTHS = (64, 48)
_DEGREES = (1.0, 2.0, 2.0)
"""The degrees of freedom of each layer's Student-t prior."""
_RUN_SHAPE = 4.0
"""The shape of the Gamma prior on a run's precision, which lets a few runs miss by far."""
_PRIOR_RUNS = 5.0
"""How many runs the first guess of the noise is worth."""
_DESCENT_STEPS, _DESCENT_RATE = 400, 0.01
_SWEEP = 25
"""The number of steps between updates of the precisions."""
_MOMENTUM, _STEPS_A_KICK = 0.99, 5
"""The share of the momentum that a step keeps. It lasts a hundred steps, so a few can share their friction and kick."""
_STEP = 1.4
"""The step size, in units of the stiffest direction's period over 2 pi. At 2 the dynamics are unstable."""
_HOTTEST = 1.5
"""A mean square momentum that shows the step to be too long. It is 1 in equilibrium."""
_DISCARDED = 0.3
_CONTINUED_CHAINS, _CONTINUED_STEPS = 2, 0.25
"""Chains that go on from another fit need no long warm-up. They are so many times as many, and so much as long."""
_KEPT = 48
"""The number of networks that are kept, from all chains together."""
_SINGLE: Any = np.float32


@dataclass(frozen=True)
class Sampling:
    seed: int
    chains: int = 4
    steps: int = 12_000


def sample_networks(
    targets: Targets, sampling: Sampling, workers: Workers, earlier: Sequence[Networks] = ()
) -> tuple[Networks, Array, Array]:
    """Networks, the matrix from their outputs to the targets, and a typical run's noise variance in each output.

    The outputs are those mixtures of the targets in which neither the noise nor the networks' scatter is correlated.
    The chains go on from any `earlier` fits to much the same runs.
    """
    rates = straightening(targets.unit)
    targets = replace(targets, unit=warped(targets.unit, rates)[0])
    starts: list[Pair | None] = [None] * sampling.chains
    if earlier:
        sampling = replace(
            sampling, chains=_CONTINUED_CHAINS * sampling.chains, steps=int(_CONTINUED_STEPS * sampling.steps)
        )
        hidden = [pair for each in earlier for pair in zip(each.first, each.second, strict=True)]
        starts = [hidden[row] for row in np.linspace(len(hidden) - 1, 0, sampling.chains, False, dtype=int)]
    seeds = np.random.SeedSequence(sampling.seed).spawn(sampling.chains)
    chains = workers.map(
        partial(_run_chain, targets, sampling), zip(seeds, starts, strict=True), "Sampling networks"
    )
    first, second, last, noises = (np.concatenate(parts).astype(float) for parts in zip(*chains, strict=True))
    networks = Networks(first, second, last, last.shape[1])
    outputs = networks.outputs(np.random.default_rng(sampling.seed).random((256, targets.unit.shape[1])))
    deviations = np.hstack(list(outputs - outputs.mean(axis=0)))
    mixing = eigh(deviations @ deviations.T, noises.mean(axis=0))[1]
    sizes = (mixing.T @ targets.values[:, :, 0]).std(axis=1)
    mixing /= sizes
    return replace(networks, last=mixing.T @ last, rates=rates), np.linalg.inv(mixing), sizes**-2.0


class _Likelihood:
    """The gradient of minus the log likelihood by the weights, which are one vector. Arrays are reused."""

    def __init__(self, targets: Targets) -> None:
        self.values = targets.values[:, :, 0].astype(_SINGLE)
        self.inputs = network_inputs(targets.unit).astype(_SINGLE)
        (outputs, runs), (wide, narrow) = self.values.shape, _WIDTHS
        self.shapes = [(wide, len(self.inputs)), (narrow, wide + 1), (outputs, narrow + len(self.inputs))]
        self.size = sum(rows * columns for rows, columns in self.shapes)
        self._hidden = np.ones((wide + 1, runs), _SINGLE)
        self._sources = np.vstack([np.ones((narrow, runs), _SINGLE), self.inputs])

        self._guess = np.diag(0.5 * fit_ridge(targets.unit, targets.values[:, :, 0].T)[1] + 1e-8)
        typical = targets.stated.mean(axis=1, keepdims=True)
        relative = np.where(typical > 0, targets.stated / np.where(typical > 0, typical, 1), 1)
        filled = targets.added / self._guess.diagonal()[:, None]
        self._run_variance = np.mean(0.5 + 0.5 * relative + filled, axis=0)
        self.noise = self._guess
        self._precision = np.linalg.inv(self._guess).astype(_SINGLE)
        self._run_precision = (1 / self._run_variance).astype(_SINGLE)
        self._residuals = self.values

    def layers(self, vector: Array) -> list[Array]:
        """Each layer's weights, as views of `vector`."""
        views, start = [], 0
        for rows, columns in self.shapes:
            views.append(vector[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return views

    def gradient(self, weights: Array, signs: Array | int = 1) -> Array:
        (first, second, last), narrow = self.layers(weights), _WIDTHS[1]
        first_slope = activate(first @ self.inputs, self._hidden[:-1])
        second_slope = activate(second @ self._hidden, self._sources[:narrow])
        self._residuals = last @ self._sources - self.values
        by_outputs = self._precision @ self._residuals
        by_outputs *= signs * self._run_precision
        second_slope *= last[:, :narrow].T @ by_outputs
        first_slope *= second[:, :-1].T @ second_slope
        parts = first_slope @ self.inputs.T, second_slope @ self._hidden.T, by_outputs @ self._sources.T
        return np.concatenate(parts, axis=None)

    def fit_outputs(self, weights: Array) -> None:
        """Set the last layer by ridge regression on the others."""
        self.gradient(weights)
        sources = self._sources.astype(float)
        normal = sources @ sources.T + np.eye(len(sources))
        self.layers(weights)[2][:] = np.linalg.solve(normal, sources @ self.values.T).T

    def information(self, weights: Array, rng: np.random.Generator) -> Array:
        """The sum of the runs' squared gradients, from sums with random signs."""
        signs = rng.choice(np.array([-1, 1], _SINGLE), (_SWEEP, len(self._run_precision)))
        return np.asarray(np.mean([self.gradient(weights, each) ** 2 for each in signs], axis=0))

    def update_noise(self, rng: np.random.Generator) -> None:
        """Draw the noise from the residuals of the last gradient.

        A run's are normal with the covariance C over its precision.
        """
        residuals = self._residuals.astype(float)
        distances = np.sum(residuals * (self._precision @ residuals), axis=0) / self._run_variance
        own = _gamma(rng, _RUN_SHAPE + len(residuals) / 2, _RUN_SHAPE + distances / 2)
        precision = own / self._run_variance
        scatter = (residuals * precision) @ residuals.T + _PRIOR_RUNS * self._guess
        covariance = scatter / (len(own) + _PRIOR_RUNS)
        self._precision, self._run_precision = (
            np.linalg.inv(covariance).astype(_SINGLE),
            precision.astype(_SINGLE),
        )
        self.noise = covariance * np.mean(1 / own)


def _gamma(rng: np.random.Generator, shape: float, rate: Array) -> Array:
    return np.asarray(rng.standard_gamma(shape, np.shape(rate)) / rate)


class _LayerPrior:
    """A weight's precision is the product of its layer's, its source's, its unit's and its own."""

    def __init__(self, precision: Array, degrees: float, by_unit: bool) -> None:
        self.precision, self.degrees, self.by_unit = precision, degrees, by_unit
        units, sources = precision.shape
        self.layer, self.source, self.unit = np.array(float(sources)), np.ones(sources), np.ones((units, 1))
        precision[:] = self.layer

    def update(self, weights: Array, rng: np.random.Generator) -> None:
        halves, (units, sources) = weights.astype(float) ** 2 / 2, weights.shape
        shared = self.layer * self.source * self.unit
        own = _gamma(rng, (self.degrees + 1) / 2, self.degrees / 2 + shared * halves)
        halves *= own
        self.source = _gamma(rng, 1 + units / 2, 1 + self.layer * np.sum(self.unit * halves, axis=0))
        if self.by_unit:
            self.unit = _gamma(rng, 1 + sources / 2, 1 + self.layer * halves @ self.source)[:, None]
        self.layer = _gamma(rng, 1 + weights.size / 2, 1 / sources + np.sum(self.unit * halves * self.source))
        self.precision[:] = self.layer * self.source * self.unit * own


class _Chain:
    def __init__(self, targets: Targets, rng: np.random.Generator) -> None:
        self.likelihood, self.rng = _Likelihood(targets), rng
        self.weights, self.momentum, self.squares = np.zeros((3, self.likelihood.size), _SINGLE)
        # Biases keep this precision.
        self.precision = np.ones_like(self.weights)
        *layers, self._linear = self._groups(self.weights)
        *precisions, self._linear_precision = self._groups(self.precision)
        self._linear_precision[:] = 3 * self._linear.shape[1]
        self._priors = []
        for index, (layer, precision) in enumerate(zip(layers, precisions, strict=True)):
            layer[:] = rng.normal(0, (0.1 if index == 2 else 0.5) / np.sqrt(layer.shape[1]), layer.shape)
            self._priors.append((layer, _LayerPrior(precision, _DEGREES[index], by_unit=index > 0)))
        self._stiffest = rng.standard_normal(len(self.weights)).astype(_SINGLE)
        self._stiffness, self._step = 0.0, _STEP

    def _groups(self, vector: Array) -> list[Array]:
        """Views without the biases: the three layers, and the linear term."""
        first, second, last = self.likelihood.layers(vector)
        return [first[:, 1:], second[:, :-1], last[:, : _WIDTHS[1]], last[:, _WIDTHS[1] + 1 :]]

    def descend(self) -> None:
        """Descend by Adam to a start at which the runs are roughly fitted."""
        mean, squares = np.zeros((2, len(self.weights)), _SINGLE)
        for step in range(1, _DESCENT_STEPS + 1):
            of_runs = self.likelihood.gradient(self.weights)
            gradient = of_runs + self.precision * self.weights
            mean += 0.1 * (gradient - mean)
            squares += 0.01 * (gradient**2 - squares)
            self.squares += 0.02 * (of_runs**2 - self.squares)
            self.weights -= (
                _DESCENT_RATE / (1 - 0.9**step) * mean / (np.sqrt(squares / (1 - 0.99**step)) + 1e-8)
            )

    def resume(self, hidden: Pair) -> None:
        """Start from another network's hidden layers, with the precisions and the noise that go with them."""
        first, second, _ = self.likelihood.layers(self.weights)
        first[:], second[:] = hidden
        self.likelihood.fit_outputs(self.weights)
        self.likelihood.gradient(self.weights)
        for _ in range(_SWEEP):
            self._update_precisions()
        self.squares = self.likelihood.information(self.weights, self.rng)

    def _step_sizes(self, here: Array) -> Array:
        """Each weight's step size, from a diagonal metric and a power iteration for the largest curvature in it."""
        scale = 1 / np.sqrt(self.squares + self.precision)
        for _ in range(1 if self._stiffness else 8):
            move = scale * self._stiffest / np.linalg.norm(self._stiffest)
            length = 1e-2 / np.linalg.norm(move)
            change = (self.likelihood.gradient(self.weights + length * move) - here) / length
            self._stiffest = scale * (change + self.precision * move)
        found = float(np.linalg.norm(self._stiffest))
        self._stiffness = max(found, self._stiffness + 0.1 * (found - self._stiffness))
        return np.asarray(self._step / self._stiffness**0.5 * scale)

    def sweep(self) -> None:
        weights, momentum, start = self.weights, self.momentum, (self.weights.copy(), self.squares.copy())
        gradient = self.likelihood.gradient(weights)
        sizes, kept = self._step_sizes(gradient), _MOMENTUM**_STEPS_A_KICK
        for step in range(_SWEEP):
            gradient = self.likelihood.gradient(weights) if step else gradient
            if step % _STEPS_A_KICK == 0:
                self.squares += 0.025 * (gradient**2 - self.squares)
                momentum *= kept
                # The momentum sums many kicks, so uniform ones serve as well as normal ones, and are quicker.
                momentum += (self.rng.random(len(weights), _SINGLE) - 0.5) * (12 * (1 - kept**2)) ** 0.5
            gradient += self.precision * weights
            gradient *= sizes
            momentum -= gradient
            momentum.clip(-5, 5, out=momentum)
            weights += sizes * momentum
        if not np.mean(momentum**2) < _HOTTEST:
            (weights[:], self.squares), momentum[:] = start, 0
            self._step *= 0.8
        else:
            self._update_precisions()

    def _update_precisions(self) -> None:
        self.likelihood.update_noise(self.rng)
        for layer, prior in self._priors:
            prior.update(layer, self.rng)
        inputs = self._linear.shape[1]
        rate = 1 / (3 * inputs) + np.sum(self._linear**2, axis=1, keepdims=True) / 2
        self._linear_precision[:] = _gamma(self.rng, 1 + inputs / 2, rate)


def _run_chain(
    targets: Targets, sampling: Sampling, start: tuple[np.random.SeedSequence, Pair | None]
) -> list[Array]:
    """The three layers and the noise covariance, each stacked over the networks that are kept."""
    seed, hidden = start
    chain, sweeps = _Chain(targets, np.random.default_rng(seed)), sampling.steps // _SWEEP
    wanted = np.linspace(sweeps - 1, _DISCARDED * sweeps, _KEPT // sampling.chains).astype(int)
    if hidden:
        chain.resume(hidden)
    else:
        chain.descend()
    kept = []
    # A sweep that overflows is rolled back.
    with np.errstate(over="ignore", invalid="ignore"):
        for sweep in range(sweeps):
            chain.sweep()
            if sweep in wanted:
                kept.append([*chain.likelihood.layers(chain.weights.copy()), chain.likelihood.noise])
    return [np.array(parts) for parts in zip(*kept, strict=True)]
