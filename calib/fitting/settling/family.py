"""The family of shapes that a model's error is averaged over, and how the data weigh them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices
from calib.fitting.settling.regression import LinearProblem, Spectrum
from calib.inference.likelihoods.shapes import Places, Shape, Unit

SMALLEST, LARGEST = 0.3, 1000.0
"""The ends of the log-uniform prior on a shape's size, in the data's errors. A larger misfit moves the upper one."""
_USUAL = 10.0
"""The size beyond which the prior falls off as its square root. Most misfits are smaller, and hard to see."""
FULLY_ASKED = float(np.log(20))
"""The log Bayes factor from which the term counts in full. From zero up to there it is faded in, so that no result jumps."""
UNITS: tuple[Unit, ...] = ("errors", "relative", "constant")
_WAVES = (0.05, 0.1, 0.2)
"""Lengths of very smooth shapes. Without them a short wave needs a long shape of many times its size."""
_LARGEST_WAVE = 2.0
"""The most that a wave may exceed the residuals by. Parameters absorb little of it, unlike the longer shapes."""
_UNLIKELY = 0.02
"""A shape with less than this probability could not move a 95% interval, however large it is, and is faded out."""
_MOST_EXACT, _MOST_PIVOTS = 300, 400
_MOST_SUSPECTS = 8


@dataclass(frozen=True, eq=False)
class ErrorTrial:
    """One experiment's data in a regression, ready to be given any further error."""

    regression: LinearProblem
    rows: Indices
    """Where the experiment's observables stand in the regression."""
    places: Places
    weights: Array
    """How much each point says of its true value, from none to one."""

    def rms(self, variances: Array, errors: Array, among: Array | float = 1.0) -> float:
        """The typical ratio of an error to the data's `errors`, over the points that say something."""
        return float(np.sqrt(np.average(variances / errors**2, weights=self.weights * among + 1e-300)))

    def unit(self, shape: Shape) -> float:
        """The size at which a shape is typically as large as the points' own errors."""
        sizes = shape.sizes(self.places)
        return 1 / self.rms(sizes**2, self.places.rows.own, sizes != 0)

    def spectrum(self, variances: Mapping[Shape, float]) -> Spectrum:
        """With the sum of some shapes."""
        return self.regression.with_error(*self.root(variances))

    def root(self, variances: Mapping[Shape, float]) -> tuple[Indices, Array]:
        """The rows of the regression that a sum of shapes concerns, and a root of its covariance there."""
        places, (shape, weight) = self.places, next(iter(variances.items()))
        sizes = np.sqrt(
            np.sum([weight * each.sizes(places) ** 2 for each, weight in variances.items()], axis=0)
        )
        rows = np.flatnonzero(sizes)
        if all(each.kind == "independent" for each in variances):
            return self.rows[rows], sizes[rows]
        if len(variances) == 1 and len(rows) > _MOST_EXACT and not shape.nugget:
            root = np.sqrt(weight) * shape.sizes(places)[rows, None] * self._low_rank(shape, rows)
            return self.rows[rows], root
        matrix = sum(weight * each.covariance(places, rows) for each, weight in variances.items())
        root = np.linalg.cholesky(matrix / np.outer(sizes[rows], sizes[rows]) + 1e-9 * np.eye(len(rows)))
        return self.rows[rows], sizes[rows, None] * root

    def _low_rank(self, shape: Shape, rows: Indices) -> Array:
        """A root of the correlation from evenly spread points of each group (Nyström's method)."""
        groups = np.zeros(len(rows)) if shape.shared else self.places.groups[rows]
        order = np.lexsort((*np.nan_to_num(shape.coordinates(self.places)[rows]).T, groups))
        parts = np.split(rows[order], np.flatnonzero(np.diff(groups[order])) + 1)
        count = int(np.clip(_MOST_PIVOTS // len(parts), 8, 100))
        pivots = np.unique([part[np.linspace(0, len(part) - 1, count).astype(int)] for part in parts])
        values, vectors = np.linalg.eigh(shape.correlation(self.places, pivots, pivots))
        kept = values > 1e-10 * values[-1]
        return np.asarray(
            shape.correlation(self.places, rows, pivots) @ (vectors[:, kept] / np.sqrt(values[kept]))
        )

    def family(self, heavy_tails: bool) -> dict[Shape, float]:
        """The shapes by which it is judged whether the model misses, with their prior probabilities."""
        data = self.places.rows.data
        kinds = [[Shape("independent", unit) for unit in UNITS]]
        kinds += [
            [Shape(kind, unit, shared=shared) for unit in UNITS]
            for kind in ("rough", "smooth")
            for shared in self._sharing
        ]
        priors = {shape: 1 / len(kind) for kind in kinds for shape in kind}
        groups = self._groups
        for group in groups if len(groups) > 1 else ():
            alone = [
                Shape(kind, unit, 1.0, group=group)
                for kind in ("independent", "smooth", "flat")
                for unit in UNITS
            ]
            priors |= dict.fromkeys(alone, 1 / len(alone) / len(groups))
        # One point alone may be off. Only the most discrepant could matter, and a Student-t allows for them already.
        suspects = np.argsort(-np.abs(self.regression.pulls[self.rows]) * self.weights)[
            : 0 if heavy_tails else _MOST_SUSPECTS
        ]
        for row in suspects.tolist():
            priors[Shape("independent", "errors", observable=data.observables[row])] = (
                self.weights[row] / self.weights.sum()
            )
        return priors

    @cached_property
    def _groups(self) -> list[str]:
        """Those that say anything."""
        names, totals = np.unique(self.places.rows.data.groups), np.bincount(self.places.groups, self.weights)
        return list(names[totals > 0.01].tolist())

    @cached_property
    def _sharing(self) -> Sequence[bool]:
        return (False, True) if np.isfinite(self.places.across).any() else (False,)

    def further_shapes(self, compared: bool) -> dict[Shape, float]:
        """Other lengths. They count only once the data ask for some error, since the longest looks like a change of the
        parameters, and would widen every sound study. A shift shows only beside other groups, or where other
        experiments are `compared`.
        """
        forms: list[tuple[Any, float]] = [("smooth", 1.0), *(("wavy", length) for length in _WAVES)]
        sharing = [False] * (len(self._groups) > 1) + [True] * compared
        flat = {Shape("flat", unit, shared=shared): 1 / len(UNITS) for shared in sharing for unit in UNITS}
        return flat | {
            Shape(kind, unit, length, shared): (1 if kind == "smooth" else 1 / len(_WAVES)) / len(UNITS)
            for kind, length in forms
            for shared in self._sharing
            for unit in UNITS
            # That one would free the whole model's normalisation, so that a fit need only match the groups' ratios.
            if (kind, unit, shared) != ("smooth", "relative", True)
        }

    def _weighed(self, priors: Mapping[Shape, float]) -> Iterator[tuple[Shape, float, float]]:
        """Each shape with its prior times its evidence, as a logarithm, and with its likely variance."""
        pulls = self.regression.pulls[self.rows]
        largest, residuals = (
            largest_size(pulls),
            pulls * np.sqrt(self.regression.covariance.diagonal()[self.rows]),
        )
        for shape, prior in priors.items():
            sizes = shape.sizes(self.places)
            if prior > 0 and sizes.any():
                unit, high = self.unit(shape), largest
                if shape.kind == "wavy":
                    seen = self.rms(
                        residuals**2, np.where(sizes, sizes, 1), (sizes / self.places.rows.own) ** 2
                    )
                    high = float(np.clip(_LARGEST_WAVE * seen / unit, 2 * SMALLEST, largest))
                log_evidence, size = over_sizes(self.spectrum({shape: 1.0}), unit, high)
                yield shape, log_evidence + np.log(prior), size**2

    def weigh(self, priors: Mapping[Shape, float], further: Mapping[Shape, float]) -> "ErrorWeighing":
        """`priors` decide whether there is an error, and the `further` shapes join them in saying what it is like."""
        found, none = list(self._weighed(priors)), float(self.regression.posterior.log_integral)
        # The points that were not tried hold the rest of their kind's probability, and would add nothing.
        factor = float(
            special.logsumexp([log for _, log, _ in found])
            - np.log(np.ceil(sum(priors.values()) - 1e-9))
            - none
        )
        found += self._weighed(further) if factor > 0 else []
        gain = float(special.logsumexp([log for _, log, _ in found]) - none)
        gain -= np.log(np.ceil(sum(priors.values()) - 1e-9) + sum(further.values()) * (factor > 0))
        chances = faded(np.array([log for _, log, _ in found]))
        variances = {found[row][0]: float(chance * found[row][2]) for row, chance in chances}
        return ErrorWeighing(self, none, factor, gain, variances)


def largest_size(pulls: Array) -> float:
    """The upper end of the prior on a shape's size, in the data's errors."""
    return float(max(LARGEST, 30 * np.abs(pulls).max()))


def over_sizes(spectrum: Spectrum, unit: float, largest: float) -> tuple[float, float]:
    """A shape's log evidence and likely size under that prior, where one error of the data is a size of `unit`."""
    return spectrum.averaged(unit * SMALLEST, unit * largest, unit * _USUAL)


def faded(logs: Array) -> list[tuple[int, float]]:
    """The rows that count, each with its probability and the likeliest first, from their log evidences."""
    odds = special.softmax(logs)
    odds = odds**2 / (odds + _UNLIKELY)
    odds /= odds.sum()
    return [(row, float(odds[row])) for row in np.argsort(-odds).tolist() if odds[row] > 1e-3]


@dataclass(frozen=True, eq=False)
class ErrorWeighing:
    """What one experiment's data say of its model's error."""

    trial: ErrorTrial
    log_evidence: float
    """Without any."""
    log_bayes_factor: float
    log_gain: float
    """The same over all shapes, the further ones included."""
    variances: Mapping[Shape, float]
    """The shapes' likely variances, each times its probability, with the likeliest first."""
    reach: tuple[float, float] = (0.1, 100.0)
    """The least and the greatest size that is sampled, over the likely one."""

    @property
    def weight(self) -> float:
        """From none to one. One so small that it would widen nothing is none."""
        weight = min(self.log_bayes_factor / FULLY_ASKED, 1.0)
        return weight if weight > 0.05 else 0.0

    @cached_property
    def size(self) -> float:
        """The likely size, in the data's errors."""
        places = self.trial.places
        variances = np.sum(
            [weight * shape.sizes(places) ** 2 for shape, weight in self.variances.items()], axis=0
        )
        return self.trial.rms(variances, places.rows.errors)

    @property
    def shape(self) -> Shape:
        return next(iter(self.variances))

    @property
    def ceiling(self) -> float:
        """The largest size that is sampled, over the likely one. It falls to zero with the weight."""
        return min(self.weight / max(1 - self.weight, 1e-9), self.reach[1])

    def scaled(self, factor: float) -> dict[Shape, float]:
        return {shape: variance * factor**2 for shape, variance in self.variances.items()}

    def log_weight(self, low: float, high: float) -> float:
        """What turns the evidence with this one sum of shapes, of a size within these ends, into the family's."""
        chosen = self.trial.spectrum(self.scaled(1 / self.size)).averaged(low, high)[0]
        family = np.logaddexp(np.log(max(1 - self.weight, 1e-300)), np.log(self.weight) + self.log_gain)
        return float(self.log_evidence + family - chosen)


def with_lengths(shape: Shape, factor: float) -> Shape:
    return replace(shape, inputs=tuple((name, length * factor) for name, length in shape.inputs))
