"""A calibration problem: priors, terms and further likelihoods, ready to be sampled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from calib.core.arrays import Array, positions
from calib.core.checks import Check
from calib.core.likelihood import Likelihood, LikelihoodSum
from calib.core.parameters import Parameters
from calib.core.posterior import Posterior
from calib.core.prediction import ForwardModel
from calib.emulation.surrogate import Surrogate
from calib.fitting.blocks import ModelLink, TermBlock, blocks_of
from calib.fitting.curves import BoundCurve
from calib.fitting.given import Quantities
from calib.fitting.landmarks import StudyLikelihood
from calib.fitting.term import Term
from calib.inference.densities.external import ExternalLikelihood
from calib.inference.sampling.settings import SamplerSettings
from calib.runtime.pointwise import Pointwise


@dataclass(frozen=True, eq=False)
class Calibration:
    """A study's `parameters` and `likelihood`, with its emulators fitted, as `Study.calibration` returns it."""

    parameters: Parameters
    terms: tuple[Term, ...] = ()
    log_likelihood: Likelihood | None = None
    """The user's own, added to those of the terms."""
    sampler: SamplerSettings = field(default_factory=SamplerSettings)
    derived: ForwardModel | None = None
    notices: tuple[Check, ...] = ()
    """What the readers of the inputs had to leave out or assume."""
    added: tuple[str, ...] = ()
    """The parameters that a fitted model error brought in."""
    curves: Mapping[str, BoundCurve] = field(default_factory=dict)
    solvers: tuple[Pointwise, ...] = ()
    """The functions that are called one point at a time."""
    links: tuple[ModelLink, ...] = ()
    """The errors that the experiments' emulators share."""
    pilot: Array | None = None
    """The draws by which its errors were settled, without the `added` parameters."""

    @property
    def fitted_terms(self) -> list[Term]:
        return [term for term in self.terms if len(term.data)]

    @property
    def outside(self) -> list[ExternalLikelihood]:
        """Other people's results, among the further likelihoods."""
        further = self.log_likelihood.terms if self.log_likelihood else ()
        return [each for each in further if isinstance(each, ExternalLikelihood)]

    @property
    def surrogates(self) -> dict[Term, Surrogate]:
        """Those that are fitted to data."""
        return {term: term.surrogate for term in self.fitted_terms if term.surrogate}

    @cached_property
    def likelihood(self) -> LikelihoodSum:
        parts = (*(block.likelihood for block in self.blocks), *self.quantities.likelihoods)
        return StudyLikelihood(parts, self.terms)

    @cached_property
    def blocks(self) -> list[TermBlock]:
        return blocks_of(self.fitted_terms, self.links)

    def block_of(self, term: Term) -> TermBlock:
        return next(block for block in self.blocks if term in block.terms)

    @cached_property
    def quantities(self) -> Quantities:
        parameters, further = self.parameters, self.log_likelihood.terms if self.log_likelihood else ()
        probe = (
            parameters.points(parameters.draw(1, np.random.default_rng(0))) if further or self.derived else {}
        )
        return Quantities(self.terms, self.blocks, self.derived, further, probe)

    def with_term(self, term: Term) -> "Calibration":
        """The same problem with `term` in place of the term of that name."""
        return replace(self, terms=tuple(term if old.name == term.name else old for old in self.terms))

    def free_draws(self, posterior: Posterior, most: int | None = None) -> Array:
        """The free parameters without derived quantities, thinned evenly to at most `most` draws."""
        draws = posterior.draws[:, positions(self.parameters.names, posterior.names, "parameter")]
        return draws.take(
            np.linspace(0, len(draws) - 1, min(most or len(draws), len(draws))).astype(int), axis=0
        )
