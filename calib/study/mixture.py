"""A study whose posterior comes from a conjugate mixture of models' predictions, without a sampler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from calib.checks.findings import Findings
from calib.checks.mixture.closure import closure
from calib.checks.mixture.findings import Benchmark, MixtureFindings, convergence
from calib.checks.mixture.sensitivity import constraint_influence, left_out, prior_sensitivity
from calib.core.arrays import Array, as_points, positions
from calib.core.checks import Finding
from calib.core.errors import InputError, listing, located
from calib.core.posterior import Diagnostics, Posterior, Quantity
from calib.core.prediction import ForwardModel
from calib.inference.diagnostics import ess_and_r_hat
from calib.inference.mixture.comparison import compare
from calib.inference.mixture.constraints import Constraint, leaves, walk
from calib.inference.mixture.model import Mixture
from calib.inference.mixture.posterior import REALISATIONS
from calib.inference.mixture.result import MixtureResult, solve
from calib.study.base import BaseStudy, Context
from calib.study.mixture_spec import DRAWS, MixtureSpec, probe_of

_CHAINS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureStudy(BaseStudy):
    """A study of one `mixture`, solved by conjugate updates. The other keywords are those of `[mixture]`."""

    mixture: Mixture
    model: ForwardModel | None = None
    """A model that derives further quantities from the mixed ones."""
    predictions: Sequence[Constraint] = ()
    """Predictions that are compared with the result, and never fitted."""
    predicted_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The quantities of each prediction that is not of exactly the mixed ones."""
    listed: Sequence[Constraint] = ()
    """For the figures: all the constraints, if the mixture uses only some of them."""
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
    population: bool = False
    """Whether the posterior also holds draws of the population's mean, scatter and correlation."""
    realisations: int = REALISATIONS
    draws: int = DRAWS

    def __post_init__(self) -> None:
        mixed, derived = self.mixture.names, self.model.observables if self.model else ()
        with located(None, "mixture.model"):
            positions(self.model.parameters if self.model else (), mixed, "mixed quantity")
        with located(None, "mixture.quantities"):
            positions(list(self.quantities), [*mixed, *derived], "quantity")
        for name, names in self.predicted_names.items():
            if not (set(names) <= set(mixed) or set(names) <= set(derived)) or len(set(names)) < len(names):
                raise InputError(
                    f"a prediction of {listing(names)} cannot be compared",
                    place=f"mixture.predictions.{name}",
                    remedy=f"Name some of {listing(mixed)}"
                    + f", or some of {listing(derived)}" * bool(derived)
                    + ".",
                )

    def rough_values(self) -> Mapping[str, Array]:
        points, model = probe_of(self.mixture), self.model
        return points | (as_points(model.predict(points).mean, model.observables) if model else {})

    def check(self) -> list[str]:
        notes = [
            f"{constraint.name}: {constraint.note}"
            for constraint in walk(self.mixture.constraints)
            if constraint.note
        ]
        return super().check() + notes

    def analyse(self, context: Context) -> Findings:
        # Separate streams, so that adding a prediction or validating leaves the result as it is.
        main, beside, comparing, checking = np.random.default_rng(context.seed).spawn(4)
        mixture = self.mixture
        with context.timer("sample"):
            result = solve(mixture, main, self.model, self.realisations)
            draws = result.draw(-(-self.draws // _CHAINS) * _CHAINS, main, self.population)
        other = None
        if mixture.uncertain:
            other = solve(
                replace(mixture, hierarchical=not mixture.hierarchical), beside, self.model, self.realisations
            )
        changes = left_out(result.posterior, [constraint.name for constraint in mixture.constraints], beside)
        benchmarks = [self._benchmark(prediction, result, comparing) for prediction in self.predictions]
        found = MixtureFindings(
            result, other, draws, changes, self.listed or mixture.constraints, benchmarks, self.quantities
        )
        extras: dict[str, Finding] = {"mixture": found}
        if context.validate:
            extras["closure"] = closure(mixture, checking)
            extras["prior_sensitivity"] = prior_sensitivity(result.posterior, checking)
            extras["influence"] = constraint_influence(result.posterior, checking)
        posterior = self._posterior(result, draws)
        marginals = {name: result.marginals.get(name) or posterior.marginal(name) for name in posterior.names}
        prior_draws = as_points(mixture.prior.predictive.draw(20_000, main), mixture.names)
        return Findings(self.name, self.variant, posterior, marginals, prior_draws, extras)

    def _benchmark(
        self, prediction: Constraint, result: MixtureResult, rng: np.random.Generator
    ) -> Benchmark:
        names = self.predicted_names.get(prediction.name, self.mixture.names)
        with located(None, f"mixture.predictions.{prediction.name}"):
            joint = result.joint(names)
            return Benchmark(prediction, names, [compare(joint, leaf, rng) for leaf in leaves(prediction)])

    def _posterior(self, result: MixtureResult, draws: Mapping[str, Array]) -> Posterior:
        chains = {name: values.reshape(_CHAINS, -1) for name, values in draws.items()}
        ess, r_hat = (
            dict(zip(chains, numbers, strict=True))
            for numbers in zip(*map(ess_and_r_hat, chains.values()), strict=True)
        )
        verdict = convergence(result)
        diagnostics = Diagnostics(
            "conjugate mixture", verdict.status == "pass", verdict.message, ess, r_hat, markov=False
        )
        quantities = dict(self.quantities)
        for name in self.mixture.names if self.population else ():
            unit = quantities.get(name, Quantity()).unit
            quantities |= {f"mu_{name}": Quantity(unit=unit), f"sd_{name}": Quantity(unit=unit, low=0)}
            quantities |= {f"corr_{name}_{other}": Quantity(low=-1, high=1) for other in self.mixture.names}
        quantities = {name: quantity for name, quantity in quantities.items() if name in chains}
        return Posterior(
            tuple(chains), np.stack(list(chains.values()), axis=-1), diagnostics, quantities=quantities
        )


def build_mixture_study(spec: MixtureSpec, folder: Path, **common: Any) -> MixtureStudy:
    listed = spec.build_all("constraints", spec.constraints, folder)
    mixture = spec.select(listed)
    with located(None, "mixture.model"):
        model = spec.model.build(mixture, folder) if spec.model else None
    return MixtureStudy(
        mixture=mixture,
        model=model,
        predictions=spec.build_all("predictions", spec.predictions, folder),
        predicted_names={name: spec.names_of(prediction) for name, prediction in spec.predictions.items()},
        listed=listed,
        quantities={name: given.build() for name, given in spec.quantities.items()},
        population=spec.population,
        realisations=spec.realisations,
        draws=spec.draws,
        **common,
    )
