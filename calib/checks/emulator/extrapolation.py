"""Does the posterior lie where the runs are?"""

from collections.abc import Callable

import numpy as np

from calib.core.arrays import Points
from calib.core.checks import Check, Status
from calib.core.errors import listing
from calib.emulation.surrogate import Surrogate
from calib.fitting.fit import Fit
from calib.fitting.term import Term

FAR = 2.5
"""The distance from which a point is far from the runs, in spacings of the design. The corners of a Latin
hypercube or a random design lie within about two."""
_WARN_SHARE, _FAIL_SHARE = 0.025, 0.5
"""The shares of the posterior away from the runs that warn and that fail: the first holds an end of a 95%
interval, and the second the median."""


def check_extrapolation(fit: Fit, term: Term) -> Check | None:
    if not (surrogate := term.surrogate):
        return None
    return judge_extrapolation(surrogate, term.renaming.own_points(fit.posterior_points), term.renaming)


def judge_extrapolation(surrogate: Surrogate, points: Points, renaming: Callable[[str], str] = str) -> Check:
    distances, reach = surrogate.design.spacings_from(points, surrogate.table.used), surrogate.reach
    beyond = {
        renaming(name): np.less(points[name], reach[name][0]) | np.greater(points[name], reach[name][1])
        for name in surrogate.cube.names
    }
    directions, low, high = surrogate.design.faces
    along = surrogate.cube.scale(points) @ directions.T
    slanted = (along < low) | (along > high)
    share = float(np.any([distances > FAR, *beyond.values(), *slanted.T], axis=0).mean())
    message = (
        f"{share:.0%} of the posterior lies outside the design, or over {FAR:g} of its spacings from every run. "
        f"A typical draw is {np.median(distances):.1f} spacings from the nearest."
    )
    if left := [name for name, outside in beyond.items() if outside.any()]:
        message += f" It leaves the range of {listing(left)}."
    if slanted.any():
        weights = directions[slanted.sum(axis=0).argmax()] / surrogate.cube.width
        terms = zip(
            weights / weights[np.flatnonzero(weights)[0]], map(renaming, surrogate.cube.names), strict=True
        )
        combination = " ".join(
            f"{'+−'[int(weight < 0)]} {abs(weight):.2g} {name}" for weight, name in terms if weight
        )
        message += f" The design is slanted, and the posterior leaves its range of {combination.removeprefix('+ 1 ')}."
    remedy = "Out there the emulator only guesses, and its variance excuses any misfit. Add runs (`calib suggest`)."
    status: Status = "fail" if share > _FAIL_SHARE else "warn" if share > _WARN_SHARE else "pass"
    return Check("extrapolation", status, message, remedy)
