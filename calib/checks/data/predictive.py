"""Predictions against measurements: goodness of fit, held-out observables, and the model's range."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask, Points, positions
from calib.core.checks import ByExperiment, Check, Finding, Status
from calib.core.data import Data
from calib.core.errors import listing
from calib.core.likelihood import Misfit
from calib.core.prediction import Prediction
from calib.fitting.curves import QUANTILES
from calib.fitting.fit import Fit
from calib.fitting.term import Term
from calib.inference.likelihoods.gaussian import GaussianLikelihood, with_residuals

WARN_BELOW = 0.01
"""A p-value: one sound study in a hundred is warned."""
FITTED_WARN_BELOW = 0.05
"""Data that shaped the fit give a cautious p-value, which falls this low under 5% of the time."""
FAIL_CHI2_PER_POINT = 25.0
FAIL_PULL = 10.0
"""Misses of five errors throughout, or of ten on one point, come from a wrong sign or unit more often than not."""
_OUT_OF_RANGE, _FAR_OUT_OF_RANGE = 3, 5
"""Errors by which a point may lie beyond all that the model gives: the usual limits for evidence and discovery."""
_MATRIX_ENTRIES = 20_000_000


@dataclass(frozen=True, eq=False)
class Agreement:
    """How well the posterior predicts some measurements."""

    data: Data
    pulls: Array
    """Measured minus predicted, over the error from data, model and discrepancy together."""
    chi2: float
    p_value: float

    def outliers(self) -> list[str]:
        """Pulls that would arise by chance in under 1% of data sets of this size, largest first."""
        limit = -special.ndtri(WARN_BELOW / (2 * len(self.pulls)))
        return [self.describe(row) for row in np.argsort(-np.abs(self.pulls)) if abs(self.pulls[row]) > limit]

    def describe(self, row: int) -> str:
        return f"{self.data.observables[row]} ({self.pulls[row]:+z.1f}σ)"

    @property
    def in_tension(self) -> bool:
        return not self.p_value >= WARN_BELOW or bool(self.outliers())

    @property
    def statement(self) -> str:
        largest = listing(self.outliers()) or self.describe(int(np.argmax(np.abs(self.pulls))))
        p_value = f"p = {self.p_value:.2g}" if self.p_value > 1e-6 else "p < 1e-6"
        return f"χ² = {self.chi2:.1f} for {len(self.data)} points ({p_value}). Largest pull: {largest}."


@dataclass(frozen=True, eq=False)
class Predictions(Finding):
    """Bands hold the `QUANTILES` of each observable, with the model's own uncertainty."""

    observables: tuple[str, ...]
    """Fitted, then held out, then predicted without a measurement."""
    prior_bands: Array
    posterior_bands: Array
    fitted: Agreement | None
    held_out: Agreement | None
    data_range: Check | None
    mean: Array
    sd: Array
    """Over the posterior, with the model's own uncertainty."""
    emulator_sd: Array
    """At the posterior's median."""

    def summary(self) -> dict[str, dict[str, Any]]:
        measured = {
            name: {
                "role": role,
                "measured": part.data.values[row],
                "error": part.data.errors[row],
                "pull": part.pulls[row],
            }
            for role, part in (("fitted", self.fitted), ("held_out", self.held_out))
            if part
            for row, name in enumerate(part.data.observables)
        }
        return {
            name: {
                "role": "predicted",
                "mean": mean,
                "sd": sd,
                "emulator_sd": own,
                "measured": None,
                "error": None,
            }
            | measured.get(name, {})
            for name, mean, sd, own in zip(
                self.observables, self.mean, self.sd, self.emulator_sd, strict=True
            )
        }

    def verdicts(self) -> list[Check]:
        of_fitted = [check_goodness_of_fit(self.fitted), self.data_range] if self.fitted else []
        return [*filter(None, of_fitted), *([check_held_out(self.held_out)] if self.held_out else [])]


@dataclass(frozen=True, eq=False)
class AllPredictions(ByExperiment):
    def summary(self) -> dict[str, Any]:
        return {
            f"{experiment}.{name}" if experiment and len(self.parts) > 1 else name: entry
            for experiment, part in self.parts.items()
            for name, entry in part.summary().items()
        }


def check_predictions(fit: Fit) -> AllPredictions | None:
    parts = {term.name: compare(fit, term) for term in fit.calibration.terms if term.observables}
    return AllPredictions(parts) if parts else None


def compare(fit: Fit, term: Term) -> Predictions:
    rng, prior, posterior = np.random.default_rng([fit.seed, 2]), fit.prior_points, fit.posterior_points
    median = fit.calibration.parameters.points(
        np.median(fit.calibration.free_draws(fit.posterior), axis=0)[None]
    )
    before, after, central = (
        term.forward.predict(points).select(term.observables) for points in (prior, posterior, median)
    )
    return Predictions(
        term.observables,
        _bands(before, rng),
        _bands(after, rng),
        _fitted_agreement(term, posterior) if len(term.data) else None,
        held_out_agreement(term, posterior) if len(term.held_out) else None,
        check_data_range(term, prior, posterior) if len(term.data) else None,
        after.mean.mean(axis=0),
        np.sqrt(after.mean.var(axis=0) + np.mean(after.sd**2, axis=0)),
        central.sd[0],
    )


def _bands(prediction: Prediction, rng: np.random.Generator) -> Array:
    draws = prediction.mean + prediction.sd * rng.standard_normal(prediction.mean.shape)
    return np.asarray(np.nanquantile(np.where(np.isfinite(draws), draws, np.nan), QUANTILES, axis=0))


def _first(points: Points, observables: int) -> Points:
    """As many of the points as leave room for one covariance matrix each."""
    count = int(np.clip(_MATRIX_ENTRIES // observables**2, 5, 400))
    return {name: np.asarray(values)[:count] for name, values in points.items()}


def _fitted_agreement(term: Term, posterior: Points) -> Agreement:
    """The posterior predictive p-value: the chance that repeated measurements would fit worse."""
    likelihood, few = term.likelihood, _first(posterior, len(term.data))
    if type(likelihood) is GaussianLikelihood and likelihood.work(few) < len(term.data) ** 3 / 3:
        # It needs no matrix for each point, so many data do not cost draws.
        points = _first(posterior, 1)
        chi2 = np.sum(with_residuals(likelihood, points).residuals ** 2, axis=1)
        residuals, variances = (
            term.data.values - likelihood.predict(points).mean,
            likelihood.variances(points),
        )
    else:
        misfit = likelihood.misfit(few)
        chi2, residuals, variances = misfit.chi2, misfit.residuals, np.einsum("pii->pi", misfit.covariances)
    pulls = residuals.mean(axis=0) / np.sqrt(variances.mean(axis=0))
    return Agreement(term.data, pulls, float(chi2.mean()), float(special.chdtrc(len(pulls), chi2).mean()))


def held_out_agreement(term: Term, posterior: Points) -> Agreement:
    """Given the fitted points that share their errors. The posterior's spread counts too, as they did not shape it."""
    data = term.held_out
    both = term.measured.select([*data.observables, *term.data.observables]) if term.measured else data
    misfit = term.likelihood_of(both).misfit(_first(posterior, len(both)))
    [(residuals, covariances)] = misfit.given_the_rest([np.arange(len(data))])
    mean, covariance = residuals.mean(axis=0), covariances.mean(axis=0) + np.cov(residuals, rowvar=False)
    chi2 = float(Misfit(mean[None], covariance[None]).chi2[0])
    return Agreement(data, mean / np.sqrt(np.diag(covariance)), chi2, float(special.chdtrc(len(data), chi2)))


def check_goodness_of_fit(fit: Agreement) -> Check:
    remedy = (
        "Check the units, signs and errors of the points named. If they are right, the model cannot describe "
        "them all: add a [discrepancy] term, or hold them out."
    )
    if not (fit.chi2 <= FAIL_CHI2_PER_POINT * len(fit.data) and np.abs(fit.pulls).max() <= FAIL_PULL):
        return Check("goodness_of_fit", "fail", f"The model is far from the data: {fit.statement}", remedy)
    if fit.in_tension or fit.p_value < FITTED_WARN_BELOW:
        message = (
            f"The model is in tension with the data, so the intervals may be too narrow: {fit.statement}"
        )
        return Check("goodness_of_fit", "warn", message, remedy)
    message = f"The model describes the data: {fit.statement}"
    if fit.p_value > 0.999:
        message += " A fit this close suggests that the errors are correlated or overstated."
    return Check("goodness_of_fit", "pass", message)


def check_held_out(held_out: Agreement) -> Check:
    if held_out.in_tension:
        remedy = (
            "The calibrated model does not carry over to these observables; do not use it to predict them."
        )
        return Check(
            "held_out", "warn", f"The held-out data are predicted poorly: {held_out.statement}", remedy
        )
    return Check("held_out", "pass", f"The held-out data are predicted well: {held_out.statement}")


def check_data_range(term: Term, prior: Points, posterior: Points) -> Check:
    """Compare each fitted point with all that the runs, or else draws from the prior, produce."""
    data, emulator = term.data, None if term.transform else term.surrogate
    if emulator is None:
        outputs = term.forward.predict(prior).select(data.observables).mean
    else:
        outputs = np.where(emulator.table.suspect, np.nan, emulator.runs.outputs)
        outputs = outputs[:, positions(data.observables, emulator.runs.observables)]
    outputs = np.where(np.isfinite(outputs), outputs, np.nan)
    low, high = np.nanmin(outputs, axis=0), np.nanmax(outputs, axis=0)
    side = np.array([data.limits.get(name, "") for name in data.observables])
    gaps = np.maximum(
        np.where(side == "lower", 0, low - data.values), np.where(side == "upper", 0, data.values - high)
    )
    widest = {name: np.quantile(np.asarray(posterior[name]), 0.95) for name in term.nuisance}
    errors = np.sqrt(np.diag(term.likelihood.error_covariance(widest)))
    where = "the range of the runs" if emulator else "the range that the prior predicts"
    outside: Mask = gaps > _OUT_OF_RANGE * errors
    if not outside.any():
        return Check("data_range", "pass", f"Every fitted point lies within 3σ of {where}.")

    # Runs seldom reach the corners of their box, so a small gap does not put a point out of reach.
    far = emulator is not None and bool(np.any((gaps > _FAR_OUT_OF_RANGE * errors) & (gaps > high - low)))
    status: Status = "fail" if far else "warn"
    named = [
        f"{data.observables[row]} ({data.values[row]:.4g} against {low[row]:.4g} to {high[row]:.4g})"
        for row in np.argsort(-gaps / errors)
        if outside[row]
    ]
    message = f"Outside {where} by more than 3σ: {listing(named, 4)}."
    return Check("data_range", status, message, "Check units and signs, or widen the design and the priors.")
