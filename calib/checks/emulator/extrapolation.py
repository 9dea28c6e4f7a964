"""Does the posterior lie where the runs are?"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from calib.core.arrays import Array, Points
from calib.core.checks import Check, Status
from calib.core.errors import listing
from calib.emulation.surrogate import Surrogate
from calib.fitting.calibration import Fit, Term

FAR = 2.5
"""In spacings of the design. The corners of a Latin hypercube or a random design lie within about two."""
_WARN_SHARE, _FAIL_SHARE = 0.025, 0.5
"""Of the posterior away from the runs: the first holds an end of a 95% interval, and the second the median."""


def distances_to_runs(surrogate: Surrogate, points: Points) -> Array:
    """From each point to the nearest usable run, in units of the distance within which 90% of the runs have another."""
    runs = np.unique(surrogate.cube.scale(surrogate.runs.points)[surrogate.table.used], axis=0)
    # A grid is measured in its own steps, which may differ from one parameter to the next.
    steps = np.array([np.median(np.diff(np.unique(column))) if np.ptp(column) else 1 for column in runs.T])
    steps = np.maximum(steps, len(runs) ** (-1 / runs.shape[1]))
    tree = KDTree(runs / steps)
    spacing = np.quantile(tree.query(runs / steps, k=2)[0][:, 1], 0.9)
    return np.asarray(tree.query(surrogate.cube.scale(points) / steps)[0] / spacing)


def check_extrapolation(fit: Fit, term: Term) -> Check | None:
    if not (surrogate := term.surrogate):
        return None
    return judge_extrapolation(surrogate, term.renaming.own_points(fit.posterior_points), term.renaming)


def judge_extrapolation(surrogate: Surrogate, points: Points, renaming: Callable[[str], str] = str) -> Check:
    distances, reach = distances_to_runs(surrogate, points), surrogate.reach
    beyond = {
        renaming(name): np.less(points[name], reach[name][0]) | np.greater(points[name], reach[name][1])
        for name in surrogate.cube.names
    }
    share = float(np.any([distances > FAR, *beyond.values()], axis=0).mean())
    message = (
        f"{share:.0%} of the posterior lies outside the design, or over {FAR:g} of its spacings from every run. "
        f"A typical draw is {np.median(distances):.1f} spacings from the nearest."
    )
    if left := [name for name, outside in beyond.items() if outside.any()]:
        message += f" It leaves the range of {listing(left)}."
    remedy = "Out there the emulator only guesses, and its variance excuses any misfit. Add runs (`calib suggest`)."
    status: Status = "fail" if share > _FAIL_SHARE else "warn" if share > _WARN_SHARE else "pass"
    return Check("extrapolation", status, message, remedy)
