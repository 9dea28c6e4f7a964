"""Do the data ask for an error of the model? If so, and it changes the result, the result is the fit with it.

The term has a fitted size, in units of each measurement's error, and one of a few shapes. A short fit with it tells
how the data weigh each shape against none. Where the declared fit can already tell that they ask for none, it is spared.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist, squareform

from calib.core.arrays import Array, Points, point_count, positions
from calib.core.checks import ByExperiment, Check, Finding
from calib.core.errors import listing
from calib.core.files import content_hash
from calib.core.posterior import Posterior
from calib.core.prediction import Prediction
from calib.core.priors import LogUniform
from calib.fitting.calibration import Calibration
from calib.fitting.changes import Change, largest_change
from calib.fitting.fit import Fit
from calib.fitting.mistakes import likely_mistakes
from calib.fitting.refits import fit_workers
from calib.fitting.term import Term
from calib.formats.numbers import quoted
from calib.inference.likelihoods.discrepancy import FittedModelError
from calib.inference.likelihoods.nongaussian import Errors
from calib.inference.sampling.sample import Earlier, sample

SIZE = LogUniform(0.3, 30, label="model error")
"""From too small to matter, to where the data say nothing any more."""
ASKED = float(np.log(2))
"""The log Bayes factor above which the data ask for the term. Data that cannot tell, as when there are no more points
than parameters, give zero with some scatter, and must not count as asking."""
SHIFT, WIDENING = 0.25, 0.15
"""The term changes a result if it moves any sum of parameters by so many standard deviations, or widens one by this share.
Below both, a declared 95% interval still holds 90% of the posterior with the term."""
_SPARED = -1.0
"""Reweighting the declared fit underestimates the log Bayes factor, but not from `ASKED` to below this."""
_EXCUSING = 0.25
"""Of a point's variance. If the model's own is more, it may be what hides a misfit from the declared fit."""
_LENGTH = 0.3
SHAPES: dict[str, Callable[[Array], Array]] = {
    "independent": lambda distances: np.eye(len(distances)),
    "rough": lambda distances: np.exp(-distances / _LENGTH),
    "smooth": lambda distances: (1 + 3**0.5 * distances / _LENGTH) * np.exp(-(3**0.5) * distances / _LENGTH),
}
"""The correlation between points that lie these shares of the data's span apart."""
_PILOT = "rough"
_SIZES = SIZE.from_unit((np.arange(16) + 0.5) / 16)
_FAR_APART = 100.0
_MOST_WORK = 1e8
_MOST_SHOWN = 4


@dataclass(frozen=True, eq=False)
class TermTest(Finding):
    """The test on one experiment."""

    log_bayes_factor: float
    shape: str
    check: Check
    size: tuple[float, float, float] | None = None
    """The 16%, 50% and 84% quantiles, in measurement errors, if the term was fitted."""

    def summary(self) -> dict[str, Any]:
        return {"log_bayes_factor": self.log_bayes_factor, "shape": self.shape, "size": self.size}


@dataclass(frozen=True, eq=False)
class ModelError(ByExperiment):
    declared: Posterior
    widened: Posterior | None = None
    """The fit with the term, if the data ask for it and it changes the result."""
    changed: tuple[str, ...] = ()
    """The parameters that the term changes most."""
    adopted: bool = False
    statement: str = ""

    def headline(self) -> str:
        return self.statement

    def summary(self) -> dict[str, Any]:
        fits = {"declared": self.declared, "with_model_error": self.widened} if self.widened else {}
        return {"adopted": self.adopted, "experiments": super().summary()} | {
            label: {name: fit.marginal(name).summary() for name in fit.names}
            for label, fit in fits.items()
            if fit
        }


def allow_for_model_error(fit: Fit, cache: Path | None = None) -> Fit:
    """The fit to report, with the finding `model_error`. `cache` is a folder for checkpoints, which the caller removes."""
    calibration, declared = fit.calibration, fit.posterior
    # A term with a size of its own to fit already allows for whatever the data ask.
    terms = [
        term
        for term in calibration.fitted_terms
        if isinstance(term.distribution, Errors) and not {*term.nuisance} & {*calibration.parameters.names}
    ]
    if not terms:
        return fit
    distances = {term: _distances(term, fit.prior_points) for term in terms}
    weighed = {term: _weigh(calibration, declared, term, distances[term], None) for term in terms}
    mistakes: dict[Term, str] = {}
    if any(_factor(weighed[term]) > _SPARED or _may_excuse(term, fit.posterior_points) for term in terms):
        trial = _with_terms(calibration, {term: SHAPES[_PILOT](distances[term]) for term in terms})
        pilot = fit.refit(trial, "model error").posterior
        if not (pilot.diagnostics.converged or declared.diagnostics.converged):
            return fit
        weighed = {term: _weigh(trial, pilot, term, distances[term], _PILOT) for term in terms}
        points = trial.parameters.points(trial.free_draws(pilot, 200))
        mistakes = {
            term: text
            for term in terms
            if _factor(weighed[term]) > ASKED and (text := likely_mistakes(term, points))
        }
    shapes = {term: max(weighed[term], key=weighed[term].__getitem__) for term in terms}
    asking = [term for term in terms if _factor(weighed[term]) > ASKED and not mistakes]

    def fit_with(chosen: list[Term]) -> tuple[Calibration, Posterior]:
        widened = _with_terms(calibration, {term: SHAPES[shapes[term]](distances[term]) for term in chosen})
        checkpoint = cache and cache / f"checkpoint-{content_hash(declared.chains, widened.added)[:16]}.nc"
        posterior = sample(
            widened.parameters,
            widened.likelihood,
            widened.sampler,
            seed=fit.seed,
            workers=fit_workers(widened, fit.workers),
            checkpoint=checkpoint,
            earlier=Earlier(fit.seed, declared.points),
        )
        return widened, posterior

    widened, posterior = fit_with(asking) if asking else (calibration, declared)
    draws = calibration.free_draws(posterior)
    change = Change.between("", declared.draws, draws)
    shift, widening = largest_change(declared.draws, draws)
    matters = bool(asking) and (shift > SHIFT or widening > WIDENING or not declared.diagnostics.converged)
    free = [term for term in asking if not term.pinned]
    tests = {}
    for term in terms:
        size = None
        if term in asking:
            low, median, high = np.quantile(posterior[_name(calibration, term)], [0.16, 0.5, 0.84]).tolist()
            size = low, median, high
        check = _verdict(term, _factor(weighed[term]), size, matters, mistakes)
        tests[term.name] = TermTest(_factor(weighed[term]), shapes[term], check, size)
    most = np.argsort(-np.abs(change.shift) - np.log1p(change.widening))[:_MOST_SHOWN]
    changed = tuple(declared.names[column] for column in sorted(most))
    statement = _statement(asking, tests, declared, changed) if matters else ""
    finding = ModelError(
        tests, declared, posterior if matters else None, changed, matters and bool(free), statement
    )
    if free:
        widened, posterior = (widened, posterior) if free == asking else fit_with(free)
        fit = (
            replace(fit, calibration=widened, posterior=posterior)
            if matters
            # Without the term, the evidence would rank this model below one that misses more and has it.
            else replace(fit, posterior=replace(declared, evidence=posterior.evidence))
        )
    return fit.with_findings({"model_error": finding})


def with_adopted_errors(fit: Fit, adopted: Mapping[str, tuple[str, tuple[str, ...], Array]]) -> Calibration:
    """The problem with an earlier run's terms: by experiment, the shape, the observables and their correlation.

    A new held-out observable follows the earlier ones as the shape says, which leaves the fitted block as it was.
    """
    correlations = {}
    for term in fit.calibration.fitted_terms:
        if term.name in adopted:
            shape, earlier, correlation = adopted[term.name]
            old = np.isin(term.observables, earlier)
            rows = positions([name for name in term.observables if name in earlier], earlier)
            fresh = SHAPES[shape](_distances(term, fit.prior_points))
            gain = np.eye(len(old))[:, old]
            gain[~old] = fresh[np.ix_(~old, old)] @ np.linalg.pinv(
                fresh[np.ix_(old, old)], 1e-6, hermitian=True
            )
            joint = fresh + gain @ (correlation[np.ix_(rows, rows)] - fresh[np.ix_(old, old)]) @ gain.T
            correlations[term] = joint / np.sqrt(np.outer(np.diag(joint), np.diag(joint)))
    return _with_terms(fit.calibration, correlations)


def _name(calibration: Calibration, term: Term) -> str:
    name = f"model_error_{term.name}" if term.name else "model_error"
    while name in calibration.parameters.entries and name not in calibration.added:
        name += "_"
    return name


def _with_term(term: Term, name: str, correlation: Array) -> Errors:
    assert isinstance(term.distribution, Errors)
    return term.distribution.with_term(FittedModelError(name, term.observables, correlation))


def _with_terms(calibration: Calibration, correlations: Mapping[Term, Array]) -> Calibration:
    names = {term: _name(calibration, term) for term in correlations}
    sizes = {name: replace(SIZE, label=f"{SIZE.label} {term.name}".strip()) for term, name in names.items()}
    parameters = replace(calibration.parameters, entries={**calibration.parameters.entries, **sizes})
    widened = replace(calibration, parameters=parameters, added=tuple(sizes))
    for term, name in names.items():
        widened = widened.with_term(replace(term, distribution=_with_term(term, name, correlations[term])))
    return widened


def _distances(term: Term, prior: Points) -> Array:
    """How unlike each two observables are, as a share of their span. Different groups have nothing in common.

    Without an `x`, neighbours are those whose predictions rank alike across the prior, so no order of rows matters.
    """
    measured, unmeasured = (term.data, term.held_out), len(term.predicted)
    groups = np.array([*(f"in {group}" for data in measured for group in data.groups), *term.predicted])
    x = np.concatenate([*(data.x for data in measured), np.zeros(unmeasured)])
    few = {name: np.asarray(values)[:32] for name, values in prior.items()}
    predicted = term.forward.predict(few).select(term.observables).mean
    distances = np.full((len(groups), len(groups)), _FAR_APART)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        places = x[None, rows] if np.isfinite(x[rows]).all() else np.nan_to_num(predicted[:, rows])
        ranks = np.array([np.searchsorted(np.sort(row), row) for row in places]) / max(len(rows) - 1, 1)
        distances[np.ix_(rows, rows)] = squareform(pdist(ranks.T)) / np.sqrt(len(ranks))
    return distances


@dataclass(frozen=True, eq=False)
class _Predicted:
    """A prediction that is made once, and then serves every size and shape."""

    prediction: Prediction
    parameters = ()

    @property
    def observables(self) -> tuple[str, ...]:
        return self.prediction.observables

    def predict(self, points: Points) -> Prediction:
        return self.prediction


def _weigh(
    calibration: Calibration, posterior: Posterior, term: Term, distances: Array, fitted: str | None
) -> dict[str, float]:
    """Each shape's log Bayes factor over no term, from a posterior that was sampled with the shape `fitted`."""
    count = int(
        np.clip(_MOST_WORK / len(term.data) ** (3 if term.surrogate else 2), 4, 400 if fitted else 100)
    )
    points = calibration.parameters.points(calibration.free_draws(posterior, count))
    model = _Predicted(term.likelihood.predict(points))
    logs: dict[str | None, Array] = {None: term.distribution(model, term.data).log_likelihood(points)}
    name = _name(calibration, term)
    for shape, correlation in SHAPES.items():
        likelihood = _with_term(term, name, correlation(distances))(model, term.data)
        at_sizes = [
            likelihood.log_likelihood(points | {name: np.full(point_count(points), size)}) for size in _SIZES
        ]
        logs[shape] = special.logsumexp(at_sizes, axis=0) - np.log(len(_SIZES))
    evidences = {shape: special.logsumexp(values - logs[fitted]) for shape, values in logs.items()}
    return {shape: float(evidences[shape] - evidences[None]) for shape in SHAPES}


def _factor(by_shape: Mapping[str, float]) -> float:
    return float(special.logsumexp(list(by_shape.values())) - np.log(len(by_shape)))


def _may_excuse(term: Term, posterior: Points) -> bool:
    few = {name: np.asarray(values)[:100] for name, values in posterior.items()}
    own = np.mean(term.likelihood.predict(few).sd ** 2, axis=0)
    return bool(np.mean(own / (own + term.data.errors**2)) > _EXCUSING)


def _verdict(
    term: Term,
    factor: float,
    size: tuple[float, float, float] | None,
    matters: bool,
    mistakes: Mapping[Term, str],
) -> Check:
    odds = f"ln B = {factor:.1f}" if factor < 20 else "ln B > 20"
    if term in mistakes:
        remedy = (
            "Check those signs and units. If they are right, hold the points out, or declare a [discrepancy]."
        )
        return Check(
            "model_error", "fail", f"The misfit is no ordinary model error: {mistakes[term]}", remedy
        )
    if mistakes and factor > ASKED:
        message = f"The data ask for a model error ({odds}), which is not fitted while another experiment is at fault."
        return Check("model_error", "warn", message, "Mend that experiment first.")
    if size is None:
        return Check("model_error", "pass", f"The data ask for no model error ({odds}).")
    interval = f"{size[1]:.2g} ({size[0]:.2g} to {size[2]:.2g})"
    asked = f"The data ask for a model error of {interval} times their own errors ({odds})"
    if not matters:
        evidence = "" if term.pinned else " The evidence allows for it."
        return Check("model_error", "pass", f"{asked}, but it would not change the result.{evidence}")
    if term.pinned:
        remedy = (
            "Remove the fixed [discrepancy] to allow for it, or say with the result that it assumes none."
        )
        return Check(
            "model_error", "warn", f"{asked}. The study rules it out, and the result depends on that.", remedy
        )
    remedy = "Quote the size with the result. `size = 0` under [discrepancy] gives the fit with the declared errors alone."
    return Check("model_error", "warn", f"{asked}, and the result allows for it.", remedy)


def _statement(
    asking: list[Term], tests: Mapping[str, TermTest], declared: Posterior, changed: tuple[str, ...]
) -> str:
    def sizes(terms: list[Term]) -> str:
        found = [(term.name, size[1]) for term in terms if (size := tests[term.name].size)]
        return " and ".join(
            f"{size:.2g} times their errors" + f" in experiment {name}" * bool(name) for name, size in found
        )

    sentences = []
    if free := [term for term in asking if not term.pinned]:
        fit = listing(f"{name} = {quoted(declared.marginal(name))}" for name in changed)
        sentences.append(
            f"The model misses the data by about {sizes(free)}, so this result allows for a model error of fitted size. "
            f"The declared errors alone give {fit}."
        )
    if pinned := [term for term in asking if term.pinned]:
        sentences.append(
            f"These numbers assume that the model has no further error, but it misses the data by about {sizes(pinned)}. "
            "Allowing for that would change them."
        )
    return " ".join(sentences)
