"""The numbers of the costly checks, as summary.json holds them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from calib.core.arrays import Array
from calib.validation.refits import Change

if TYPE_CHECKING:
    from calib.validation.closure import Closure
    from calib.validation.gain import Gain
    from calib.validation.influence import Influence
    from calib.validation.prior_sensitivity import PriorSensitivity
    from calib.validation.ranks import Recoveries
    from calib.validation.sobol import Sobol
    from calib.validation.stability import Stability
    from calib.validation.tension import Tension


def _named(names: Sequence[str], values: Array) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def _of_change(names: Sequence[str], change: Change) -> dict[str, Any]:
    return {
        "label": change.label,
        "shift": _named(names, change.shift),
        "widening": _named(names, change.widening),
        "reliable": bool(change.reliable),
    }


def of_stability(stability: Stability) -> dict[str, Any]:
    names = stability.parameters
    refits = [
        _of_change(names, each.change) | {"allowed": _named(names, each.allowed)} for each in stability.refits
    ]
    return {"refits": refits, "emulator_share": asdict(stability.budget)}


def of_closure(closure: Closure) -> dict[str, Any]:
    return {
        "fits": sum(len(each) + each.unconverged for each in closure.tests),
        "unconverged": sum(each.unconverged for each in closure.tests),
        "tests": [_of_recoveries(each) for each in closure.tests],
    }


def _of_recoveries(test: Recoveries) -> dict[str, Any]:
    counts = {"source": test.source, "fits": len(test) + test.unconverged, "unconverged": test.unconverged}
    if not len(test):
        return counts
    return counts | {
        "coverage68": _named(test.quantities, test.coverage(0.68)),
        "coverage95": _named(test.quantities, test.coverage(0.95)),
        "bias": _named(test.parameters, test.bias),
        "bias_error": _named(test.parameters, test.bias_error),
    }


def of_priors(sensitivity: PriorSensitivity) -> dict[str, Any]:
    changes = [
        _of_change(sensitivity.parameters, each.change)
        | {"pareto_k": each.pareto_k, "effective_draws": each.effective_draws}
        for each in sensitivity.changes
    ]
    return {"gain_bits": sensitivity.gains, "width_ratio": sensitivity.width_ratios, "changes": changes}


def of_omissions(outcome: Influence | Tension) -> dict[str, Any]:
    left_out = [
        _of_change(outcome.parameters, each.change) | {"p_value": each.p_value, "refitted": each.refitted}
        for each in outcome.omissions
    ]
    return {"left_out": left_out}


def of_sobol(sobol: Sobol) -> dict[str, Any]:
    return {
        order: {
            name: _named(sobol.parameters, row) for name, row in zip(sobol.observables, values, strict=True)
        }
        for order, values in (("first_order", sobol.first_order), ("total", sobol.total))
    }


def of_gain(gain: Gain) -> dict[str, Any]:
    measurements = [
        {
            "observable": each.observable,
            "error": each.prospect.error,
            "bits": each.prospect.bits,
            "narrowing": _named(gain.parameters, each.prospect.narrowing),
        }
        for each in gain.measurements
    ]
    return {"measurements": measurements}
