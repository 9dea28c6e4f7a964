"""What the checks are given: a calibration problem that they can fit again, and its posterior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from calib.core.arrays import Array, Points, positions
from calib.core.checks import Check, Finding
from calib.core.data import NO_DATA, Data
from calib.core.likelihood import DataLikelihood, Likelihood, LikelihoodSum
from calib.core.parameters import Parameters
from calib.core.posterior import Posterior
from calib.core.prediction import ConstantModel, ForwardModel
from calib.core.runs import RunTable
from calib.emulation.surrogate import Surrogate, as_surrogate
from calib.fitting.curves import BoundCurve
from calib.inference.likelihoods.discrepancy import FittedModelError, parameters_of
from calib.inference.likelihoods.nongaussian import Errors
from calib.inference.sampling.settings import SamplerSettings
from calib.runtime.composition import Composed
from calib.runtime.parallel import Workers
from calib.runtime.pointwise import Pointwise
from calib.runtime.renaming import Renaming

Distribution: TypeAlias = Callable[[ForwardModel, Data], DataLikelihood]
"""Builds the likelihood of any data about any model, as a subclass of DataLikelihood does."""

_PRIOR_DRAWS, _PREDICTED_DRAWS = 50_000, 1000


@dataclass(frozen=True, eq=False)
class Term:
    """One model and the measurements that it is compared with."""

    name: str
    """Empty in a study of one experiment."""
    model: ForwardModel
    """Under its own parameter names."""
    data: Data
    """What is fitted. It may be empty."""
    held_out: Data = NO_DATA
    predicted: tuple[str, ...] = ()
    """Held-out observables that have no measurement."""
    distribution: Distribution = field(default_factory=Errors)
    renaming: Renaming = field(default_factory=Renaming)
    test_runs: RunTable | None = None
    columns: Mapping[str, Array] = field(default_factory=dict)
    """Every numeric column of the run table, of which the model may use only some."""
    source: str = ""
    """The run table's file."""
    notices: tuple[Check, ...] = ()
    measured: Data | None = None
    """Fitted and held-out points together, with the errors that they share."""
    transform: Composed | None = None
    """From the model's outputs to what is measured."""
    auto: bool = False
    """Whether the study asks for a fitted model error beside any discrepancy that it declares."""

    @property
    def pinned(self) -> bool:
        """Whether the study says what the whole discrepancy is, even if that is none."""
        given = getattr(self.distribution, "discrepancies", ())
        return not self.auto and any(not isinstance(term, FittedModelError) for term in given)

    def outputs_for(self, observables: Sequence[str]) -> tuple[str, ...]:
        """The model's own outputs that these observables need."""
        return self.transform.function.outputs if self.transform else tuple(observables)

    def observed(self, model: ForwardModel) -> ForwardModel:
        """Any stand-in for the model, with the transform."""
        return replace(self.transform, upstream=model) if self.transform else model

    def jacobian(self, own_points: Points) -> Array:
        """Of the fitted observables by the outputs that they need, averaged over the points."""
        if not self.transform:
            return np.eye(len(self.data))
        slopes = replace(self.transform, upstream=self.model).jacobian(own_points)
        return slopes[positions(self.data.observables, self.transform.observables)]

    @property
    def observables(self) -> tuple[str, ...]:
        """Fitted, then held out, then predicted without a measurement."""
        return (*self.data.observables, *self.held_out.observables, *self.predicted)

    @cached_property
    def surrogate(self) -> Surrogate | None:
        return as_surrogate(self.model)

    @cached_property
    def forward(self) -> ForwardModel:
        """The model under the study's parameter names."""
        return self.renaming.apply(self.observed(self.model))

    @cached_property
    def nuisance(self) -> tuple[str, ...]:
        """The likelihood's own parameters, which are known without calling the model."""
        data = self.measured or self.data or self.held_out
        if not data:
            return parameters_of(getattr(self.distribution, "discrepancies", ()))
        return self.distribution(ConstantModel(data.observables, data.values), data).nuisance

    @property
    def parameters(self) -> tuple[str, ...]:
        """All that it uses, under the study's names."""
        return (*self.forward.parameters, *self.nuisance)

    @cached_property
    def likelihood(self) -> DataLikelihood:
        return self.likelihood_of(self.data)

    def likelihood_of(self, data: Data) -> DataLikelihood:
        model = self.model
        if isinstance(model, Surrogate):
            model = model.select(self.outputs_for(data.observables))
        return self.distribution(self.renaming.apply(self.observed(model)), data)

    def qualified(self, name: str) -> str:
        """An observable's or group's name, with its experiment's where the study has several."""
        return f"{self.name}: {name}" if self.name else name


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
    """The parameters that the check `model_error` brought in."""
    curves: Mapping[str, BoundCurve] = field(default_factory=dict)
    solvers: tuple[Pointwise, ...] = ()
    """The functions that are called one point at a time."""

    @property
    def fitted_terms(self) -> list[Term]:
        return [term for term in self.terms if len(term.data)]

    @property
    def surrogates(self) -> dict[Term, Surrogate]:
        """Those that are fitted to data."""
        return {term: term.surrogate for term in self.fitted_terms if term.surrogate}

    @cached_property
    def likelihood(self) -> LikelihoodSum:
        own = [self.log_likelihood] if self.log_likelihood else []
        return LikelihoodSum((*(term.likelihood for term in self.fitted_terms), *own))

    def with_term(self, term: Term) -> "Calibration":
        """The same problem with `term` in place of the term of that name."""
        return replace(self, terms=tuple(term if old.name == term.name else old for old in self.terms))

    def free_draws(self, posterior: Posterior, most: int | None = None) -> Array:
        """The free parameters without derived quantities, thinned evenly to at most `most` draws."""
        draws = posterior.draws[:, positions(self.parameters.names, posterior.names, "parameter")]
        return draws.take(
            np.linspace(0, len(draws) - 1, min(most or len(draws), len(draws))).astype(int), axis=0
        )


@dataclass(frozen=True, eq=False)
class Fit:
    """What a check is called with: the `calibration`, its `posterior`, and the `seed` and `workers` to use."""

    calibration: Calibration
    posterior: Posterior
    seed: int = 0
    workers: Workers = field(default_factory=lambda: Workers(1))
    thorough: bool = False
    """Whether the costly checks are wanted."""
    found: dict[str, Finding] = field(default_factory=dict)
    """By the checks that have run so far."""

    @cached_property
    def _draws(self) -> tuple[dict[str, Array], dict[str, Array]]:
        parameters, rng = self.calibration.parameters, np.random.default_rng([self.seed, 1])
        prior, posterior = parameters.draw(_PRIOR_DRAWS, rng), self.calibration.free_draws(self.posterior)
        chosen = rng.choice(len(posterior), min(_PREDICTED_DRAWS, len(posterior)), replace=False)
        return parameters.points(prior), parameters.points(posterior[chosen])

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
