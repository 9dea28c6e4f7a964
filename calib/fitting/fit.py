"""A fit: a problem with its posterior. It never changes; reweighting, refitting and linearising give new values."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Finding
from calib.core.posterior import Posterior
from calib.fitting.blocks import TermBlock
from calib.fitting.calibration import Calibration
from calib.fitting.changes import Change
from calib.fitting.conditioning import Conditioning
from calib.fitting.refits import seed_for, short_settings
from calib.fitting.response import Response
from calib.fitting.term import Term
from calib.inference.diagnostics import PARETO_LIMIT
from calib.inference.sampling.sample import sample
from calib.inference.sampling.search.peaks import Earlier
from calib.inference.weights import Weights
from calib.runtime.parallel import Workers

_PRIOR_DRAWS, _PREDICTED_DRAWS = 20_000, 1000


@dataclass(frozen=True, eq=False)
class Fit:
    """What a check is called with: the `calibration`, its `posterior`, and the `seed` and `workers` to use."""

    calibration: Calibration
    posterior: Posterior
    seed: int = 0
    workers: Workers = field(default_factory=lambda: Workers(1))
    thorough: bool = False
    """Whether the costly checks are wanted."""
    found: Mapping[str, Finding] = field(default_factory=dict)
    """What the checks that have run so far have found."""
    _drawn: list[tuple[dict[str, Array], dict[str, Array]]] = field(
        default_factory=list, init=False, repr=False
    )

    @property
    def _draws(self) -> tuple[dict[str, Array], dict[str, Array]]:
        if not self._drawn:
            parameters, rng = self.calibration.parameters, np.random.default_rng([self.seed, 1])
            prior, posterior = parameters.draw(_PRIOR_DRAWS, rng), self.calibration.free_draws(self.posterior)
            chosen = rng.choice(len(posterior), min(_PREDICTED_DRAWS, len(posterior)), replace=False)
            self._drawn.append((parameters.points(prior), parameters.points(posterior[chosen])))
        return self._drawn[0]

    @property
    def prior_draws(self) -> dict[str, Array]:
        return self._draws[0]

    @property
    def prior_points(self) -> dict[str, Array]:
        """As many of `prior_draws` as are worth a prediction."""
        return {name: values[:_PREDICTED_DRAWS] for name, values in self.prior_draws.items()}

    @property
    def posterior_points(self) -> dict[str, Array]:
        return self._draws[1]

    def draws(self, most: int | None = None) -> Array:
        """Draws of the free parameters, shaped (draws, parameters) and thinned evenly to at most `most`."""
        return self.calibration.free_draws(self.posterior, most)

    def with_findings(self, found: Mapping[str, Finding]) -> "Fit":
        """The same fit, with further findings."""
        # Copies share the draws from the prior, which a constraint can make costly.
        fit = copy(self)
        object.__setattr__(fit, "found", {**self.found, **found})
        return fit

    def reweight(
        self, label: str, log_ratios: Array, pareto_limit: float = PARETO_LIMIT, fewest: float = 100
    ) -> tuple[Change, Weights]:
        """Estimate the fit of a changed problem from this one's draws.

        Args:
            label: Names the change.
            log_ratios: The logarithm of the changed posterior over this one, at `draws(len(log_ratios))`.
            pareto_limit, fewest: The heaviest tail of the weights, and the fewest effective draws, that are trusted.

        Returns:
            How each parameter moves, and the weights.
        """
        draws, weights = self.draws(len(log_ratios)), Weights.of(log_ratios)
        return Change.between(
            label, draws, draws, weights.values, weights.reliable(pareto_limit, fewest)
        ), weights

    def refit(self, calibration: Calibration, *task: str) -> "Fit":
        """Sample a changed problem, briefly. It surveys the prior too, since it may lie where this fit has no draws.

        Args:
            calibration: The changed problem.
            task: Words that give this refit a seed of its own.

        Returns:
            A fit with enough draws for a mean and a width.
        """
        posterior = sample(
            calibration.parameters,
            calibration.likelihood,
            short_settings(calibration, self.posterior),
            seed=seed_for(self.seed, *task),
            earlier=Earlier(self.seed, self.posterior.points),
        )
        return Fit(calibration, posterior, self.seed, self.workers)

    def change_to(self, other: "Fit", label: str) -> Change:
        """How each of this fit's parameters moves in the `other`."""
        after = self.calibration.free_draws(other.posterior)
        return Change.between(label, self.draws(), after, None, other.posterior.diagnostics.converged)

    def response(self, term: Term) -> Response:
        """The fit linearised: how its parameters answer to an error in the predictions of `term`."""
        block = self.calibration.block_of(term)
        return self.responses[block].of_term(block, term)

    @cached_property
    def responses(self) -> dict[TermBlock, Response]:
        return {
            block: Response.of(self.calibration, block, self.posterior) for block in self.calibration.blocks
        }

    @cached_property
    def conditionings(self) -> dict[Term, Conditioning]:
        # The errors given the data at `posterior_points`, for each term that has the built-in likelihood.
        blocks = [block for block in self.calibration.blocks if not block.terms[0].distribution]
        found = {
            block: Conditioning(block, self.posterior_points, self.calibration.quantities.measured_outside)
            for block in blocks
        }
        return {term: found[block] for block in blocks for term in block.terms}
