"""What measuring a held-out observable would add."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import special

from calib.core.arrays import Array, as_matrix, positions
from calib.core.checks import Finding, Skipped
from calib.core.errors import InputError, listing
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.fitting.changes import named
from calib.fitting.fit import Fit
from calib.fitting.refits import seed_for
from calib.fitting.term import Term
from calib.fitting.truth import true_values
from calib.inference.weights import weighted_moments

_OUTCOMES = 400
_CURVES = 8
_CURVE_ERRORS = np.geomspace(0.1, 3, 9)
"""In units of the observable's spread in the posterior."""
_USUAL_ERROR = 0.5


@dataclass(frozen=True, eq=False)
class Prospect:
    """One measurement with this error, averaged over the values that it may find."""

    error: float
    bits: float
    narrowing: Array
    """The share by which each parameter's standard deviation falls."""


@dataclass(frozen=True, eq=False)
class Measurement:
    observable: str
    spread: float
    """Of the model's mean across the posterior."""
    prospect: Prospect
    curve: tuple[Prospect, ...] = ()
    """For a range of errors. Only the most useful measurements have one."""


@dataclass(frozen=True, eq=False)
class Gain(Finding):
    parameters: tuple[str, ...]
    measurements: tuple[Measurement, ...]
    """The most useful first."""
    statement: str

    def summary(self) -> dict[str, Any]:
        entries = [
            {"observable": measurement.observable, **asdict(measurement.prospect)}
            | {"narrowing": named(self.parameters, measurement.prospect.narrowing)}
            for measurement in self.measurements
        ]
        return {"measurements": entries, "statement": self.statement}


@dataclass(frozen=True, eq=False)
class _Predictive:
    """One observable at each draw."""

    mean: Array
    variance: Array
    """What the fitted data leave of the model's errors, which no measurement can reduce."""
    error: float | None
    spread: float
    """The standard deviation of the bare model across the posterior."""

    def prospect(self, error: float, draws: Array, normal: Array) -> Prospect:
        """Each outcome reweights the draws. Outcomes are spread evenly over the prediction."""
        sd = np.sqrt(self.variance + error**2)
        rows = np.argsort(self.mean)[((np.arange(len(normal)) + 0.5) * len(sd) / len(normal)).astype(int)]
        outcomes = self.mean[rows] + sd[rows] * normal
        weights = special.softmax(-0.5 * ((outcomes[:, None] - self.mean) / sd) ** 2 - np.log(sd), axis=1)
        bits = np.mean(np.log(len(sd)) - special.entr(weights).sum(axis=1)) / np.log(2)
        left = weighted_moments(draws, weights)[1].mean(axis=0)
        return Prospect(error, float(bits), np.maximum(1 - np.sqrt(left), 0))


def expected_gain(
    calibration: Calibration,
    posterior: Posterior,
    errors: Mapping[str, float] | None = None,
    *,
    seed: int = 0,
) -> Gain | Skipped:
    """What measuring each held-out observable would add.

    Args:
        calibration, posterior: The problem, from `Study.calibration`, and its posterior.
        errors: By observable. The default is the held-out point's error, or else half of its own spread.
        seed: Fixes the outcomes that are averaged over.
    """
    fit = Fit(calibration, posterior, seed)
    draws = as_matrix(fit.posterior_points, calibration.parameters.names)
    forecasts = {
        name: predictive for term in calibration.terms for name, predictive in _forecasts(fit, term).items()
    }
    errors = errors or {}
    positions(list(errors), list(forecasts), "held-out observable")
    if not all(0 < error < np.inf for error in errors.values()):
        raise InputError("the error of a measurement must be positive and finite")
    missing = {name: float(np.mean(~np.isfinite(forecast.mean))) for name, forecast in forecasts.items()}
    partial = [f"{name} ({share:.0%})" for name, share in missing.items() if share]
    left_out = (
        f" Left out, since part of the posterior gives no value: {listing(partial, 12)}." if partial else ""
    )
    forecasts = {
        name: forecast
        for name, forecast in forecasts.items()
        if not missing[name] and forecast.spread > 1e-13 * np.abs(forecast.mean).max()
    }
    if not forecasts:
        return Skipped(
            left_out.strip()
            or "No held-out observable depends on the parameters. Name some with `hold_out` under [data]."
        )
    draws = (draws - draws.mean(axis=0)) / np.maximum(draws.std(axis=0), 1e-300)
    # Steps of the golden ratio pair the outcomes evenly with their noise.
    start = np.random.default_rng(seed_for(seed, "gain")).random()
    normal = special.ndtri((start + np.arange(_OUTCOMES) * (5**0.5 - 1) / 2) % 1)
    prospects = {
        name: forecast.prospect(
            errors.get(name) or forecast.error or _USUAL_ERROR * forecast.spread, draws, normal
        )
        for name, forecast in forecasts.items()
    }
    measurements = []
    for place, name in enumerate(sorted(prospects, key=lambda name: -prospects[name].bits)):
        spread = forecasts[name].spread
        curve = (
            forecasts[name].prospect(e, draws, normal) for e in spread * _CURVE_ERRORS if place < _CURVES
        )
        measurements.append(Measurement(name, spread, prospects[name], tuple(curve)))
    names, best = calibration.parameters.names, measurements[0]
    statement = (
        f"Measuring {best.observable} to ±{best.prospect.error:.2g} would add the most: {best.prospect.bits:.2f} bits, "
        f"and {names[best.prospect.narrowing.argmax()]} would become {best.prospect.narrowing.max():.0%} narrower."
    )
    return Gain(names, tuple(measurements), statement + left_out)


def _forecasts(fit: Fit, term: Term) -> dict[str, _Predictive]:
    """The true value of each observable that is not fitted, given those that are."""
    if len(term.observables) == len(term.data):
        return {}
    truth, bare = true_values(fit, term), term.forward.predict(fit.posterior_points).select(term.observables)
    stated = dict(zip(term.held_out.observables, term.held_out.errors.tolist(), strict=True))
    with np.errstate(invalid="ignore"):
        return {
            term.qualified(name): _Predictive(
                truth.means[:, column], truth.variances[:, column], stated.get(name), float(bare[name].std())
            )
            for column, name in enumerate(term.observables)
            if column >= len(term.data)
        }
