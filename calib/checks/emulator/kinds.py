"""How much of a result is owed to the kind of emulator: refits under other kinds, and their spread."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from calib.core.arrays import Array
from calib.core.prediction import ForwardModel
from calib.emulation.emulator import Emulator
from calib.emulation.recipe import Recipe
from calib.emulation.selection.blend import Rival
from calib.emulation.selection.members import Candidate
from calib.emulation.surrogate import Surrogate
from calib.emulation.uncertainty import as_correlation
from calib.fitting.blocks import ModelLink, few_of, tied
from calib.fitting.calibration import Calibration
from calib.fitting.changes import Change, named
from calib.fitting.fit import Fit
from calib.fitting.refits import seed_for, short_settings
from calib.fitting.term import Term
from calib.inference.sampling.sample import sample
from calib.inference.sampling.search.peaks import Earlier
from calib.runtime.parallel import Workers

RECIPE, RUNNER_UP = "with the field's recipe", "with the runner-up settings"
_PLAIN, _ALONE = "without the features", "without the cheap runs"
_TRAITS = {
    "with Gaussian processes alone": (0, False),
    "with networks alone": (0, True),
    _PLAIN: (1, False),
    _ALONE: (2, False),
}
"""For each kind, the entry of `Candidate.kind` that marks it."""
_ESS = 200
_Plan: TypeAlias = tuple[str, Mapping[str, Rival | None]]
"""A kind's label, and for each experiment that it changes, the rival to take."""


@dataclass(frozen=True, eq=False)
class KindRefit:
    change: Change
    log_evidence: float | None
    """Less that of the study's own fit."""


@dataclass(frozen=True, eq=False)
class Systematic:
    """The results under other kinds of emulator. Arrays run over the free parameters."""

    parameters: tuple[str, ...]
    mean: Array
    sd: Array
    refits: tuple[KindRefit, ...]

    @property
    def _judged(self) -> list[KindRefit]:
        return [refit for refit in self.refits if refit.change.reliable]

    @property
    def spread(self) -> Array:
        """The root mean square shift in standard deviations. An emulator that leaves a wider posterior counts less."""
        if not (changes := [refit.change for refit in self._judged]):
            return np.full(len(self.parameters), np.nan)
        weights = (1 + np.maximum([change.widening for change in changes], 0)) ** -2.0
        return np.asarray(
            np.sqrt(np.average([change.shift**2 for change in changes], axis=0, weights=weights))
        )

    @property
    def log_evidence(self) -> float | None:
        """The root mean square change of ln Z."""
        changes = [refit.log_evidence for refit in self._judged if refit.log_evidence is not None]
        return float(np.sqrt(np.mean(np.square(changes)))) if changes else None

    @property
    def statement(self) -> str:
        if not self._judged:
            return ""
        most, count = int(self.spread.argmax()), len(self._judged)
        text = (
            f"From {count} other emulator{'s' * (count > 1)}, the largest systematic error is that of "
            f"{self.parameters[most]}: ±{self.spread[most] * self.sd[most]:.2g}, or {self.spread[most]:.1f} of its standard "
            "deviation."
        )
        return text + ("" if self.log_evidence is None else f" That of ln Z is ±{self.log_evidence:.1f}.")

    def summary(self) -> dict[str, Any]:
        kinds = {
            refit.change.label: {
                "mean": named(self.parameters, self.mean + self.sd * refit.change.shift),
                "sd": named(self.parameters, self.sd * (1 + refit.change.widening)),
                "log_evidence_change": refit.log_evidence,
                "reliable": bool(refit.change.reliable),
            }
            for refit in self.refits
        }
        errors = named(self.parameters, self.spread * self.sd) if self._judged else {}
        return {"parameters": errors, "log_evidence": self.log_evidence, "kinds": kinds}


def systematic(fit: Fit, workers: Workers) -> Systematic:
    """Sample again under each kind of emulator."""
    refits = workers.map(
        partial(_refit, fit), list(_plans(fit.calibration)), "Trying other kinds of emulator"
    )
    draws = fit.draws()
    return Systematic(fit.calibration.parameters.names, draws.mean(axis=0), draws.std(axis=0), tuple(refits))


def _plans(calibration: Calibration) -> Iterator[_Plan]:
    surrogates = {term.name: surrogate for term, surrogate in calibration.surrogates.items()}
    yield RECIPE, dict.fromkeys(surrogates)
    tried = []
    for label in (*_TRAITS, RUNNER_UP):
        rivals = {name: rival for name, each in surrogates.items() if (rival := _rival(each, label))}
        if rivals and rivals not in tried:
            tried.append(rivals)
            yield label, rivals


def _rival(emulator: Surrogate, label: str) -> Rival | None:
    """The best candidate of a kind, unless the emulator is wholly of that kind itself."""
    if not isinstance(emulator, Emulator):
        return None
    if label == RUNNER_UP:
        return next(iter(emulator.rivals), None)
    trait, wanted = _TRAITS[label]
    own = [member.candidate for member in emulator.blend.members]
    if all(isinstance(candidate, Candidate) and candidate.kind[trait] == wanted for candidate in own):
        return None
    return next((rival for rival in emulator.rivals if rival.candidate.kind[trait] == wanted), None)


def _model(emulator: Surrogate, rival: Rival | None, label: str) -> ForwardModel:
    if not (rival and isinstance(emulator, Emulator)):
        return Recipe.like(emulator, Workers(1))
    # The search drops these kinds before it has tuned them, so they are chosen anew, as a study without them would be.
    if label == _PLAIN:
        return replace(emulator, settings=emulator.settings.model_copy(update={"features": None})).fit_afresh(
            emulator.runs
        )
    if label == _ALONE:
        return replace(emulator, cheap=None, cheap_map=()).fit_afresh(emulator.runs)
    return emulator.of_rival(rival)


def _refit(fit: Fit, plan: _Plan) -> KindRefit:
    (label, rivals), changed, own = plan, fit.calibration, fit.posterior.evidence
    for term, surrogate in fit.calibration.surrogates.items():
        if term.name in rivals:
            changed = changed.with_term(
                replace(term, model=_model(surrogate, rivals[term.name], label), whole=None)
            )
    if label == RECIPE:
        # Its emulators err independently. Only experiments that a declared error ties still need a link.
        groups = [group for group in tied(changed.fitted_terms, []) if len(group) > 1]
        changed = replace(changed, links=tuple(filter(None, (_independent(group, fit) for group in groups))))
    settings = short_settings(changed, fit.posterior).model_copy(
        update={"ess": _ESS, "evidence": own is not None}
    )
    posterior = sample(
        changed.parameters,
        changed.likelihood,
        settings,
        seed=seed_for(fit.seed, "stability", label),
        earlier=Earlier(fit.seed, fit.posterior.points),
    )
    other = posterior.evidence
    return KindRefit(
        fit.change_to(Fit(changed, posterior), label), other.log - own.log if own and other else None
    )


def _independent(terms: Sequence[Term], fit: Fit) -> ModelLink | None:
    covariances, names = [], list[str]()
    for term in terms:
        if own := term.forward.predict(
            few_of(fit.posterior_points, len(term.forward.observables))
        ).covariance:
            covariances.append(own.mean())
            names += map(term.qualified, term.forward.observables)
    experiments = tuple(term.name for term in terms)
    return ModelLink(experiments, tuple(names), as_correlation(block_diag(*covariances))) if names else None
