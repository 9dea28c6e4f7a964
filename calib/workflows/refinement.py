"""The loop of simulate, fit and suggest.

It keeps no state of its own. A batch joins the campaign before it runs, and the next batch follows from
the finished table and the seed, so a loop that is stopped and started again gives the same runs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from calib.core.errors import InputError
from calib.core.priors import Uniform
from calib.planning.next_runs import Suggestion, require_count
from calib.results.result import Result, require_room_for_result
from calib.runtime.parallel import Workers
from calib.simulation.campaign import CampaignResult, simulate
from calib.simulation.folder import Folder
from calib.simulation.points import read_points
from calib.simulation.spec import Campaign, load_campaign
from calib.study.base import BaseStudy
from calib.study.calibration import Study
from calib.study.entries import DesignRange
from calib.study.experiment import Experiment
from calib.study.file.loading import load_study
from calib.study.sources import Runs
from calib.workflows.suggestion import emulated_experiment, require_varied, suggest


@dataclass(frozen=True, eq=False)
class Refinement:
    result: Result
    """The result of the study with all of the runs."""
    campaign: CampaignResult
    batches: tuple[Suggestion, ...]
    """The suggestions that this call added."""


def refine(
    study: str | Path,
    campaign: Campaign | str | Path,
    out: str | Path,
    *,
    budget: int,
    batch: int = 10,
    tolerance: float = 0.0,
    variant: str = "",
    experiment: str = "",
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> Refinement:
    """Grow a campaign in rounds of suggested points, then run the study.

    Args:
        study: The study file. The folder that holds its run table is the campaign's.
        campaign: The campaign, or its file.
        out: Where to write the result.
        budget: The most points, those of the first design included.
        batch: The points in a round.
        tolerance: The loop ends sooner once the emulator's error is below this many times the data's.
        variant: Which variant of the study.
        experiment: Whose runs, if there are several tables.
        seed: Replaces the study's own.
        jobs, scheduler: Where the work runs, as for `Workers`.
        say: Is given each message on the progress.

    Returns:
        The result with all of the runs, the campaign's outcome, and the suggestions that were added.
    """
    require_count(batch)
    if not tolerance >= 0:
        raise InputError(f"the tolerance cannot be negative, as {tolerance:g} is")
    campaign = campaign if isinstance(campaign, Campaign) else load_campaign(campaign)
    loaded = load_study(study, variant)
    require_room_for_result(Path(out), loaded.provenance)
    chosen, seed = emulated_experiment(loaded, experiment), loaded.chosen_seed(seed)
    folder = _campaign_folder(loaded, chosen, campaign)
    if budget < (first := _design_size(campaign)):
        raise InputError(
            f"the design has {first} points, which is more than the budget of {budget}",
            file=campaign.file,
            remedy="The budget counts the design too. Raise it, or start from a smaller design.",
        )

    workers, batches = Workers(jobs, scheduler), []
    outcome = simulate(campaign, folder, workers=workers, say=say)
    while (spent := _points_in(folder)) < budget:
        failed = folder / "failures.csv" if outcome.failures else None
        suggestion = suggest(
            loaded,
            min(batch, budget - spent),
            experiment=chosen.name,
            campaign=campaign,
            failed=failed,
            seed=seed,
            jobs=jobs,
        )
        if suggestion.now.error_ratio < tolerance:
            say(
                f"With {spent} points, the emulator's error is {suggestion.now.error_ratio:.2g} times the data's: enough."
            )
            break
        say(f"{spent} of {budget} points are spent. {suggestion.sentence}")
        for warning in suggestion.warnings:
            say(f"warning: {warning}")
        outcome = simulate(campaign, folder, workers=workers, add=suggestion.points, say=say)
        batches.append(suggestion)
    # Read again, so that the result records the hash of the final table.
    result = load_study(study, variant).run(out, seed=seed, jobs=jobs, restart=bool(batches))
    return Refinement(result, outcome, tuple(batches))


def _campaign_folder(study: BaseStudy, experiment: Experiment, campaign: Campaign) -> Path:
    assert isinstance(study, Study)
    model = experiment.model
    if not (
        isinstance(model, Runs)
        and isinstance(model.table, str | PathLike)
        and Path(model.table).name == "runs.csv"
    ):
        raise InputError(
            "the study must read the table that the campaign writes",
            file=study.provenance.file,
            place="model.runs",
            remedy='Set runs = "FOLDER/runs.csv", where FOLDER is the campaign\'s folder or a new one.',
        )
    # The table that gives the design's range may not exist yet.
    ranges = {
        experiment.parameters.get(own, own): Uniform(*axis.bounds)
        for own, axis in campaign.varied.items()
        if axis.bounds
    }
    entries = {
        name: ranges.get(name, entry) if isinstance(entry, DesignRange) else entry
        for name, entry in study.parameters.items()
    }
    probe = study.binding.rough_points(entries)
    require_varied(campaign, list(experiment.renaming(probe).own_points(probe)))
    return (model.folder / model.table).parent


def _design_size(campaign: Campaign) -> int:
    if campaign.design.file is not None:
        return len(read_points(campaign.here / campaign.design.file, campaign))
    return campaign.design.runs or math.prod(len(axis.values or ()) for axis in campaign.varied.values())


def _points_in(folder: Path) -> int:
    """The number of the campaign's points.

    Failed ones count, so that a simulator that keeps failing cannot run for ever.
    """
    state = Folder(folder).load_state()
    assert state is not None
    return len(state.runs)
