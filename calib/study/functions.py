"""Binding a study's own functions and outside samples to its parameters and to what its models predict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from calib.checks.data.source_range import FAIL_BEYOND, WARN_BEYOND
from calib.core.arrays import Array, positions
from calib.core.checks import Check
from calib.core.data import Data
from calib.core.errors import InputError, collected, did_you_mean, located
from calib.core.likelihood import Likelihood, LikelihoodSum
from calib.core.patterns import matching
from calib.core.prediction import ConstantModel
from calib.fitting.calibration import Calibration
from calib.fitting.curves import BoundCurve, Curve
from calib.inference.densities.along import AlongLikelihood, GriddedCurve
from calib.inference.densities.external import ExternalLikelihood
from calib.inference.densities.outside import External
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.runtime.composition import Joined, reading
from calib.runtime.functions import BoundFunction
from calib.study.declaration import Declaration
from calib.study.files import Files


def with_functions(
    study: Declaration,
    files: Files,
    calibration: Calibration,
    probe: Mapping[str, Array],
    problems: list[InputError],
    allowed: bool = False,
) -> tuple[Calibration, list[Check]]:
    """The problem with its further likelihoods, derived quantities and curves, and what there is to know of them.

    A likelihood that ignores a model's error is refused, unless that is `allowed` because real runs will test it.
    """
    predicted = Joined.of({term.name: term.forward for term in calibration.terms})
    derived, parts, notices, curves = None, list[Likelihood](), list[Check](), {}
    with collected(problems):
        if study.log_likelihood:
            parts.append(_likelihood(study.log_likelihood, probe, predicted, calibration, allowed))
    for name, curve in study.curves.items():
        with collected(problems, place=f"curves.{name}"):
            curves[name] = curve.bind(probe, predicted, list(_measurements(curve, calibration)))
    with collected(problems):
        derived = study.derived.model(probe, predicted) if study.derived else None
        offered = Joined.of({term.name: term.forward for term in calibration.terms}, derived)
        offered = offered.select([name for name in offered.observables if name not in probe])
        for number, external in enumerate(study.external, 1):
            with collected(problems):
                # The density is the same before and after the emulators are fitted.
                bound = files.once(_density, external, tuple(probe), offered.observables)
                if not external.name and len(study.external) > 1:
                    bound = replace(bound, name=str(number))
                if not (point := external.point):
                    needed = [name for name in bound.density.names if name not in probe]
                    bound = replace(bound, derived=offered.select(needed) if needed else None)
                elif point.curve in curves or point.curve not in study.curves:
                    with located(None, f"{external.place}.along"):
                        bound = _along(bound, point.curve, curves, probe, calibration, allowed)
                else:
                    continue
                parts.append(bound)
                notices += bound.notices
    own = parts[0] if len(parts) == 1 else LikelihoodSum(tuple(parts)) if parts else None
    return replace(
        calibration, log_likelihood=own, derived=derived, curves=curves, solvers=study.solvers
    ), notices


def _density(
    external: External, parameters: Sequence[str], observables: tuple[str, ...]
) -> ExternalLikelihood:
    return external.likelihood(parameters, ConstantModel(observables, np.zeros(len(observables))))


def _along(
    bound: ExternalLikelihood,
    name: str,
    curves: Mapping[str, BoundCurve],
    probe: Mapping[str, Array],
    calibration: Calibration,
    allowed: bool,
) -> AlongLikelihood:
    if name not in curves:
        raise InputError(
            f"there is no curve {name!r}", remedy=did_you_mean(name, curves) or "Add it to [curves]."
        )
    curve = curves[name]
    if not allowed and _is_emulated(curve.upstream.select(curve.function.outputs), probe, calibration):
        raise InputError(
            f"the curve {name} takes an emulated observable, whose error would be ignored",
            remedy="Compute the curve by a function or a solver, or match the samples to a derived quantity.",
        )
    x, columns = np.unique(np.asarray(curve.curve.x), return_index=True)
    given, notices = bound.theirs.samples[:, 0], bound.notices
    share = float(np.mean((given <= x[0]) | (given >= x[-1])))
    cause = f"{share:.0%} of the samples of {bound.density.names[0]} lie beyond the curve's x, {x[0]:g} to {x[-1]:g}"
    remedy = "Widen the curve's x, and check that x and y are the right columns, in its units."
    if share > FAIL_BEYOND:
        raise InputError(cause, remedy=remedy)
    if share > WARN_BEYOND:
        notices += (Check("inputs", "warn", f"{bound.label}: {cause}, and are ruled out.", remedy),)
    gridded = GriddedCurve(name, x, curve, columns, curve.function.fingerprint)
    return AlongLikelihood(bound.theirs, None, bound.content, notices, bound.name, curve=gridded)


def _is_emulated(upstream: Joined, probe: Mapping[str, Array], calibration: Calibration) -> bool:
    return upstream.predict(probe).covariance is not None or any(
        calibration.terms[index].surrogate for index, _ in upstream.sources.values()
    )


def _likelihood(
    given: Callable[..., Any] | Likelihood,
    probe: Mapping[str, Array],
    predicted: Joined,
    calibration: Calibration,
    allowed: bool,
) -> Likelihood:
    if isinstance(given, Likelihood):
        positions(given.parameters, list(probe), "parameter")
        return given
    function = reading(BoundFunction.bind(given, list(probe), predicted.observables), predicted, probe)
    upstream = predicted.select(function.outputs)
    outputs = upstream.predict(probe)
    if not allowed and _is_emulated(upstream, probe, calibration):
        raise InputError(
            "takes an emulated observable, whose error a log-likelihood function would ignore",
            file=function.origin,
            remedy="Give the measurement under [data] or [external], or subclass calib.DataLikelihood.",
        )
    function.require_batching(probe, {name: outputs[name] for name in function.outputs})
    return FunctionLikelihood(function, upstream)


def _measurements(curve: Curve, calibration: Calibration) -> Iterator[Data]:
    tables = [term.measured for term in calibration.terms if term.measured]
    chosen = matching(curve.data, [name for data in tables for name in data.observables], "data")
    return (
        data.select(names)
        for data in tables
        if (names := [name for name in data.observables if name in chosen])
    )
