"""Whether the posterior converged, and whether the ends of the prior or of the design shape it."""

import numpy as np

from calib.checks.learning import Update
from calib.core.checks import Check
from calib.core.errors import listing
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit

AGAINST_BOUND = 0.5
"""The density at a bound, as a share of its peak. Above it, the bound cuts a central 68% interval's tail off."""
_RULED_OUT = 0.25
"""The share of the prior that a 95% limit must exclude to be the data's. A normal prior then supplies under a third of
the precision."""
_AT_THE_EDGE = 0.05
"""The distance from the last run, as a share of the design's range, within which a prior's bound was set by
the design."""


def check_convergence(fit: Fit) -> Check:
    diagnostics = fit.posterior.diagnostics
    return Check("convergence", "pass" if diagnostics.converged else "fail", diagnostics.message)


def check_bounds(fit: Fit) -> Check:
    calibration, posterior = fit.calibration, fit.posterior
    findings, unmeasured, flat, limits = [], [], [], False
    for name, prior in calibration.parameters.priors.items():
        if name in calibration.added:
            continue
        grid, heights = posterior.density(name)
        pressed = [
            side
            for side in (0, -1)
            if grid[side] == prior.bounds[side] and heights[side] > AGAINST_BOUND * heights.max()
        ]
        if pressed and not Update.of(posterior[name], fit.prior_draws[name]).learned:
            unmeasured.append(name)
        elif len(pressed) == 2:
            flat.append(name)
        elif pressed:
            bound, lower = prior.bounds[pressed[0]], pressed[0] == 0
            limit = np.quantile(posterior[name], 0.95 if lower else 0.05)
            text = f"{name} lies against {_kind_of_bound(calibration, name, bound)} {bound:g}"
            if np.mean((fit.prior_draws[name] > limit) == lower) > _RULED_OUT:
                findings.append(f"{text}: {name} {'<' if lower else '>'} {limit:.4g} at 95%.")
                limits = True
            else:
                findings.append(f"{text}, and a limit on its other side would be mostly the prior's.")
    if flat:
        findings.append(
            f"The posterior of {listing(flat)} reaches both bounds, so the prior's range sets the interval."
        )
    if unmeasured:
        findings.append(f"The prior's bounds, and not the data, limit {listing(unmeasured, 20)}.")
    if not findings:
        return Check("bounds", "pass", "No parameter lies against a bound.")
    remedy = "Quote a one-sided limit only where one is given here." if limits else "Quote no limit."
    remedy += " Move a bound that is not physical; a design's edge needs new runs."
    return Check("bounds", "warn", " ".join(findings), remedy)


def _kind_of_bound(calibration: Calibration, name: str, bound: float) -> str:
    for term in calibration.terms:
        for own, (low, high) in term.surrogate.box.items() if term.surrogate else ():
            near = (
                min(abs(bound - low), abs(bound - high)) < _AT_THE_EDGE * (high - low)
                or not low < bound < high
            )
            if term.renaming(own) == name and near:
                return "the design's edge"
    return "its prior's bound"
