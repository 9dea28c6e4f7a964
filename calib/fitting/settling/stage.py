"""Fitting a study: a first fit settles its errors, and the problem with those errors is then sampled."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from calib.core.arrays import Array
from calib.core.files import content_hash
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit
from calib.fitting.refits import fit_workers, is_fit_of, reweighted, seed_for
from calib.fitting.settling.links import links_at, overlaps
from calib.fitting.settling.mistakes import likely_mistake
from calib.fitting.settling.settlement import (
    Settlement,
    Settler,
    prepared,
    size_name,
    tested_terms,
    with_sizes,
)
from calib.fitting.settling.verdicts import model_error_finding, scale_finding
from calib.inference.sampling.sample import sample, search
from calib.inference.sampling.search.peaks import Earlier, Peaks
from calib.inference.sampling.settings import SamplerSettings
from calib.inference.sampling.target import Target
from calib.inference.sampling.verdict import quantities
from calib.runtime.parallel import Workers
from calib.runtime.reuse import reused

_PILOT_ESS, _COMPARED_ESS = 200, 490
"""Effective draws for a first fit, and for a fit that the report sets beside the result. Both count as rough."""
_PILOT_DRAWS = 400
_PILOT_SIZES = (0.1, 1e5)
"""The ends of the prior on the first fit's own model error, in the data's errors."""
_PILOT_CLIMBERS = 4
"""Under so wide a prior the posterior is a funnel, down which a stand-in alone would creep, one fit at a time."""
_ELSEWHERE = 3.0
"""A posterior that lies this many standard deviations from the first fit has found what that one missed."""


def needs_pilot(calibration: Calibration) -> bool:
    """Whether a `prepared` problem's declared errors depend on where its posterior lies."""
    terms = [term for term in calibration.fitted_terms if not term.distribution]
    return (
        any(
            term.errors.follows(term.data) or any(each.inputs for each in term.errors.sized) for term in terms
        )
        or any(len(block.terms) > 1 for block in calibration.blocks)
        or bool(overlaps(calibration))
    )


@dataclass(frozen=True, eq=False)
class Fitter:
    """Samples the problems that lead to one study's result."""

    seed: int
    workers: Workers
    cache: Path | None = None
    """A folder for checkpoints, which the caller removes."""
    peaks: Peaks | None = None
    """What the search of the study's functions has found. Each fit starts from it, and does not repeat it."""
    purpose: str = ""
    """Gives the brief fits random numbers of their own, though the survey stays that of the `seed`."""
    guess: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By experiment, the values that relative errors are shares of in the first fit. By default, the measured ones."""

    def _checkpoint(self, problem: Calibration, task: str) -> Path | None:
        key = content_hash(task, problem.pilot, problem.added)[:16]
        return self.cache and self.cache / ("checkpoint.nc" if not task else f"checkpoint-{key}.nc")

    def searched(self, declared: Calibration, wide: bool = False) -> "Fitter":
        """The fitter after one search with no model error, which would hide a narrow mode. An emulator has none."""
        problem = self._provisional(declared, ())
        if declared.sampler.rough or all(term.differentiable for term in problem.likelihood.terms):
            return self
        peaks = search(
            problem.parameters,
            problem.likelihood,
            problem.sampler,
            seed=self.seed,
            workers=fit_workers(problem, self.workers),
            checkpoint=self._checkpoint(problem, f"search {wide}"),
            wide=wide,
        )
        return replace(self, peaks=peaks)

    def briefly(
        self,
        problem: Calibration,
        task: str,
        ess: int = _PILOT_ESS,
        earlier: Posterior | None = None,
        climbers: int = 0,
    ) -> Posterior:
        own = problem.sampler
        changes = {
            "ess": min(ess, own.ess),
            "r_hat": 1.05,
            "evidence": False,
            "max_evaluations": min(own.max_evaluations, 10**6),
        }
        settings = SamplerSettings(frugal=own.frugal).model_copy(update=changes)
        return self._sample(
            problem,
            settings,
            task,
            seed_for(self.seed, self.purpose + task),
            Earlier(self.seed, earlier.points if earlier else {}, self.peaks, climbers),
        )

    def fully(self, problem: Calibration, earlier: Posterior | None = None, task: str = "") -> Posterior:
        return self._sample(
            problem,
            problem.sampler,
            task,
            self.seed,
            Earlier(self.seed, earlier.points, self.peaks) if earlier else None,
        )

    def _sample(
        self, problem: Calibration, settings: SamplerSettings, task: str, seed: int, earlier: Earlier | None
    ) -> Posterior:
        """Sample, unless another variant has made the very same fit."""
        parameters, likelihood = problem.parameters, problem.likelihood
        checkpoint = None if task and settings.rough else self._checkpoint(problem, task)

        def key() -> str:
            probes = Target(parameters, likelihood).evaluate(_some(problem, None)[:32]).table
            described = {name: asdict(each) for name, each in quantities(parameters).items()}
            return content_hash(
                likelihood.fingerprint,
                described,
                probes,
                settings.model_dump_json(),
                seed,
                *(earlier.draws.values() if earlier else ()),
            )

        workers = fit_workers(problem, self.workers)

        def sampled() -> Posterior:
            return sample(
                parameters,
                likelihood,
                settings,
                seed=seed,
                workers=workers,
                checkpoint=checkpoint,
                earlier=earlier,
            )

        return reused(key, sampled, lambda posterior: is_fit_of(problem, posterior))

    def _provisional(self, declared: Calibration, tested: Collection[str]) -> Calibration:
        """The problem that no error can mislead: all that follows the values is independent, and may be far too small."""
        if not (tested or needs_pilot(declared)):
            return declared
        terms = [
            replace(
                term,
                errors=replace(
                    term.errors,
                    provisional=size_name(declared, term) * (term.name in tested),
                    expected=self.guess.get(term.name, {}),
                ),
            )
            for term in declared.terms
        ]
        first = with_sizes(replace(declared, terms=tuple(terms)), dict.fromkeys(tested, _PILOT_SIZES))
        if any(len(block.terms) > 1 for block in first.blocks):
            first = replace(
                first, links=links_at(declared, declared.parameters.points(_some(declared, None)))
            )
        return first

    def pilot(self, declared: Calibration, tested: Collection[str]) -> Posterior:
        """A first fit, with an independent model error of any size in the `tested` experiments."""
        climbers = _PILOT_CLIMBERS if tested and not self.peaks else 0
        return self.briefly(self._provisional(declared, tested), "first fit", climbers=climbers)

    def settled(
        self, declared: Calibration, first: Posterior, tested: Collection[str]
    ) -> tuple[Settler, Settlement, Posterior]:
        """The errors by the `first` fit; or by a second, if the models bend too much for the first to be a guide."""
        found = (settler := Settler(declared, _some(declared, first))).settle(tested)
        changed = found.calibration.added or needs_pilot(declared)
        if changed and not settler.linear.holds_for(found.regressions):
            # Weights that hold show that the first fit spans the posterior, so a second would bend no less.
            if second := reweighted(first, found.calibration, self.seed):
                return settler, found, second
            first = self.briefly(found.calibration, "second fit", earlier=first)
            found = (settler := Settler(declared, _some(declared, first))).settle(tested)
        return settler, found, first

    def declared_errors(self, calibration: Calibration) -> tuple[Calibration, Posterior | None]:
        """The problem with its declared errors settled and no model error added, and any fit that settled them."""
        declared = prepared(calibration)
        if not needs_pilot(declared):
            return declared, None
        _, found, first = self.settled(declared, self.pilot(declared, ()), ())
        return found.calibration, first

    def fit(self, calibration: Calibration, thorough: bool = False) -> Fit:
        """The fit to report, with the findings `model_error` and `error_scale`."""
        declared = prepared(calibration)
        terms, unsettled = tested_terms(declared), needs_pilot(declared)
        if not (terms or unsettled):
            return Fit(declared, self.fully(declared), self.seed, self.workers, thorough)
        tested, free = [term.name for term in terms], [term.name for term in terms if not term.pinned]
        # With a misfit, a fit runs to where an emulator knows least, or takes most points for outliers.
        probe = declared.parameters.points(_some(declared, None)[:1])
        misled = unsettled or any(term.forward.predict(probe).covariance or term.errors.dof for term in terms)
        fitter = self.searched(declared)
        first = fitter.pilot(declared, tested if misled else ())
        settler, found, first = fitter.settled(declared, first, tested)
        if found.calibration.added and declared.sampler.frugal:
            # A missed mode looks like a misfit, so the model is blamed only after a wide search.
            fitter = self.searched(declared, wide=True)
            settler, found, first = fitter.settled(
                declared, fitter.pilot(declared, tested if misled else ()), tested
            )
        for task in ("", "elsewhere"):
            mistakes = {
                term.name: likely_mistake(
                    settler, found, term, lambda other: _some(other, self.pilot(other, tested))
                )
                for term in terms
            }
            problem = adopted(settler, found, [] if any(mistakes.values()) else free)
            problem = problem if problem.added or unsettled else declared
            posterior = fitter.fully(problem, first, task)
            if task or settler.linear.distance_to(declared.free_draws(posterior)) < _ELSEWHERE:
                break
            settler, found, first = fitter.settled(declared, posterior, tested)
            if not (problem.added or found.calibration.added or unsettled):
                break
        without = with_term = posterior
        if problem.added:
            without = fitter.briefly(settler.settle().calibration, "declared", _COMPARED_ESS, posterior)
        if len(found.calibration.added) > len(problem.added) and not any(mistakes.values()):
            with_term = fitter.briefly(found.calibration, "model error", _COMPARED_ESS, posterior)
        findings = {
            "model_error": model_error_finding(declared, found, without, with_term, mistakes)
            if terms
            else None,
            "error_scale": scale_finding(settler, found),
        }
        fit = Fit(problem, posterior, self.seed, self.workers, thorough)
        return fit.with_findings({name: finding for name, finding in findings.items() if finding})


def adopted(settler: Settler, found: Settlement, allowed: Collection[str]) -> Calibration:
    """The problem with those of the model errors in `found` that are `allowed`."""
    asking = {name for name, weighing in found.weighings.items() if weighing.weight}
    return found.calibration if asking <= set(allowed) else settler.settle(allowed).calibration


def repeated(calibration: Calibration, pilot: Array | None, widened: bool) -> Calibration:
    """The problem that `Fitter.fit` sampled, from its `pilot` draws and whether a model error `widened` it."""
    declared = prepared(calibration)
    if pilot is None:
        return declared
    settler, terms = Settler(declared, pilot), tested_terms(declared)
    free = [term.name for term in terms if not term.pinned] if widened else []
    return adopted(settler, settler.settle([term.name for term in terms]), free)


def _some(declared: Calibration, posterior: Posterior | None) -> Array:
    """Draws of the declared parameters; without a posterior, from the prior."""
    if posterior is None:
        return declared.parameters.draw(_PILOT_DRAWS, np.random.default_rng(0))
    return declared.free_draws(posterior, max(_PILOT_DRAWS, 20 * len(declared.parameters.names)))
