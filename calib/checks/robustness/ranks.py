"""The outcome of many fits to mock data whose truth is known, and the tests on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask
from calib.core.posterior import Posterior
from calib.fitting.changes import named

LEVELS = (0.68, 0.95)
JOINT = "all parameters together"


class Recovery(NamedTuple):
    """One fit. A rank is the posterior probability below the truth."""

    ranks: Array
    pulls: Array
    """Posterior mean minus truth, over the posterior's standard deviation."""
    joint: float
    """The posterior probability of the points with a higher likelihood than the truth has."""
    converged: bool

    @classmethod
    def of(cls, fit: Posterior, truth: Array, log_likelihood: float, rng: np.random.Generator) -> "Recovery":
        assert fit.log_likelihood is not None
        draws, logs = fit.draws, fit.log_likelihood
        pulls = (draws.mean(axis=0) - truth) / np.maximum(draws.std(axis=0), 1e-300)
        # Where the likelihood is flat, ties are broken at random.
        equal = np.isclose(logs, log_likelihood, rtol=0, atol=1e-9)
        joint = np.mean((logs > log_likelihood) & ~equal) + rng.random() * equal.mean()
        return cls(np.mean(draws < truth, axis=0), pulls, float(joint), fit.diagnostics.converged)


class Flaw(NamedTuple):
    chance: float
    """That a sound method would show this much, in any one of the tests made."""
    statement: str


@dataclass(frozen=True, eq=False)
class Recoveries:
    """Fits to one kind of mock data. Arrays hold the converged ones: (fits, parameters), or (fits,)."""

    source: str
    parameters: tuple[str, ...]
    ranks: Array
    pulls: Array
    joint: Array | None = None
    unconverged: int = 0

    @classmethod
    def of(cls, source: str, parameters: Sequence[str], fits: Sequence[Recovery]) -> "Recoveries":
        kept, shape = [fit for fit in fits if fit.converged], (-1, len(parameters))
        ranks, pulls = np.reshape([e.ranks for e in kept], shape), np.reshape([e.pulls for e in kept], shape)
        return cls(
            source, tuple(parameters), ranks, pulls, np.array([e.joint for e in kept]), len(fits) - len(kept)
        )

    def __len__(self) -> int:
        return len(self.ranks)

    @property
    def quantities(self) -> tuple[str, ...]:
        return self.parameters if self.joint is None else (*self.parameters, JOINT)

    @property
    def levels(self) -> Array:
        """(fits, quantities): the level of the smallest interval, or joint region, that holds the truth."""
        return np.column_stack([np.abs(2 * self.ranks - 1), *([] if self.joint is None else [self.joint])])

    def covered(self, level: float) -> Mask:
        return self.levels <= level

    def coverage(self, level: float) -> Array:
        return np.asarray(self.covered(level).mean(axis=0))

    @property
    def bias(self) -> Array:
        return np.asarray(self.pulls.mean(axis=0))

    @property
    def bias_error(self) -> Array:
        return np.asarray(np.maximum(self.pulls.std(axis=0), 1) / np.sqrt(len(self)))

    def summary(self) -> dict[str, Any]:
        counts = {
            "source": self.source,
            "fits": len(self) + self.unconverged,
            "unconverged": self.unconverged,
        }
        if not len(self):
            return counts
        return counts | {
            "coverage68": named(self.quantities, self.coverage(0.68)),
            "coverage95": named(self.quantities, self.coverage(0.95)),
            "bias": named(self.parameters, self.bias),
            "bias_error": named(self.parameters, self.bias_error),
        }

    def worst_flaw(self, narrowness: float = 1.0, bias: float = 0.0) -> Flaw:
        """Errors `narrowness` times those stated, and this bias, count as sound. With neither, ranks must be uniform."""
        count = len(self.parameters)
        flaws = [flaw for index in range(count) for flaw in self._undercoverage(index, 1, narrowness)]
        flaws += self._biases(bias)
        if narrowness == 1 and not bias:
            flaws += self._unevenness()
        families = [flaws]
        if self.joint is not None:
            # The region has half of the false alarms to itself, so that many parameters cannot drown it.
            families.append(list(self._undercoverage(count, count, narrowness)))
        return min(
            Flaw(min(1.0, flaw.chance * len(family) * len(families)), flaw.statement)
            for family in families
            for flaw in family
        )

    def _undercoverage(self, index: int, dimensions: int, narrowness: float) -> Iterator[Flaw]:
        name = self.quantities[index]
        what = "region" if name == JOINT else "interval"
        for level in LEVELS:
            sound = special.chdtr(dimensions, special.chdtri(dimensions, 1 - level) / narrowness**2)
            held = self.covered(level)[:, index].sum()
            statement = f"the {level:.0%} {what} of {name} holds the truth in only {held / len(self):.0%}"
            yield Flaw(special.bdtr(held, len(self), sound), statement)

    def _biases(self, tolerated: float) -> Iterator[Flaw]:
        for name, bias, error in zip(self.parameters, self.bias, self.bias_error, strict=True):
            way = "high" if bias > 0 else "low"
            statement = f"{name} comes out too {way} by {abs(bias):.2f} ± {error:.2f} standard deviations"
            yield Flaw(2 * special.ndtr((tolerated - abs(bias)) / error), statement)

    def _unevenness(self) -> Iterator[Flaw]:
        from scipy import stats

        for name, levels in zip(self.quantities, self.levels.T, strict=True):
            statement = (
                f"the ranks of the truth for {name} are not uniform, and its 68% interval holds the truth in "
                f"{np.mean(levels <= 0.68):.0%}"
            )
            yield Flaw(float(stats.kstest(levels, "uniform").pvalue), statement)
