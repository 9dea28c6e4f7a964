"""Drawing a stored result again with the study as it is now, without sampling."""

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from calib.checks.findings import Findings
from calib.checks.table import CHECKS
from calib.core.checks import Finding
from calib.core.data import NO_DATA
from calib.core.errors import InputError, listing, located
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit
from calib.fitting.settling.settlement import prepared
from calib.fitting.settling.stage import needs_pilot, repeated
from calib.inference.sampling.settings import SamplerSettings
from calib.inference.sampling.verdict import quantities
from calib.report.blocks import Text
from calib.report.provenance import Provenance
from calib.results.origin import MEASUREMENTS, Origin, aspects_of, in_order
from calib.results.publishing import occupying
from calib.results.result import Result, require_room_for_result
from calib.results.stored import SavedResult, StoredFinding, read_folder
from calib.runtime.dependencies import collecting
from calib.runtime.parallel import Workers, one_thread
from calib.runtime.plugins import forget_outdated_code
from calib.study.base import BaseStudy, Context
from calib.study.calibration import Study
from calib.study.entries import probe_points
from calib.study.sources import Runs, built

_REPEATED = (
    "modes",
    "combinations",
    "predictions",
    "error_budget",
    "curves",
    "emulator",
    "failed_runs",
    "extrapolation",
    "inputs",
    "bounds",
    "derived",
    "best_fit",
)
"""The checks that depend on what a study may change without changing its posterior. All others are kept."""
_AS_SAMPLED = " (as sampled)"
_KEPT = Text("Not repeated since this posterior was sampled.")

Further: TypeAlias = Callable[[Study, Fit], Mapping[str, Finding]]
"""Makes further findings from the stored fit, once that has proved to be the study's."""


def redraw(study: BaseStudy, folder: str | Path, *, jobs: int | None = None) -> Result:
    """Draw stored results again with the study's present report settings, derived quantities, curves and held-out data.

    Checks that sample keep their verdicts. Raises InputError if the posterior is not this study's.

    Args:
        study: The study as it is now.
        folder: The results of an earlier run, which are replaced.
        jobs: Local processes; by default one per core.

    Returns:
        The result as it was drawn again.
    """
    with occupying(Path(folder)):
        return redrawn(study, Path(folder), jobs)


def redrawn(study: BaseStudy, folder: Path, jobs: int | None, further: Further | None = None) -> Result:
    stored = read_folder(folder)
    context = Context.of_results(folder, stored.summary["seed"], Workers(jobs))
    if not stored.sections:
        cause = (
            "has no findings.nc of this posterior, which records the priors and the model that it came from"
        )
        raise InputError(cause, file=folder, remedy="Run the study again.")
    require_room_for_result(folder, study.provenance)
    forget_outdated_code()
    with located(study.provenance.file), one_thread(), context.timer("total"):
        with collecting() as used:
            study = study.bound(context)
            study.check_report()
            if isinstance(study, Study):
                findings, changed = _revisited(study, stored, context, further)
            else:
                findings, changed = _solved_again(study, stored, context)
        used.require_unedited()
    provenance = study.provenance.with_files(used.files)
    if changed:
        edited = [
            name for name, was in stored.summary["inputs"].items() if provenance.hashes.get(name, was) != was
        ]
        raise InputError(
            f"its posterior is no longer this study's. What has changed: {listing(changed)}"
            + f" (edited since: {listing(edited)})" * bool(edited),
            file=folder,
            remedy="Undo the change, or run the study again.",
        )
    provenance = _with_sampled_code(provenance, stored.summary["inputs"])
    seconds = {
        stage: stored.summary["cpu_seconds"].get(stage, 0)
        for stage in {*stored.summary["cpu_seconds"], "total"}
    }
    seconds["total"] += context.seconds["total"]
    result = Result(
        findings, study.description, study.report, provenance, context.seed, dict(sorted(seconds.items()))
    )
    result.save(folder, jobs=jobs)
    return result


def _with_sampled_code(provenance: Provenance, before: Mapping[str, str]) -> Provenance:
    """Keep the hashes of the code that made the posterior, since no probe proves that an edit left it as it was."""
    sampled = {}
    for name, now in provenance.hashes.items():
        was = before.get(name + _AS_SAMPLED, before.get(name, now))
        if now != was and now in provenance.read_by_code:
            sampled[name + _AS_SAMPLED] = was
            print(
                f"note: {name} has been edited since the run. The likelihood is the same wherever it was probed; "
                "if you have changed it elsewhere, run the study again",
                file=sys.stderr,
            )
    return replace(provenance, hashes={**provenance.hashes, **sampled})


def _revisited(
    study: Study, stored: SavedResult, context: Context, further: Further | None
) -> tuple[Findings, list[str]]:
    before, origin = stored.findings, stored.findings.extras.get("identity")
    if not isinstance(origin, Origin):
        return before, ["the kind of result, since this one records no priors or model"]
    # What needs no emulator is compared first, since a changed study has to fit its emulators anew.
    if changed := _changed_data(origin, study.outline()):
        return before, changed
    declared = in_order(study.problem(context), origin.names)
    if set(declared.parameters.names) != set(origin.names) - set(origin.added):
        return before, ["which parameters are free"]
    if origin.pilot is None and (origin.added or needs_pilot(prepared(declared))):
        return before, ["how its errors are treated"]
    # The report shows the settings that the posterior was sampled with.
    declared = replace(declared, sampler=SamplerSettings.model_validate_json(origin.sampler))
    calibration = repeated(declared, origin.pilot, bool(origin.added))
    earlier = _with_earlier_emulators(study, declared, origin, context)
    earlier = calibration if earlier is declared else repeated(earlier, origin.pilot, bool(origin.added))
    if not calibration.added == earlier.added == origin.added:
        return before, ["the error that the data ask of the model"]
    posterior = _free_part(before.posterior, calibration)
    fit = Fit(calibration, posterior, context.seed, context.workers)
    drawn = [(fit.prior_draws[name], before.prior_draws[name]) for name in declared.parameters.names]
    if not all(np.allclose(now[: len(then)], then, rtol=0, atol=1e-7 * np.ptp(then)) for now, then in drawn):
        return before, ["the priors"]
    if changed := origin.changed_densities(earlier, posterior):
        return before, changed
    fit = fit.with_findings(_kept(before.extras, [*_REPEATED, *study.own_checks]))
    fit = fit.with_findings(further(study, fit) if further else {})
    findings = study.examine(fit, {name: CHECKS[name] for name in _REPEATED})
    findings.raise_if_aborted()
    order = [name for name in (*before.extras, *findings.extras) if name in findings.extras]
    return replace(findings, extras={name: findings.extras[name] for name in order}), []


def _solved_again(study: BaseStudy, stored: SavedResult, context: Context) -> tuple[Findings, list[str]]:
    """A study without a sampler is quick to solve, and with the same seed it gives the same draws."""
    findings, before = study.analyse(context), stored.findings.posterior
    now, first = findings.posterior, before.names[0]
    same = first in now.names and all(
        np.shape(now[name]) == np.shape(before[name])
        and np.allclose(now[name], before[name], rtol=1e-7, atol=0)
        for name in before.names
        if name in now.names and name in findings.prior_draws
    )
    extras = {**findings.extras, **_kept(stored.findings.extras, findings.extras)}
    return replace(findings, extras=extras), [] if same else [
        "the constraints, the prior or the number of draws"
    ]


def _kept(extras: Mapping[str, Finding], repeated: Collection[str]) -> dict[str, Finding]:
    kept = {name: finding for name, finding in extras.items() if name not in repeated}
    for name, finding in kept.items():
        if isinstance(finding, StoredFinding):
            shown = [
                replace(part, blocks=[_KEPT, *(block for block in part.blocks if block != _KEPT)])
                for part in finding.shown
            ]
            kept[name] = replace(finding, shown=shown)
    return kept


def _changed_data(origin: Origin, calibration: Calibration) -> list[str]:
    changed = origin.identity.changed_aspects(aspects_of(calibration))
    return [aspect for aspect in changed if aspect != MEASUREMENTS]


def _free_part(posterior: Posterior, calibration: Calibration) -> Posterior:
    """Without the derived quantities, and with the study's present labels."""
    names, known = calibration.parameters.names, posterior.diagnostics
    ess, r_hat = ({name: part[name] for name in names if name in part} for part in (known.ess, known.r_hat))
    draws, shape = calibration.free_draws(posterior), posterior.chains.shape[:2]
    return replace(
        posterior,
        names=names,
        sampled=names,
        # Earlier releases did not store it.
        log_prior=calibration.parameters.log_density(draws).reshape(shape)
        if posterior.log_prior is None
        else posterior.log_prior,
        chains=draws.reshape(*shape, -1),
        diagnostics=replace(known, ess=ess, r_hat=r_hat),
        quantities=quantities(calibration.parameters),
    )


def _with_earlier_emulators(
    study: Study, calibration: Calibration, origin: Origin, context: Context
) -> Calibration:
    """Observables are emulated together, so other held-out ones change the fitted ones a little.

    The posterior is therefore compared with what the present runs and settings give for the earlier observables.
    """
    earlier = {term: origin.emulated.get(term.name, term.model.observables) for term in calibration.terms}
    if all(names == term.model.observables for term, names in earlier.items()):
        return calibration
    # A table that has lost a column is compared as it is.
    with suppress(InputError):
        opened = []
        for experiment, (term, names) in zip(study.experiments, earlier.items(), strict=True):
            if isinstance(experiment.model, Runs):
                bare = replace(experiment, data=None, hold_out=(), predict=None, transform=None)
                source = replace(experiment.model, observables=names)
                unfitted = source.open(
                    bare, study.binding.files, probe_points(calibration.parameters), []
                ).surrogate
                assert unfitted
                term = replace(
                    term, model=unfitted.refit(unfitted.runs.select(names)), held_out=NO_DATA, predicted=()
                )
            opened.append(term)
        return replace(calibration, terms=built(study.experiments, opened, context))
    return calibration
