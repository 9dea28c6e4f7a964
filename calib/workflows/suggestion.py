"""From a study to the points that its simulator should run next."""

from dataclasses import replace
from pathlib import Path

from calib.core.arrays import as_points
from calib.core.errors import InputError, did_you_mean, located, raise_together
from calib.emulation.surrogate import Surrogate
from calib.fitting.settling.stage import Fitter
from calib.formats.tables.reader import TableSource, read_table
from calib.planning.next_runs import Allowed, Suggestion, choose_experiment, next_runs, require_count
from calib.runtime.parallel import Workers, one_thread
from calib.simulation.spec import Campaign, load_campaign
from calib.study.base import BaseStudy, Context
from calib.study.calibration import Study
from calib.study.experiment import Experiment
from calib.study.file.loading import load_study
from calib.study.sources import source_of

_ENOUGH_ESS = 500


def suggest(
    study: BaseStudy | str | Path,
    count: int = 10,
    *,
    experiment: str = "",
    campaign: Campaign | str | Path | None = None,
    failed: "TableSource | None" = None,
    seed: int | None = None,
    jobs: int | None = None,
) -> Suggestion:
    """Fit the study, and choose the `count` runs that most reduce the emulator's error where the posterior lives.

    `campaign` gives the ranges that its simulator takes, and `failed` is a table of points to keep away from.
    """
    require_count(count)
    study = study if isinstance(study, BaseStudy) else load_study(study)
    name, seed = emulated_experiment(study, experiment).name, study.chosen_seed(seed)
    assert isinstance(study, Study)
    campaign = load_campaign(campaign) if isinstance(campaign, str | Path) else campaign
    failures, workers = None if failed is None else read_table(failed), Workers(jobs)
    with located(study.provenance.file), one_thread():
        calibration = study.problem(Context(seed, workers))
        emulator = next(surrogate for term, surrogate in calibration.surrogates.items() if term.name == name)
        allowed, inputs = (
            Allowed() if campaign is None else allowed_by(campaign, emulator),
            emulator.cube.names,
        )
        if failures is not None:
            allowed = replace(allowed, failed=as_points(failures.finite(inputs), inputs))
        quick = study.sampler.model_copy(
            update={"ess": min(study.sampler.ess, _ENOUGH_ESS), "evidence": False}
        )
        fit = Fitter(seed, workers).fit(replace(calibration, sampler=quick))
        calibration, posterior = fit.calibration, fit.posterior
        found = next_runs(calibration, posterior, count, seed=seed, experiment=name, allowed=allowed)
    if posterior.diagnostics.converged:
        return found
    doubt = "The sampler did not converge, so the points may miss a part of the posterior."
    return replace(found, warnings=(*found.warnings, doubt))


def emulated_experiment(study: BaseStudy, name: str) -> Experiment:
    experiments = study.experiments if isinstance(study, Study) else ()
    emulated = {
        experiment.name: experiment
        for experiment in experiments
        if source_of(experiment).has_runs and experiment.data is not None
    }
    with located(study.provenance.file):
        return emulated[choose_experiment(name, list(emulated))]


def require_varied(campaign: Campaign, known: list[str]) -> None:
    """`known` are the study's parameters, under the model's names."""
    raise_together(
        [
            InputError(
                "the campaign varies it, but the study has no such parameter",
                file=campaign.file,
                place=f"parameters.{name}",
                remedy=f"Give it a prior or a value in the study. {did_you_mean(name, known)}",
            )
            for name in campaign.varied
            if name not in known
        ]
    )


def allowed_by(campaign: Campaign, emulator: Surrogate) -> Allowed:
    require_varied(campaign, list(emulator.parameters))
    for name in emulator.cube.names:
        if name not in campaign.varied:
            raise InputError(
                f"the study's runs vary {name!r}, but this campaign does not",
                file=campaign.file,
                remedy="Name the campaign that made those runs.",
            )
    # A grid's values are only where it happened to sample, as its test points fall between them.
    listed = campaign.design.kind != "grid"
    return Allowed(
        {name: axis.bounds for name, axis in campaign.varied.items() if axis.bounds},
        {name: axis.values for name, axis in campaign.varied.items() if axis.values and listed},
    )
