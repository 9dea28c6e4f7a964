"""A study that calibrates parameters against data: its inputs are checked, then its stages run in order."""

import re
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from calib.checks.calls import MODEL_CALLS, model_calls
from calib.checks.findings import Findings
from calib.checks.table import CHECKS, CheckEntry, run_checks
from calib.core.arrays import Array
from calib.core.checks import Aborted
from calib.core.errors import InputError, did_you_mean, located, raise_together
from calib.core.likelihood import DataLikelihood, Likelihood, LikelihoodSum
from calib.core.priors import Fixed
from calib.core.runs import RunTable
from calib.emulation.emulator import Emulator
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit
from calib.fitting.settling.stage import Fitter
from calib.inference.likelihoods.gaussian import GaussianLikelihood
from calib.inference.likelihoods.nongaussian import NonGaussianLikelihood
from calib.inference.sampling.sample import require_sampler
from calib.inference.sampling.settings import SamplerSettings
from calib.report.settings import OwnChecks
from calib.runtime.parallel import Workers, one_thread
from calib.study.base import Context
from calib.study.binding import Binding, names_only, unused
from calib.study.declaration import Declaration
from calib.study.derived import drawn
from calib.study.emulated.confirmation import with_recorded
from calib.study.emulated.rounds import Rounds
from calib.study.experiment import Experiment
from calib.study.sources import Runs, source_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Study(Declaration):
    """A calibration. `run` samples it, checks it and writes the report.

    Args:
        parameters: A prior, `Fixed`, `DesignRange` or `FromPosterior` for each name.
        experiments: Each model with its data.
        log_likelihood: A function of the parameters, or a `Likelihood`, added to those of the experiments.
            A `DataLikelihood` counts as one more experiment.
        derived: Further quantities for the posterior.
        curves: Each `Curve` whose bands are wanted, by name.
        external: Other people's posterior samples, each an `External`, as further likelihoods.
        correlations: Between priors, as (name, name, correlation) of a normal copula.
        constraint: A function of the parameters that is true where they are allowed. It is part of the prior.
        sampler: The settings of the sampler.
        checks: Further checks by name. Each is called with a `Fit`, and returns a `Check`, a `Finding` or None.
        name, description, seed, report: As in the study file.
    """

    sampler: SamplerSettings = field(default_factory=SamplerSettings)
    checks: OwnChecks = field(default_factory=dict)
    _binding: Binding | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        experiments = list(self.experiments)
        if isinstance(self.log_likelihood, Likelihood):
            terms = self.log_likelihood.terms
            experiments += [_as_experiment(term) for term in terms if isinstance(term, DataLikelihood)]
            others = tuple(term for term in terms if not isinstance(term, DataLikelihood))
            object.__setattr__(self, "log_likelihood", LikelihoodSum(others) if others else None)
        if len(experiments) > 1:
            experiments = [
                replace(given, name=given.name or str(n)) for n, given in enumerate(experiments, 1)
            ]
            if len({experiment.name for experiment in experiments}) < len(experiments):
                raise InputError("two experiments have the same name")
        object.__setattr__(self, "experiments", experiments)
        if odd := [name for name in self.curves if not re.fullmatch(r"\w[\w.+ -]*", name)]:
            raise InputError(
                f"a curve's name is also its file's, which {odd[0]!r} cannot be",
                remedy="Use `label` for the rest.",
            )
        if taken := CHECKS.keys() & self.own_checks.keys():
            raise InputError(f"there is a check {min(taken)!r} already", remedy="Give yours another name.")

    @property
    def own_checks(self) -> OwnChecks:
        return {**self.report.checks(), **self.checks}

    @property
    def binding(self) -> Binding:
        return self._binding or Binding(self)

    def bound(self, context: Context | None = None) -> Self:
        study, binding = copy(self), self.binding
        if context and binding.context is not context:
            binding = replace(binding, context=context)
        object.__setattr__(study, "_binding", binding)
        return study

    def outline(self) -> Calibration:
        return self.binding.outline

    def rough_values(self) -> Mapping[str, Array]:
        binding = self.binding
        points, derived = binding.rough_points(self.parameters), binding.outline.derived
        return points | (drawn(derived, points, self.seed) if derived else {})

    def check(self) -> list[str]:
        with located(self.provenance.file):
            study = self.bound()
            study.check_report()
            outline = study.outline()
            require_sampler(outline.parameters, self.sampler)
            return [notice.message for notice in outline.notices]

    def emulate(self, experiment: str = "", *, jobs: int | None = None) -> tuple[Emulator, RunTable | None]:
        """The emulator of all of a run table's observables, and its test runs. No data are needed."""
        tables = {given.name: given for given in self.experiments if isinstance(given.model, Runs)}
        with located(self.provenance.file):
            if not tables:
                raise InputError("there is no run table to emulate", remedy="Name one as `runs` in [model].")
            if experiment not in tables and (experiment or len(tables) > 1):
                raise InputError("name the experiment to emulate", remedy=did_you_mean(experiment, tables))
            chosen = replace(
                tables.get(experiment) or next(iter(tables.values())), data=None, hold_out=(), transform=None
            )
            source, problems = source_of(chosen), list[InputError]()
            binding = self.binding
            probe = binding.rough_points(self.parameters) if chosen.inputs else names_only(self.parameters)
            term = source.open(chosen, binding.files, probe, problems)
            others = self.log_likelihood or self.derived or self.curves or self.external or self.constraint
            alone = len(self.experiments) == 1 and not (others or self.experiments[0].transform)
            free = [name for name, entry in self.parameters.items() if alone and not isinstance(entry, Fixed)]
            raise_together([*problems, *unused(free, [term])])
            emulator = source.build(term, Context(self.seed, Workers(jobs))).model
        assert isinstance(emulator, Emulator)
        return emulator, term.test_runs

    def calibration(self, context: Context | None = None) -> Calibration:
        """The problem, for calling a sampler or a check by hand.

        Its emulators are fitted, and its declared errors settled. Only `run` adds a model error.
        """
        context = context or Context(self.seed)
        with located(self.provenance.file), one_thread():
            return Fitter(context.seed, context.workers).declared_errors(self.problem(context))[0]

    def problem(self, context: Context) -> Calibration:
        # With its emulators fitted, and its errors as they are written.
        with located(self.provenance.file):
            problem, rounds = self._built(context)
            if rounds and context.replay:
                return rounds.replayed()
            return rounds.run(None)[0] if rounds else problem

    def _built(self, context: Context) -> tuple[Calibration, Rounds | None]:
        binding = self.bound(context).binding
        problem = replace(binding.built(context), sampler=self.sampler)
        return problem, Rounds(binding, problem, context) if binding.solvers.calls else None

    def analyse(self, context: Context) -> Findings:
        def fitted(problem: Calibration) -> Fit:
            with context.timer("sample"):
                return Fitter(context.seed, context.workers, context.cache).fit(problem, context.validate)

        with located(self.provenance.file):
            problem, rounds = self._built(context)
            fit = with_recorded(
                context.cache and context.cache.parent, rounds.run(fitted)[1] if rounds else fitted(problem)
            )
        with context.timer("check"):
            return self.examine(fit, CHECKS | {MODEL_CALLS: CheckEntry(model_calls)})

    def examine(self, fit: Fit, checks: dict[str, CheckEntry]) -> Findings:
        """Add the derived quantities to a posterior, and run `checks` and the study's own."""
        calibration, posterior, of_prior = fit.calibration, fit.posterior, {}
        if self.derived and calibration.derived:
            model = calibration.derived
            try:
                posterior = self.derived.extend(calibration, posterior, fit.seed)
                fit = replace(fit, posterior=posterior)
                of_prior = drawn(model, fit.prior_points, fit.seed)
            except Exception as error:
                fit = fit.with_findings({"derived": Aborted.of("derived", error)})
                checks = {name: entry for name, entry in checks.items() if name != "derived"}
        found = run_checks(fit, checks | {name: CheckEntry(check) for name, check in self.own_checks.items()})
        marginals = {name: posterior.marginal(name) for name in posterior.names}
        prior = fit.prior_draws | {
            name: row[np.isfinite(row)] for name, row in of_prior.items() if np.isfinite(row).any()
        }
        return Findings(self.name, self.variant, posterior, marginals, prior, found, calibration)


def _as_experiment(given: DataLikelihood) -> Experiment:
    kinds = GaussianLikelihood, NonGaussianLikelihood
    if isinstance(given, GaussianLikelihood) and type(given) in kinds and not given.error_model:
        return Experiment(
            given.model,
            given.data,
            discrepancy=given.discrepancy,
            name=given.name,
            dof=getattr(given, "dof", None),
        )
    return Experiment(
        given.model, given.data, likelihood=lambda model, data: replace(given, model=model, data=data)
    )
