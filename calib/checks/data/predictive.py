"""Predictions against measurements: goodness of fit, held-out observables, and the model's range."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask, Points, positions
from calib.core.checks import ByExperiment, Check, Finding, Status
from calib.core.data import Data
from calib.core.errors import listing
from calib.core.likelihood import Misfit
from calib.fitting.blocks import TermBlock
from calib.fitting.conditioning import Conditioning, unmeasured_places, with_held_out
from calib.fitting.curves import QUANTILES
from calib.fitting.fit import Fit
from calib.fitting.term import Term
from calib.fitting.truth import beyond_the_data, has_model_error, true_values
from calib.inference.likelihoods.gaussian import GaussianLikelihood
from calib.inference.likelihoods.sites import Sites

WARN_BELOW = 0.01
"""A p-value: one sound study in a hundred is warned."""
FITTED_WARN_BELOW = 0.05
"""Data that shaped the fit give a cautious p-value, which falls this low under 5% of the time."""
TOO_CLOSE = 0.001
"""The chance of so small a χ² below which the errors are in doubt."""
FAIL_CHI2_PER_POINT = 25.0
FAIL_PULL = 10.0
"""Misses of five errors throughout, or of ten on one point, come from a wrong sign or unit more often than not."""
_OUT_OF_RANGE, _FAR_OUT_OF_RANGE = 3, 5
"""Errors by which a point may lie beyond all that the model gives: the usual limits for evidence and discovery."""
_MOST_EXCUSED = 0.1
_MATRIX_ENTRIES = 20_000_000


@dataclass(frozen=True, eq=False)
class Agreement:
    """How well the posterior predicts some measurements."""

    data: Data
    pulls: Array
    """Measured minus predicted, over the error from data, model and discrepancy together."""
    chi2: float
    p_value: float
    points: float
    """How many of the measurements count. A limit does only where the prediction passes it."""

    def outliers(self) -> list[str]:
        """Pulls that would arise by chance in under 1% of data sets of this size, largest first."""
        limit = -special.ndtri(WARN_BELOW / (2 * max(self.points, 1)))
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
        p_value = "p > 0.99" if self.p_value > 0.99 else p_value
        points = "1 point" if round(self.points) == 1 else f"{self.points:.0f} points"
        return f"χ² = {self.chi2:.1f} for {points} ({p_value}). Largest pull: {largest}."


@dataclass(frozen=True, eq=False)
class Predictions(Finding):
    """Bands hold the `QUANTILES` of the model under the prior, and of the true value given the data."""

    observables: tuple[str, ...]
    """Fitted, then held out, then predicted without a measurement."""
    prior_bands: Array
    posterior_bands: Array
    fitted: Agreement | None
    held_out: Agreement | None
    data_range: Check | None
    mean: Array
    sd: Array
    """Of the true value: the model plus its error, given the fitted data."""
    model_mean: Array
    model_sd: Array
    """Of the bare model, with an emulator's own uncertainty."""
    emulator_sd: Array
    """At the posterior's median."""
    draws: Array
    """Joint draws of the true values that were not fitted."""
    unmeasured: Data
    """Where the observables without a measurement lie."""
    beyond: Mask
    """Which observables lie beyond the range of the fitted ones."""
    error_sd: Array | None = None
    """Of the true value less the bare model, if the study has a model error or a discrepancy."""
    inputs: Mapping[str, Array] = field(default_factory=dict)
    """The columns over which that error is smooth, at each observable."""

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
        columns = {key: getattr(self, key) for key in ("mean", "sd", "model_mean", "model_sd", "emulator_sd")}
        return {
            name: {"role": "predicted", **{key: values[row] for key, values in columns.items()}}
            | {"beyond_data": self.beyond[row], "measured": None, "error": None}
            | measured.get(name, {})
            for row, name in enumerate(self.observables)
        }

    def verdicts(self) -> list[Check]:
        of_fitted = [check_goodness_of_fit(self.fitted), self.data_range] if self.fitted else []
        return [*filter(None, of_fitted), *([check_held_out(self.held_out)] if self.held_out else [])]


@dataclass(frozen=True, eq=False)
class AllPredictions(ByExperiment):
    @property
    def draws(self) -> dict[str, Array]:
        """Joint draws of the true value of each observable that was not fitted."""
        return {
            f"{experiment}.{name}" if experiment and len(self.parts) > 1 else name: values
            for experiment, part in self.parts.items()
            if isinstance(part, Predictions)
            for name, values in zip(
                part.observables[len(part.observables) - part.draws.shape[1] :], part.draws.T, strict=True
            )
        }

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
    with np.errstate(invalid="ignore"):
        truth, places = true_values(fit, term), unmeasured_places(term)
        draws, further = truth.draw(rng), [beyond_the_data(term, each) for each in (term.held_out, places)]
        return Predictions(
            term.observables,
            _bands(before.mean + before.sd * rng.standard_normal(before.mean.shape)),
            _bands(draws),
            _fitted_agreement(term, posterior) if len(term.data) else None,
            held_out_agreement(term, posterior, fit.conditionings.get(term)) if len(term.held_out) else None,
            check_data_range(term, prior, posterior) if len(term.data) else None,
            truth.means.mean(axis=0),
            truth.sd,
            after.mean.mean(axis=0),
            np.sqrt(after.mean.var(axis=0) + np.mean(after.sd**2, axis=0)),
            central.sd[0],
            draws[:, len(term.data) :],
            places,
            np.concatenate([np.zeros(len(term.data), dtype=bool), *further]),
            replace(truth, means=truth.means - after.mean).sd if has_model_error(term) else None,
            _inputs(term, places),
        )


def _inputs(term: Term, places: Data) -> dict[str, Array]:
    names = next((each.inputs for each in term.errors.discrepancies if each.inputs), ())
    rows = [
        {**data.kept.get(observable, {}), "x": x}
        for data in (term.data, term.held_out, places)
        for observable, x in zip(data.observables, data.x, strict=True)
    ]
    return {name: np.array([row.get(name, np.nan) for row in rows], dtype=float) for name in names}


def _bands(draws: Array) -> Array:
    finite = np.isfinite(draws)
    # NumPy's quantiles that skip NaN take one column at a time.
    return np.asarray(
        np.quantile(draws, QUANTILES, axis=0)
        if finite.all()
        else np.nanquantile(np.where(finite, draws, np.nan), QUANTILES, axis=0)
    )


def _first(points: Points, observables: int) -> Points:
    """As many of the points as leave room for one covariance matrix each."""
    count = int(np.clip(_MATRIX_ENTRIES // observables**2, 5, 400))
    return {name: np.asarray(values)[:count] for name, values in points.items()}


def _fitted_agreement(term: Term, posterior: Points) -> Agreement:
    """The posterior predictive p-value: the chance that repeated measurements would fit worse."""
    likelihood, points = term.likelihood, _first(posterior, len(term.data))
    if type(likelihood) is GaussianLikelihood and likelihood.work(points) < len(term.data) ** 3 / 3:
        # It needs no matrix for each point, so many data do not cost draws.
        points = _first(posterior, 1)
    (chi2, counts), variances = likelihood.chi_squared(points), likelihood.variances(points)
    pulls = np.mean(likelihood.pulls(points) * np.sqrt(variances), axis=0) / np.sqrt(variances.mean(axis=0))
    p_value = np.where(counts > 0, special.chdtrc(np.maximum(counts, 1), chi2), 0.5).mean()
    return Agreement(term.data, pulls, float(chi2.mean()), float(p_value), float(counts.mean()))


def held_out_agreement(term: Term, posterior: Points, conditioning: Conditioning | None = None) -> Agreement:
    """Given the fitted points that share their errors. The posterior's spread counts too, as they did not shape it."""
    data, both, sites = term.held_out, with_held_out(term), Sites()
    if term.distribution or not len(term.data):
        misfit = term.likelihood_of(both).misfit(_first(posterior, len(both)))
        [(residuals, covariances)] = misfit.given_the_rest([np.arange(len(term.data), len(both))])
        mean, covariance = residuals.mean(axis=0), covariances.mean(axis=0) + np.cov(residuals, rowvar=False)
    else:
        bare, errors = term.forward.predict(posterior).select(data.observables).mean, term.errors.on(data)
        given = (conditioning or Conditioning(TermBlock((term,)), posterior)).given(
            term, both, bare, measured=True
        )
        mean, covariance, sites = (
            data.values + errors.offsets - given.means.mean(axis=0),
            given.covariance,
            errors.sites,
        )
    pulls = mean / np.sqrt(np.diag(covariance))
    if len(sites):
        pulls[sites.rows] = sites.apply(
            "pull", mean[None, sites.rows], np.diag(covariance)[None, sites.rows]
        )[0]
    [chi2], [count] = sites.chi_squared(Misfit(mean[None], covariance[None]))
    return Agreement(
        data, pulls, float(chi2), float(special.chdtrc(count, chi2)) if count else 0.5, float(count)
    )


def check_goodness_of_fit(fit: Agreement) -> Check:
    remedy = (
        "Check the units, signs and errors of the points named. If they are right, the model cannot describe "
        "them all: add a [discrepancy] term, or hold them out."
    )
    if not (fit.chi2 <= FAIL_CHI2_PER_POINT * max(fit.points, 1) and np.abs(fit.pulls).max() <= FAIL_PULL):
        return Check("goodness_of_fit", "fail", f"The model is far from the data: {fit.statement}", remedy)
    if fit.in_tension or fit.p_value < FITTED_WARN_BELOW:
        message = (
            f"The model is in tension with the data, so the intervals may be too narrow: {fit.statement}"
        )
        return Check("goodness_of_fit", "warn", message, remedy)
    if fit.p_value > 1 - TOO_CLOSE:
        return Check(
            "goodness_of_fit",
            "warn",
            f"The points scatter far less than their errors: {fit.statement} Errors that are given as independent may be "
            "shared, and the intervals would then be too narrow.",
            'Declare what is shared under `correlations`, or fit it: strength = "share", for a parameter from 0 to 1.',
        )
    return Check("goodness_of_fit", "pass", f"The model describes the data: {fit.statement}")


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
    widest = {name: float(np.quantile(np.asarray(posterior[name]), 0.95)) for name in term.nuisance}
    errors = np.sqrt(np.diag(term.likelihood.error_covariance(widest)))
    if fitted := {each.parameter: 0.0 for each in term.errors.shaped if each.name == "model_error"}:
        # A fitted model error grows to whatever the data ask, so it excuses only a miss that is small beside the observable.
        declared = np.sqrt(np.diag(term.likelihood.error_covariance(widest | fitted)))
        errors = np.minimum(errors, np.hypot(declared, _MOST_EXCUSED * np.maximum(np.abs(low), np.abs(high))))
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
