"""A calibration problem with its emulators fitted: all that a check needs in order to fit it again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from calib.core.data import Data
from calib.core.parameters import Parameters
from calib.core.prediction import ForwardModel
from calib.core.renaming import rename
from calib.core.runs import RunTable
from calib.emulation.emulator import Emulator
from calib.inference.likelihood import Discrepancy, GaussianLikelihood, Likelihood, LikelihoodSum
from calib.inference.settings import SamplerSettings


@dataclass(frozen=True, eq=False)
class Term:
    """One model and the measurements that it is compared with."""

    name: str
    """Empty in a study of one experiment."""
    model: ForwardModel
    """Under its own parameter names."""
    data: Data
    """What is fitted. It may be empty."""
    held_out: Data
    predicted: tuple[str, ...] = ()
    """Held-out observables that have no measurement."""
    discrepancy: Discrepancy | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    """From the model's parameter names to the study's."""
    test_runs: RunTable | None = None

    @property
    def emulator(self) -> Emulator | None:
        return self.model if isinstance(self.model, Emulator) else None

    @cached_property
    def forward(self) -> ForwardModel:
        """The model under the study's parameter names."""
        return rename(self.model, self.renames)

    @cached_property
    def likelihood(self) -> GaussianLikelihood | None:
        return self.likelihood_of(self.data) if len(self.data) else None

    def likelihood_of(self, data: Data) -> GaussianLikelihood:
        model = self.model if self.emulator is None else self.emulator.select(data.observables)
        return GaussianLikelihood(rename(model, self.renames), data, self.discrepancy, self.name)


@dataclass(frozen=True, eq=False)
class Calibration:
    parameters: Parameters
    terms: tuple[Term, ...] = ()
    log_likelihood: Likelihood | None = None
    """The user's own, added to those of the terms."""
    sampler: SamplerSettings = field(default_factory=SamplerSettings)

    @cached_property
    def likelihood(self) -> LikelihoodSum:
        parts = [*(term.likelihood for term in self.terms), self.log_likelihood]
        return LikelihoodSum(tuple(part for part in parts if part is not None))

    def with_term(self, term: Term) -> "Calibration":
        """The same problem with `term` in place of the term of that name."""
        return replace(self, terms=tuple(term if each.name == term.name else each for each in self.terms))
