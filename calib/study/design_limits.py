"""Whether a study's parameters agree with the runs that its emulator rests on."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.parameters import Parameters
from calib.core.runs import RunTable
from calib.emulation.surrogate import Surrogate
from calib.runtime.renaming import Renaming

_PRIOR_DRAWS = 2000
_TAIL_RUNS, _LARGEST_TAIL = 5, 0.05
"""A computed input has tails, and runs that were drawn from this very prior miss those that hold a few runs' share of it.
Such a share may lie outside the design; `extrapolation` tells if the posterior does."""


def design_problems(
    parameters: Parameters,
    declared: Collection[str],
    surrogate: Surrogate,
    renaming: Renaming,
    extrapolate: bool,
) -> Iterator[InputError]:
    """What is wrong between the priors and the design.

    `declared` also names the parameters whose priors are faulty or not known yet.
    """
    reach = surrogate.reach
    if renaming.inputs and not extrapolate and parameters.names and len(parameters.entries) == len(declared):
        yield from _inputs_problems(parameters, surrogate, renaming)
    for own, (low, high) in surrogate.box.items():
        if own in renaming.computed:
            continue
        name = renaming(own)
        place, constant = f"parameters.{name}", math.isclose(*reach[own])
        if name not in declared and not constant:
            remedy = f"Give it a prior or a value. {did_you_mean(name, declared)}"
            yield InputError(f"the emulator needs the parameter {name!r}", place="parameters", remedy=remedy)
        if name not in parameters.entries:
            continue
        first, last = (
            parameters.priors[name].bounds if name in parameters.priors else [parameters.fixed[name]] * 2
        )
        if constant and not (math.isclose(first, low) and math.isclose(last, low)):
            cause = f"every run has {own} = {low:g}, so the emulator knows no other value"
            yield InputError(cause, place=place, remedy=f"Fix it: {name} = {{ value = {low:g} }}.")
        elif not constant and not extrapolate and (first < reach[own][0] or last > reach[own][1]):
            given = f"the prior covers {first:g} to {last:g}" if first < last else f"the value is {first:g}"
            yield InputError(
                f"{given}, outside the design, whose runs cover only {low:g} to {high:g}",
                place=place,
                remedy=f"Keep it within low = {low:g}, high = {high:g}, add runs, or set extrapolate = true in [model].",
            )


def _inputs_problems(
    parameters: Parameters, surrogate: Surrogate, renaming: Renaming
) -> Iterator[InputError]:
    own = renaming.own_points(parameters.points(parameters.draw(_PRIOR_DRAWS, np.random.default_rng(0))))
    ordinary = min(_TAIL_RUNS / len(surrogate.runs), _LARGEST_TAIL)
    for name, (low, high) in surrogate.reach.items():
        if name in renaming.computed:
            values = np.asarray(own[name])[np.isfinite(own[name])]
            outside = ((values < low) | (values > high)) & ~np.isclose(values, low, atol=0)
            if outside.sum() > ordinary * len(values):
                first, last = surrogate.box[name]
                yield InputError(
                    f"gives {name} from {values.min():.4g} to {values.max():.4g}, so {outside.mean():.1%} of the prior lies "
                    f"outside the design, whose runs cover only {first:g} to {last:g}",
                    place="model.inputs",
                    remedy="Narrow the priors, cut them with a [prior] constraint, add runs, "
                    "or set extrapolate = true in [model].",
                )


def undeclared_parameters(runs: RunTable, columns: Mapping[str, Array]) -> Check | None:
    """Find a column that the runs varied but the study forgot, which the emulator would take for noise.

    Such a column stands before the observables, does not follow from the parameters, and explains what
    they leave unexplained.
    """
    inputs = (runs.inputs - runs.inputs.mean(axis=0)) / np.maximum(runs.inputs.std(axis=0), 1e-300)
    trend = np.column_stack([np.ones(len(runs)), inputs, inputs**2])
    outputs = runs.outputs[:, np.isfinite(runs.outputs).all(axis=0)]
    freedom = len(runs) - trend.shape[1]
    if freedom < 8 or not outputs.size:
        return None

    def unexplained(values: Array) -> Array:
        return np.asarray(values - trend @ np.linalg.lstsq(trend, values)[0])

    residuals, found = unexplained(outputs), []
    for name, values in columns.items():
        if name in runs.observables:
            break
        if name not in runs.parameters and np.isfinite(values).all() and np.ptp(values) > 0:
            rest = unexplained(values)
            independent = rest @ rest / freedom > 0.6 * values.var()
            correlations = (
                rest @ residuals / (np.linalg.norm(rest) * np.linalg.norm(residuals, axis=0) + 1e-300)
            )
            if independent and np.abs(correlations).max() > max(0.5, 4 / math.sqrt(freedom)):
                found.append(name)
    if not found:
        return None
    message = f"The run table's column {listing(found)} is not a parameter of the study, yet it moves the observables."
    return Check(
        "inputs", "warn", message, "If the runs varied it, give it a prior or a value under [parameters]."
    )
