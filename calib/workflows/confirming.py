"""Testing a stored result against real runs at its best fit and at draws of its posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from calib.checks.best_fit import best_fit
from calib.core.arrays import Array, as_points
from calib.core.checks import Finding, worst
from calib.core.errors import InputError, did_you_mean, located
from calib.core.files import content_hash
from calib.core.runs import RunTable
from calib.emulation.solver.emulator import SolverEmulator
from calib.emulation.surrogate import Surrogate
from calib.fitting.fit import Fit
from calib.fitting.term import Term
from calib.formats.runs.reader import Batches, read_runs
from calib.formats.tables.reader import format_csv, write_csv
from calib.results.publishing import occupying
from calib.results.result import Result
from calib.results.stored import read_folder
from calib.runtime.parallel import Workers
from calib.simulation.campaign import simulate
from calib.simulation.spec import Campaign, load_campaign
from calib.study.base import BaseStudy
from calib.study.calibration import Study
from calib.study.emulated.comparison import FEWEST_RUNS, NAME, Comparison
from calib.study.emulated.confirmation import Confirmation, record
from calib.study.emulated.misses import Misses, misses_of, outputs_taken, own_values
from calib.study.emulated.points import distinct_draws, own_points
from calib.study.emulated.source import Emulated
from calib.study.file.loading import load_study
from calib.study.sources import source_of
from calib.workflows.redrawing import redrawn
from calib.workflows.suggestion import allowed_by

_MOST_POINTS = 200
_NEAR = 0.5
"""How far a run may lie from its point in any parameter, as after rounding, in the posterior's standard deviations."""


@dataclass(frozen=True, eq=False)
class Confirmed:
    """What `confirm` returns."""

    result: Result | None
    """With the check `confirmation`; None if the runs have yet to be made."""
    points: Path | None
    """The table of the points to run, for a study of a run table."""
    runs: Path | None
    """The table of the runs that a campaign made."""


class _NoRunsYet(Exception):
    """The points are written, and the result stays as it is."""


def confirm(
    study: BaseStudy | str | Path,
    out: str | Path,
    *,
    count: int = 10,
    campaign: Campaign | str | Path | None = None,
    runs: "Batches | None" = None,
    experiment: str = "",
    jobs: int | None = None,
    scheduler: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> Confirmed:
    """Test the result in `out` against real runs, and add the check `confirmation` to it.

    An `Emulated` solver is called. For a run table, without `campaign` or `runs`, only the points to run are written.

    Args:
        study: The study that made the result, or its file.
        out: The folder of the result.
        count: How many runs: one at the best fit, and the rest at posterior draws.
        campaign: The campaign, or its file, whose simulator makes the runs.
        runs: A table of runs that were made at the written points.
        experiment: Whose emulator, if there are several.
        jobs, scheduler: Where the work runs, as for `Workers`.
        say: Is given each message on the progress.

    Returns:
        The result as it was saved again, and the tables that were written.
    """
    if not FEWEST_RUNS <= count <= _MOST_POINTS:
        raise InputError(f"a confirmation takes from {FEWEST_RUNS} to {_MOST_POINTS} runs, not {count}")
    if campaign is not None and runs is not None:
        raise InputError(
            "the runs are either made by a campaign or read from a table", remedy="Give one of the two."
        )
    out = Path(out)
    study = study if isinstance(study, BaseStudy) else load_study(study, read_folder(out).findings.variant)
    with located(study.provenance.file):
        name = _chosen(study, experiment, campaign is not None or runs is not None)
    campaign = load_campaign(campaign) if isinstance(campaign, str | Path) else campaign
    tables: dict[str, Path] = {}

    def further(study: Study, fit: Fit) -> Mapping[str, Finding]:
        record(out, fit, found := judged(study, fit))
        return found

    def judged(study: Study, fit: Fit) -> dict[str, Confirmation]:
        if name is None:
            return {NAME: _of_solvers(study, fit, count, Workers(jobs, scheduler))}
        term = next(term for term in fit.calibration.terms if term.name == name)
        surrogate = term.surrogate
        assert surrogate
        values = _points(fit, _MOST_POINTS)
        planned = own_values(
            surrogate,
            term.renaming.own_points(fit.calibration.parameters.points(values)),
            surrogate.runs.inputs[0],
        )
        # A later result has other points, and the study may by then read this one's runs.
        folder, table = out / NAME / content_hash(planned[1:FEWEST_RUNS])[:8], runs
        if table is None:
            tables["points"] = _written(
                folder, as_points(planned[:count], surrogate.parameters), campaign, surrogate
            )
            if campaign is None:
                raise _NoRunsYet
            try:
                made = simulate(
                    _at(campaign, tables["points"]), folder, workers=Workers(jobs, scheduler), say=say
                )
            except InputError as error:
                # Here --out is the result's folder, and so is not the user's to choose.
                if "--out" in error.remedy:
                    error.remedy = f"Undo the change, or move {folder} away."
                raise
            table, tables["runs"] = made.runs, made.runs
        real = read_runs(table, surrogate.parameters, surrogate.observables)
        finding = _of_table(
            study, fit, term, values, planned, real, 0 if runs is not None else count - len(real)
        )
        return {f"{NAME}.{name}" if name else NAME: finding}

    try:
        with occupying(out):
            result = redrawn(study, out, jobs, further)
    except _NoRunsYet:
        result = None
    return Confirmed(result, tables.get("points"), tables.get("runs"))


def _chosen(study: BaseStudy, wanted: str, of_table: bool) -> str | None:
    """The experiment whose table is tested, or None for all emulated solvers together."""
    experiments = study.experiments if isinstance(study, Study) else ()
    tables = [each.name for each in experiments if source_of(each).has_runs]
    solvers = [each.name for each in experiments if isinstance(each.model, Emulated)]
    if not (tables or solvers):
        raise InputError("no model of this study is emulated, so there is nothing to confirm")
    if wanted and wanted not in (*tables, *solvers):
        raise InputError(
            f"there is no emulated experiment {wanted!r}",
            remedy=did_you_mean(wanted, filter(None, [*tables, *solvers])),
        )
    if wanted in solvers if wanted else not tables:
        if of_table:
            raise InputError(
                "an emulated function makes its own runs", remedy="Leave out --campaign and --runs."
            )
        return None
    if not wanted and len(tables) + len(solvers) > 1:
        raise InputError(
            "name the experiment with --experiment", remedy=did_you_mean("", [*tables, *solvers])
        )
    return wanted or tables[0]


def _points(fit: Fit, count: int) -> Array:
    """The best fit, and draws. A longer list starts with a shorter one."""
    return np.vstack(
        [
            list(best_fit(fit).point.values()),
            distinct_draws(fit, count - 1, np.random.default_rng([fit.seed, 27])),
        ]
    )


def _of_solvers(study: Study, fit: Fit, count: int, workers: Workers) -> Confirmation:
    values, misses, binding = _points(fit, count), list[Misses](), study.binding
    refitted = {}
    for term in fit.calibration.terms:
        if (calls := binding.solvers.calls.get(term.name)) is not None:
            repeats, made = (
                1 + (getattr(term.model, "noise", None) is not None),
                set(map(tuple, calls.points)),
            )
            if new := [row for row in own_points(fit.calibration, [term], values) if tuple(row) not in made]:
                calls.workers = workers
                calls.add(np.repeat(new, repeats, axis=0))
            runs = calls.table().select(term.model.observables)
            misses.append(misses_of(term, fit.calibration, values, runs))
            refitted[term.name] = SolverEmulator.fit(
                runs, outputs_taken(fit.calibration, term)[0], calls.origin
            )
    comparison, earlier = Comparison(fit, binding.with_models, values, misses), fit.found.get(NAME)
    if earlier and worst(check.status for check in earlier.verdicts()) == "fail":
        # Runs at the posterior cannot mend what the rounds left open elsewhere.
        return Confirmation(earlier.verdicts()[0], comparison)
    return Confirmation(comparison.verdict_on_solvers(refitted), comparison)


def _written(folder: Path, points: dict[str, Array], campaign: Campaign | None, surrogate: Surrogate) -> Path:
    """The table of points. One that is there already stays, since results may have been typed into it."""
    if campaign:
        allowed = allowed_by(campaign, surrogate)
        points = {
            name: points[name].clip(*allowed.ranges[name]) if name in allowed.ranges else points[name]
            for name in campaign.varied
        }
        for name, levels in allowed.levels.items():
            points[name] = np.array(levels, dtype=float)[
                np.abs(points[name][:, None] - levels).argmin(axis=1)
            ]
    count = len(next(iter(points.values())))
    names = ["campaign-points.csv"] if campaign else ["points.csv", f"points-{count}.csv"]
    for path in (folder / name for name in names):
        if campaign or not path.exists():
            write_csv(path, points)
            break
        if path.read_text("utf-8", "replace") == format_csv(points):
            break
    return path


def _at(campaign: Campaign, points: Path) -> Campaign:
    """The campaign with these points as its design, and with seeds that its own runs have not had."""
    design = campaign.design.model_copy(
        update={"kind": "table", "file": str(points.absolute()), "runs": None, "test_runs": 0}
    )
    return replace(campaign, design=design, seed=int(content_hash(campaign.seed, points.parent.name)[:8], 16))


def _of_table(
    study: Study, fit: Fit, term: Term, values: Array, planned: Array, real: RunTable, lost: int
) -> Confirmation:
    """`planned` are the model's own parameters at the `values`; `lost` runs are not in the table."""
    surrogate = term.surrogate
    assert surrogate
    scale = np.where(np.ptp(planned, axis=0) > 0, planned.std(axis=0), 1e-3 * np.abs(planned[0]) + 1e-12)
    nearest = KDTree(planned / scale).query(real.inputs / scale)[1]
    if (far := (np.abs(real.inputs - planned[nearest]) > _NEAR * scale).any(axis=1)).any():
        raise InputError(
            "is at none of this result's points, and so does not test it",
            file=real.source,
            place=real.labels[int(far.argmax())],
            remedy="Run the points that `calib confirm` writes without --runs, and keep their digits.",
        )
    if (seen := surrogate.design.nearest(real.points)[0][:, 0] < 1e-9).all():
        raise InputError(
            "the emulator has been fitted to these runs, so they do not test it", file=real.source
        )
    good = np.isfinite(real.outputs).any(axis=1)
    if (rows := np.flatnonzero(good & ~seen)).size < FEWEST_RUNS:
        cause = f"holds {rows.size} new runs with results, and a confirmation needs {FEWEST_RUNS}"
        raise InputError(cause, file=real.source, remedy="Make more of the runs.")
    real = real.take(rows := rows[np.argsort(nearest[rows], kind="stable")])
    # A fit may have found the stated errors too large, but only by chance.
    noise = np.fmax(surrogate.noise_of(real), 0 if real.errors is None else real.errors)
    comparison = Comparison(
        fit, study.binding.with_models, values[nearest[rows]], [Misses(term, real, noise)]
    )
    check = comparison.verdict()
    if lost := lost + int(np.sum(~good)):
        message = f"{check.message} {lost} more failed, though the posterior lies there."
        check = replace(
            check,
            status=worst([check.status, "warn"]),
            message=message,
            remedy=f"Find out why. {check.remedy}",
        )
    return Confirmation(
        replace(check, message=f"[{term.name}] {check.message}") if term.name else check, comparison
    )
