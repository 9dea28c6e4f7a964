"""The runs that would most reduce an emulator's error where the posterior lives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from calib.core.arrays import Array, Mask, Points, as_matrix, as_points
from calib.core.errors import InputError, did_you_mean
from calib.core.marginals import Interval
from calib.core.posterior import Posterior
from calib.core.priors import Fixed
from calib.core.runs import RunTable
from calib.emulation.design import Design
from calib.fitting.calibration import Calibration
from calib.planning.forecast import Forecast, VarianceForecast

MOST_POINTS = 1000
_FEWEST_CANDIDATES = 800
_SCATTERS = (0.1, 0.1, 0.5, 1.0, 2.0, 4.0)
"""How far candidates stray from the posterior, in its widths. Noisy runs fix a slope best from afar."""
_FROM_PRIOR = 0.2
_NOTABLE = 0.15
"""A share of the posterior that is out of the points' reach and worth a warning."""
_INSET = 1e-3
"""How far inside a limit the candidates beyond it land, as a share of the range. They all differ, since a
campaign skips a repeated point."""


@dataclass(frozen=True)
class Allowed:
    """Where runs may go, under the model's names. By default, within the range of the runs so far."""

    ranges: Mapping[str, Interval] = field(default_factory=dict)
    levels: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The allowed values, for parameters that take only some values."""
    failed: Points | None = None
    """Runs that failed and are not in the table. No point is put nearer to one than to a good run."""


@dataclass(frozen=True, eq=False)
class Suggestion:
    points: Mapping[str, Array]
    """The suggested points under the model's own names, the most useful first."""
    now: Forecast
    after: Forecast
    runs: RunTable
    """The runs so far."""
    draws: Mapping[str, Array]
    """Draws of the posterior, under the model's names."""
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(next(iter(self.points.values())))

    @property
    def sentence(self) -> str:
        points = "1 more point" if len(self) == 1 else f"{len(self)} more points"
        return (
            f"Where the posterior lives, the emulator's error is {self.now.error_ratio:.2g} times the data's; "
            f"{points} should bring it to {self.after.error_ratio:.2g}."
        )


def require_count(count: int) -> None:
    if not 1 <= count <= MOST_POINTS:
        raise InputError(f"from 1 to {MOST_POINTS} points can be suggested at once, not {count}")


def choose_experiment(wanted: str, names: Sequence[str]) -> str:
    """The experiment to suggest runs for, among `names`: those whose emulator is fitted to data."""
    if not names:
        raise InputError(
            "no emulator is fitted to data, so there are no runs to suggest",
            remedy="Name a run table as `runs` in [model], and give [data].",
        )
    if wanted not in names and (wanted or len(names) > 1):
        remedy = did_you_mean(wanted, names) if any(names) else "The study has only one: leave its name out."
        cause = (
            f"there is no experiment {wanted!r} with runs"
            if wanted
            else "name the experiment with --experiment"
        )
        raise InputError(cause, remedy=remedy)
    return wanted or names[0]


def next_runs(
    calibration: Calibration,
    posterior: Posterior,
    count: int,
    *,
    seed: int,
    experiment: str = "",
    allowed: Allowed | None = None,
) -> Suggestion:
    """The runs that would most reduce the emulator's error where the posterior lives.

    Args:
        calibration, posterior: The problem, from `Study.calibration`, and its posterior.
        count: How many.
        seed: Fixes the candidates.
        experiment: Whose runs, if there are several tables.
        allowed: Where runs may go; by default, within the design.

    Returns:
        The points, the most useful first, with a forecast of what they gain.
    """
    require_count(count)
    terms = {term.name: term for term in calibration.surrogates}
    term = terms[choose_experiment(experiment, list(terms))]
    rng = np.random.default_rng([seed, len(calibration.surrogates[term].runs)])
    forecast = VarianceForecast.of(term, calibration.parameters, posterior, rng)
    if (suggestion := propose(forecast, count, allowed or Allowed(), rng)) is None:
        raise InputError(
            "no new point is left to suggest: all that are allowed were run, or lie near failed runs"
        )
    return suggestion


def propose(
    forecast: VarianceForecast, count: int, allowed: Allowed, rng: np.random.Generator
) -> Suggestion | None:
    """A suggestion of `count` points; None if no new point is allowed."""
    limits = _limits(forecast, allowed)
    candidates = _candidates(forecast, limits, allowed, max(_FEWEST_CANDIDATES, 3 * count), rng)
    offered = len(next(iter(candidates.values())))
    if not offered:
        return None
    points = _keep_in_reach(forecast, forecast.choose(candidates, min(count, offered)), allowed)
    warnings = [f"Only {offered} new points are allowed, not {count}."] if offered < count else []
    drawn = forecast.own(forecast.draws)
    for name, (low, high) in limits.items():
        if (beyond := np.mean((drawn[name] < low) | (drawn[name] > high))) > _NOTABLE:
            warnings.append(
                f"{beyond:.0%} of the posterior has {name} outside {low:.4g} to {high:.4g}, where no point goes. "
                + (
                    "Widen the design."
                    if allowed.ranges
                    else "`calib suggest --campaign` goes as far as the campaign's bounds."
                )
            )
    if np.mean(~_clear_of_failures(forecast, drawn, allowed)) > _NOTABLE:
        warnings.append(
            "Part of the posterior lies near failed runs, where no point goes. Find out why they failed."
        )
    return Suggestion(
        points, forecast.now, forecast.with_runs(points), forecast.emulator.runs, drawn, tuple(warnings)
    )


def _prior_bounds(forecast: VarianceForecast) -> dict[str, Interval]:
    """The prior's bounds of the inputs that the design varies, under the model's names."""
    parameters, renaming = forecast.parameters, forecast.term.renaming
    # A function's extremes need not lie at the priors' corners.
    rng = np.random.default_rng(0)
    computed = forecast.own(parameters.draw(_FEWEST_CANDIDATES, rng)) if renaming.inputs else {}
    bounds = {}
    for name in forecast.emulator.cube.names:
        if name in renaming.computed:
            values = computed[name][np.isfinite(computed[name])]
            bounds[name] = float(values.min()), float(values.max())
        else:
            entry = parameters.entries[renaming(name)]
            bounds[name] = (entry.value, entry.value) if isinstance(entry, Fixed) else entry.bounds
    return bounds


def _limits(forecast: VarianceForecast, allowed: Allowed) -> dict[str, Interval]:
    """The prior's bounds, moved into what is allowed and within the design's reach."""
    box, reach = forecast.emulator.box, forecast.emulator.reach
    limits = {}
    for name, bounds in _prior_bounds(forecast).items():
        low, high = np.clip(np.clip(bounds, *reach[name]), *allowed.ranges.get(name, box[name]))
        limits[name] = float(low), float(high)
    return limits


def _candidates(
    forecast: VarianceForecast,
    limits: Mapping[str, Interval],
    allowed: Allowed,
    count: int,
    rng: np.random.Generator,
) -> dict[str, Array]:
    centres, first, second = forecast.draws[rng.integers(len(forecast.draws), size=(3, count))]
    values = centres + rng.choice(_SCATTERS, (count, 1)) * (first - second) / np.sqrt(2)
    spread = int(_FROM_PRIOR * count)
    values[:spread] = forecast.parameters.draw(spread, rng)
    points = forecast.own(values)
    for name, (low, high) in limits.items():
        inset = _INSET * (high - low) * rng.random(count)
        points[name] = np.clip(points[name], low + inset, high - inset)
        if name in allowed.levels:
            levels = np.array(allowed.levels[name], dtype=float)
            points[name] = levels[np.abs(points[name][:, None] - levels).argmin(axis=1)]
    # The table's own value, which the study's need only be close to.
    points |= {name: np.full(count, value) for name, value in forecast.emulator.constant_parameters.items()}
    names, runs = forecast.emulator.parameters, forecast.emulator.runs
    matrix = as_matrix(points, names)[_clear_of_failures(forecast, points, allowed)]
    first_seen = np.unique(np.vstack([runs.inputs, matrix]), axis=0, return_index=True)[1] - len(runs)
    return as_points(matrix[np.sort(first_seen[first_seen >= 0])], names)


def _clear_of_failures(forecast: VarianceForecast, points: Points, allowed: Allowed) -> Mask:
    emulator = forecast.emulator
    return ~emulator.design.near_failures(
        points, np.asarray(~np.isnan(emulator.table.values).all(axis=1)), allowed.failed
    )


def _keep_in_reach(
    forecast: VarianceForecast, points: dict[str, Array], allowed: Allowed
) -> dict[str, Array]:
    """Move a point to each bound of the prior that the longer table would no longer reach.

    The margin that a design is trusted beyond its box shrinks as it grows, even by points in its middle.
    """
    runs = forecast.emulator.runs
    inputs = np.vstack([runs.inputs, as_matrix(points, runs.parameters)])
    longer = replace(runs.take(np.arange(len(inputs)) % len(runs)), inputs=inputs)
    before, after = Design.of(runs).reach, Design.of(longer).reach
    moved = {name: values.copy() for name, values in points.items()}
    for name, (low, high) in _prior_bounds(forecast).items():
        order = np.argsort(points[name])
        if before[name][0] <= low < after[name][0]:
            moved[name][order[0]] = low
        if before[name][1] >= high > after[name][1]:
            moved[name][order[-1]] = high
        if name in allowed.levels:
            moved[name] = points[name]
        elif name in allowed.ranges:
            moved[name] = moved[name].clip(*allowed.ranges[name])
    return moved
