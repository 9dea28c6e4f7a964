"""What a posterior was sampled from, so that a later study can tell whether the posterior is still its own.

Priors and models are known by their values and not by their files, which also hold labels, curves and held-out data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from calib.checks.findings import Findings
from calib.core.arrays import Array, as_matrix
from calib.core.checks import Finding
from calib.core.files import content_hash
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration, Term
from calib.inference.likelihoods.discrepancy import FittedModelError
from calib.inference.sampling.target import Target

_PROBES, _WIDENING = 32, 2.0
"""So many draws of the prior, and as many of the posterior at this multiple of their distance from its mean."""
_CHECKED_DRAWS, _ROUNDING = 500, 1e-4
"""A log density that moves by less than this shifts no mean by more than that many standard deviations."""


@dataclass(frozen=True, eq=False)
class AdoptedError:
    """The model error that a run added to one experiment."""

    experiment: str
    parameter: str
    shape: str
    layout: str
    """A hash of where the fitted points lie."""
    observables: tuple[str, ...]
    correlation: Array


@dataclass(frozen=True, eq=False)
class Identity(Finding):
    names: tuple[str, ...]
    """The free parameters, with any that a model error added."""
    data: dict[str, str]
    """A hash of each experiment's fitted data."""
    declared: dict[str, bool]
    """Whether the study says what each experiment's discrepancy is."""
    measurements: str
    """A hash of the fitted names and values alone. Evidences can be compared where it is the same."""
    own_likelihood: bool
    probes: Array
    """Points, each followed by its log prior and its log-likelihood."""
    fixed: dict[str, float]
    emulated: dict[str, tuple[str, ...]]
    """The observables of each experiment's emulator."""
    adopted: tuple[AdoptedError, ...] = ()
    indirect: tuple[str, ...] = ()
    """The models' parameters that get their values from other names, or from a function."""
    sampler: str = "{}"
    """Its settings, as JSON."""

    def differences(self, calibration: Calibration, posterior: Posterior) -> Iterator[str]:
        """Of a problem that has the same parameters and data, and the adopted errors."""
        target, stored = Target(calibration.parameters, calibration.likelihood), self.probes
        now = target.evaluate(stored[:, :-2]).table
        rows = np.linspace(0, len(posterior.draws) - 1, _CHECKED_DRAWS).astype(int)
        inside = target.evaluate(calibration.free_draws(posterior)[rows]).table
        if not (_close(now[:, -2], stored[:, -2]) and np.isfinite(inside[:, -2]).all()):
            yield "the priors"
        elif not _close(now[:, -1], stored[:, -1]) or (
            posterior.log_likelihood is not None
            and not _close(inside[:, -1], posterior.log_likelihood.ravel()[rows])
        ):
            yield "the values that the model or the likelihood gives"


def identity_of(findings: Findings) -> Identity | None:
    """None for a study without a sampler, and for a stored result that holds none."""
    if isinstance(stored := findings.extras.get("identity"), Identity):
        return stored
    if (calibration := findings.calibration) is None:
        return None
    names, terms = calibration.parameters.names, calibration.fitted_terms
    tests = getattr(findings.extras.get("model_error"), "parts", {})
    draws = calibration.free_draws(findings.posterior, _PROBES)
    wider = draws + (_WIDENING - 1) * (draws - draws.mean(axis=0))
    points = np.vstack([as_matrix(findings.prior_draws, names)[:_PROBES], wider])
    return Identity(
        names,
        data_hashes(calibration),
        {term.name: term.pinned for term in terms},
        measurements_hash(calibration),
        calibration.log_likelihood is not None,
        Target(calibration.parameters, calibration.likelihood).evaluate(points).table,
        {name: float(value) for name, value in calibration.parameters.fixed.items()},
        {term.name: term.model.observables for term in terms if term.surrogate},
        tuple(
            AdoptedError(
                term.name,
                error.size,
                tests[term.name].shape,
                layout_hash(term),
                tuple(error.observables),
                error.correlation,
            )
            for term in terms
            for error in getattr(term.distribution, "discrepancies", ())
            if isinstance(error, FittedModelError)
        ),
        tuple(
            own for term in calibration.terms for own in term.model.parameters if term.renaming(own) != own
        ),
        calibration.sampler.model_dump_json(exclude_unset=True),
    )


def layout_hash(term: Term) -> str:
    data = term.data.select(sorted(term.data.observables))
    return content_hash(data.groups, data.x)


def data_hashes(calibration: Calibration) -> dict[str, str]:
    """The order of the rows does not count."""
    return {
        term.name: term.data.select(sorted(term.data.observables)).fingerprint
        for term in calibration.fitted_terms
    }


def measurements_hash(calibration: Calibration) -> str:
    data = [term.data for term in calibration.terms]
    pairs = sorted(pair for part in data for pair in zip(part.observables, part.values.tolist(), strict=True))
    return content_hash(pairs, sorted(limit for part in data for limit in part.limits.items()))


def in_order(calibration: Calibration, names: tuple[str, ...]) -> Calibration:
    entries = calibration.parameters.entries
    ordered = {name: entries[name] for name in (*names, *entries) if name in entries}
    return replace(calibration, parameters=replace(calibration.parameters, entries=ordered))


def _close(now: Array, stored: Array) -> bool:
    return bool(np.allclose(now, stored, rtol=1e-6, atol=_ROUNDING))
