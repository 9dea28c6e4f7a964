"""What a posterior was sampled from, so that a later study can tell whether the posterior is still its own.

Priors and models are known by their values and not by their files, which also hold labels, curves and held-out data.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from calib.checks.findings import Findings
from calib.core.arrays import Array, as_matrix
from calib.core.checks import Finding
from calib.core.files import content_hash
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.inference.identity import Identity
from calib.inference.sampling.cost import arithmetic
from calib.inference.sampling.target import Target

_PROBES, _WIDENING = 32, 2.0
"""How many draws of the posterior are probed, and at what multiple of their distance from its mean."""
_PRIOR_PROBES, _PRIOR_PROBES_IF_FRUGAL = 5000, 1000
"""How many draws of the prior are probed. A solver has already been asked at the first thousand."""
_MOST_WORK = 1e9
"""The multiplications that the data's covariances may take at all probes."""
_CHECKED_DRAWS = 500


MEASUREMENTS = "the measured values"
"""The aspect that holds the fitted names and values alone. Evidences can be compared where it is the same."""


@dataclass(frozen=True, eq=False)
class Origin(Finding):
    """The problem that a result is the answer to."""

    identity: Identity
    names: tuple[str, ...]
    """The free parameters, with any that a model error added."""
    own_likelihood: bool
    fixed: dict[str, float]
    emulated: dict[str, tuple[str, ...]]
    """The observables of each experiment's emulator."""
    indirect: tuple[str, ...] = ()
    """The models' parameters that get their values from other names, or from a function."""
    sampler: str = "{}"
    """Its settings, as JSON."""
    pilot: Array | None = None
    """The draws that settled its errors, from which they can be settled again."""
    added: tuple[str, ...] = ()
    """The sizes of its model errors."""

    def changed_densities(self, calibration: Calibration, posterior: Posterior) -> list[str]:
        """Compare a problem of the same parameters and data at the probes, and at draws of the `posterior`."""
        rows = np.linspace(0, len(posterior.draws) - 1, _CHECKED_DRAWS).astype(int)
        inside = np.full((len(rows), len(self.names) + 2), np.nan)
        inside[:, :-2] = calibration.free_draws(posterior)[rows]
        if posterior.log_likelihood is not None:
            inside[:, -1] = posterior.log_likelihood.ravel()[rows]
        probed = replace(self.identity, probes=np.vstack([self.identity.probes, inside]))
        return probed.changed_densities(calibration.parameters, calibration.likelihood)


def origin_of_result(findings: Findings) -> Origin | None:
    """None for a study without a sampler, and for a stored result that holds none."""
    if isinstance(stored := findings.extras.get("identity"), Origin):
        return stored
    if (calibration := findings.calibration) is None:
        return None
    names, terms = calibration.parameters.names, calibration.fitted_terms
    draws = calibration.free_draws(findings.posterior, _PROBES)
    wider = draws + (_WIDENING - 1) * (draws - draws.mean(axis=0))
    return Origin(
        _identity(calibration, as_matrix(findings.prior_draws, names), wider),
        names,
        calibration.log_likelihood is not None,
        {name: float(value) for name, value in calibration.parameters.fixed.items()},
        {term.name: term.model.observables for term in terms if term.surrogate},
        tuple(
            own for term in calibration.terms for own in term.model.parameters if term.renaming(own) != own
        ),
        calibration.sampler.model_dump_json(exclude_unset=True),
        calibration.pilot,
        calibration.added,
    )


def _identity(calibration: Calibration, prior: Array, wider: Array) -> Identity:
    """The problem at as many draws of the prior as it can afford, since an edit to code may act in any corner."""
    parameters, likelihood, aspects = calibration.parameters, calibration.likelihood, aspects_of(calibration)
    # Other runs change an emulator everywhere.
    if calibration.log_likelihood or not all(term.surrogate for term in calibration.fitted_terms):
        most = _PRIOR_PROBES_IF_FRUGAL if calibration.solvers or calibration.sampler.frugal else _PRIOR_PROBES
        # A fault in a corner that the sampler never met must not cost the result.
        with suppress(ValueError, ArithmeticError):
            count = int(np.clip(_MOST_WORK / (1 + arithmetic(Target(parameters, likelihood))), _PROBES, most))
            return Identity.of(parameters, likelihood, np.vstack([prior[:count], wider]), aspects)
    return Identity.of(parameters, likelihood, np.vstack([prior[:_PROBES], wider]), aspects)


def aspects_of(calibration: Calibration) -> dict[str, str]:
    """What can be compared without calling a model. The order of rows and experiments does not count."""
    terms = calibration.fitted_terms
    pairs = sorted(
        pair for term in terms for pair in zip(term.data.observables, term.data.values.tolist(), strict=True)
    )
    return {
        MEASUREMENTS: content_hash(
            pairs, sorted(limit for term in terms for limit in term.data.limits.items())
        ),
        **by_experiment(
            {term.name: term.data.select(sorted(term.data.observables)).fingerprint for term in terms},
            {term.name: term.pinned for term in terms},
        ),
    }


def by_experiment(data: Mapping[str, str], pinned: Mapping[str, bool]) -> dict[str, str]:
    """The aspects of each experiment's data, and of whether its discrepancy is declared."""
    return {
        "the fitted data": content_hash(sorted(data.items())),
        "the discrepancy": content_hash(sorted(pinned.items())),
    }


def in_order(calibration: Calibration, names: tuple[str, ...]) -> Calibration:
    entries = calibration.parameters.entries
    ordered = {name: entries[name] for name in (*names, *entries) if name in entries}
    return replace(calibration, parameters=replace(calibration.parameters, entries=ordered))
