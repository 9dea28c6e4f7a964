"""The parameters of a study: the joint prior of the free ones, and the values of the fixed ones."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask, Points, as_points, positions
from calib.core.checks import Check
from calib.core.errors import InputError
from calib.core.priors import Fixed, Prior, Reshaped, Uniform

LEAST_ALLOWED = 1e-3
"""The least share of the prior that constraints must allow. Below it, drawing by rejection takes minutes and
the share is not known to 3%."""
_BATCH, _MOST_BATCHES, _ENOUGH_ALLOWED = 2**13, 128, 8000
"""The quasi-random points that measure the allowed share: a batch, the most batches, and the allowed points
that suffice. They give it to 1% or better, where it is above 1%."""
_MARGINAL_DRAWS = 20_000


class Dependence(Protocol):
    """A tie between some parameters, as a density over their priors' distribution functions."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def is_copula(self) -> bool:
        """Whether it leaves each parameter's own prior as its marginal."""

    def log_density(self, unit: Array) -> Array:
        """The log density for points of the unit cube, shaped (points, names)."""

    def from_unit(self, unit: Array) -> Array:
        """Map independent uniform points to points with this density. Any beyond the cube are forbidden."""


class Constraint(Protocol):
    """A condition that forbids part of the prior."""

    @property
    def parameters(self) -> tuple[str, ...]: ...

    def allowed(self, points: Points) -> Mask: ...


@dataclass(frozen=True)
class Parameters:
    """The joint prior: `entries` maps names to priors or fixed values, and `dependences` tie some together.

    It is zero where one of the `constraints` forbids, and normalised over the rest. `notices` say where a
    prior that was fitted to draws departs from them.

    Matrices here are shaped (points, free parameters), with columns in the order of `names`.
    """

    entries: Mapping[str, Prior | Fixed]
    dependences: tuple[Dependence, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    notices: tuple[Check, ...] = ()

    def __post_init__(self) -> None:
        for name, entry in self.entries.items():
            if not isinstance(entry, Prior | Fixed):
                raise InputError(
                    f"the parameter {name!r} is {entry!r}, which is not a prior",
                    remedy="Use calib.Uniform, Normal, LogUniform, LogNormal, ScipyPrior or Fixed.",
                )

    @cached_property
    def priors(self) -> dict[str, Prior]:
        return {name: entry for name, entry in self.entries.items() if isinstance(entry, Prior)}

    @cached_property
    def fixed(self) -> dict[str, float]:
        return {name: entry.value for name, entry in self.entries.items() if isinstance(entry, Fixed)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the free parameters."""
        return tuple(self.priors)

    def points(self, values: Array) -> dict[str, Array]:
        """Name the columns of a matrix, as a model is given them.

        Args:
            values: Points, shaped (points, free parameters).

        Returns:
            The free parameters by name, and the fixed ones beside them.
        """
        constants = {name: np.full(len(values), float(value)) for name, value in self.fixed.items()}
        return as_points(values, self.names) | constants

    @cached_property
    def tied(self) -> tuple[str, ...]:
        """The free parameters that a dependence or a constraint involves."""
        involved = {name for dependence in self.dependences for name in dependence.names}
        involved |= {name for constraint in self.constraints for name in constraint.parameters}
        return tuple(name for name in self.names if name in involved)

    @cached_property
    def _restricted(self) -> bool:
        return bool(self.constraints) or not all(dependence.is_copula for dependence in self.dependences)

    @cached_property
    def _bounds(self) -> Array:
        return np.reshape([prior.bounds for prior in self.priors.values()], (-1, 2)).T

    @cached_property
    def _sloping(self) -> dict[int, Prior]:
        """By column. Chains ask for a few points at a time, so the flat priors are best dealt with together."""
        return {column: each for column, each in enumerate(self.priors.values()) if type(each) is not Uniform}

    @cached_property
    def _log_constant(self) -> float:
        widths = np.delete(self._bounds[1] - self._bounds[0], list(self._sloping))
        return -float(np.log(widths).sum()) - math.log(self.allowed_share)

    def allowed(self, values: Array) -> Mask:
        """Which points lie within the bounds and meet the constraints.

        Args:
            values: Points, shaped (points, free parameters).

        Returns:
            True or false for each point.
        """
        low, high = self._bounds
        kept: Mask = ((values >= low) & (values <= high)).all(axis=1)
        for constraint in self.constraints:
            if kept.any():
                kept[kept] = constraint.allowed(self.points(values[kept]))
        return kept

    @cached_property
    def allowed_share(self) -> float:
        """The allowed share of the unit cube, under `from_unit`.

        An evidence integrated over the cube is divided by it.
        """
        if not (self._restricted and self.names):
            return 1.0
        from scipy.stats import qmc

        # A fixed sequence, since the share belongs to the prior and not to a run.
        sequence, found, tried = qmc.Sobol(len(self.names), rng=0), 0, 0
        # A share that is plainly too small shows early.
        while (
            found < _ENOUGH_ALLOWED
            and tried < _MOST_BATCHES * _BATCH
            and found >= LEAST_ALLOWED * tried / 2 - 20
        ):
            found += int(self.allowed(self.from_unit(sequence.random(_BATCH))).sum())
            tried += _BATCH
        if found < LEAST_ALLOWED * tried:
            raise InputError(
                f"the constraint and cuts allow {f'only {found:,}' if found else 'none'} of {tried:,} draws from "
                f"the priors, and at least {LEAST_ALLOWED:.1%} are needed",
                remedy="A constraint must be true where the parameters are allowed. Narrow the priors to that "
                "region; for an equality, compute one parameter from the others in the model.",
            )
        return found / tried

    def log_density(self, values: Array) -> Array:
        """The normalised log density of the joint prior.

        Args:
            values: Points, shaped (points, free parameters).

        Returns:
            One number for each point; minus infinity where it is forbidden.
        """
        total = np.where(self.allowed(values), self._log_constant, -np.inf)
        for column, prior in self._sloping.items():
            total += prior.log_density(values[:, column])
        for dependence in self.dependences:
            inside = np.isfinite(total)
            total[inside] += dependence.log_density(self.to_unit(values[inside], dependence))
        return total

    def gradient(self, values: Array) -> Array:
        """The gradient of the log density. A dependence's part is taken by differences.

        Args:
            values: Points strictly inside the bounds, shaped (points, free parameters).

        Returns:
            The derivatives, in the same shape.
        """
        slopes = np.zeros(values.shape)
        for column, prior in self._sloping.items():
            slopes[:, column] = prior.slope(values[:, column])
        for dependence in self.dependences:
            unit = self.to_unit(values, dependence)
            steps = np.maximum(1e-5 * np.minimum(unit, 1 - unit), 1e-15)
            shifts = steps * np.eye(unit.shape[1])[:, None]
            above, below = dependence.log_density(np.vstack([*(unit + shifts), *(unit - shifts)])).reshape(
                2, -1, len(unit)
            )
            for name, slope in zip(dependence.names, (above - below) / (2 * steps.T), strict=True):
                column = self.names.index(name)
                slopes[:, column] += np.exp(self.priors[name].log_density(values[:, column])) * slope
        return slopes

    def to_unit(self, values: Array, dependence: Dependence) -> Array:
        """The points as a dependence takes them.

        Args:
            values: Points, shaped (points, free parameters).
            dependence: Names the parameters that are wanted.

        Returns:
            The distribution function of each one's own prior, shaped (points, its names).
        """
        return np.column_stack(
            [self.priors[name].to_unit(values[:, self.names.index(name)]) for name in dependence.names]
        )

    def from_unit(self, unit: Array) -> Array:
        """Map the unit cube to the parameters.

        Args:
            unit: Points of the unit cube, shaped (points, free parameters).

        Returns:
            Points in the same shape. If `unit` is uniform, those that are `allowed` are draws from the prior.
        """
        unit = unit.copy()
        for dependence in self.dependences:
            columns = positions(dependence.names, self.names, "free parameter")
            unit[:, columns] = dependence.from_unit(unit[:, columns])
        pairs = zip(unit.T, self.priors.values(), strict=True)
        return np.column_stack([_quantile(prior, column) for column, prior in pairs])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draw from the prior.

        Args:
            count: How many draws.
            rng: The source of randomness.

        Returns:
            Independent draws, all of them allowed, shaped (count, free parameters).
        """
        if not self._restricted:
            return self.from_unit(rng.random((count, len(self.names))))
        kept = [np.empty((0, len(self.names)))]
        while (missing := count - sum(map(len, kept))) > 0:
            size = min(math.ceil(1.1 * missing / self.allowed_share), 8 * _BATCH)
            values = self.from_unit(rng.random((size, len(self.names))))
            kept.append(values[self.allowed(values)])
        return np.vstack(kept)[:count]

    @cached_property
    def marginals(self) -> dict[str, Prior]:
        """The prior of each parameter alone. That is its own, unless a constraint or a joint cut reshapes it."""
        if not self._restricted:
            return self.priors
        draws = self.points(self.draw(_MARGINAL_DRAWS, np.random.default_rng(0)))
        levels, reshaped = special.ndtr(np.linspace(-3.3, 3.3, 45)), dict(self.priors)
        for name in self.tied:
            own = self.priors[name]
            knots = np.quantile(own.to_unit(draws[name]), levels)
            reshaped[name] = Reshaped(
                own, np.r_[0, knots, 1], np.r_[0, levels, 1], unit=own.unit, label=own.label
            )
        return reshaped


def _quantile(prior: Prior, unit: Array) -> Array:
    """The prior's quantile; beyond the unit interval, a value beyond the bound."""
    values, beyond = prior.from_unit(unit.clip(0, 1)), (unit < 0) | (unit > 1)
    return np.where(beyond, values + np.sign(unit) * prior.width, values) if beyond.any() else values
