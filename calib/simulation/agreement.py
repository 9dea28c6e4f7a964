"""Whether repeats of a finished batch show that the simulator still behaves as it did."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from calib.core.errors import InputError
from calib.core.simulator import Estimate, Record
from calib.simulation.simulators.building import Combine

_ROUNDING = 1e-9
_FALSE_ALARMS = 1e-4
"""The chance of refusing an unchanged simulator that is not repeatable, if its errors are right and normal."""
_EQUAL_REPEATS = 3
"""The equal repeats that show a simulator to be repeatable. Two small counts may be equal by chance."""
_REPEATS_WITH_ERRORS, _REPEATS_FOR_SCATTER = 2, 5


def same(one: Record, other: Record) -> bool:
    """Whether two records are equal but for rounding. The second may have further arrays, from a later release."""
    return one.keys() <= other.keys() and all(
        ours.shape == other[name].shape
        and (
            np.allclose(ours, other[name], rtol=_ROUNDING, atol=0, equal_nan=True)
            if ours.dtype.kind == other[name].dtype.kind == "f"
            else np.array_equal(ours, other[name])
        )
        for name, ours in one.items()
    )


def repeats_for(old: Record, combine: Combine) -> int:
    """How many repeats it takes to judge this record, if the simulator turns out not to be repeatable."""
    stated = all(_has_error(estimate) for estimate in _estimates(old, combine).values())
    return _REPEATS_WITH_ERRORS if stated else _REPEATS_FOR_SCATTER


def enough(old: Record, repeats: Sequence[Record], unless_repeatable: int) -> bool:
    """Whether these repeats settle the question."""
    if not repeats or same(old, repeats[-1]):
        return bool(repeats)
    return len(repeats) >= (_EQUAL_REPEATS if _repeatable(repeats) else unless_repeatable)


def disagreements(old: Record, repeats: Sequence[Record], combine: Combine) -> list[str]:
    """How the repeats differ from the old record: at all if they equal each other, and else beyond their errors."""
    if same(old, repeats[-1]):
        return []
    before, after = _estimates(old, combine), [_estimates(repeat, combine) for repeat in repeats]
    names = [name for name in before if all(name in estimates for estimates in after)]
    if not names:
        return ["its output holds none of the same observables"]
    found, exact = [], _repeatable(repeats)
    for name in names:
        was, again = before[name], [estimates[name] for estimates in after]
        now = math.fsum(estimate.value for estimate in again) / len(again)
        allowed = 0.0 if exact else _allowance(was, again, _FALSE_ALARMS / len(names))
        if abs(now - was.value) > allowed + _ROUNDING * abs(was.value):
            digits = 6 if f"{now:.6g}" != f"{was.value:.6g}" else 11
            chance = f", where chance allows a change of {allowed:.2g}" if allowed else ""
            found.append(f"{name} was {was.value:.{digits}g} and is now {now:.{digits}g}{chance}")
    return found


def _repeatable(repeats: Sequence[Record]) -> bool:
    return all(same(repeats[0], repeat) for repeat in repeats[1:])


def _estimates(record: Record, combine: Combine) -> Mapping[str, Estimate]:
    with suppress(InputError):
        return combine([record])
    return {}


def _has_error(estimate: Estimate) -> bool:
    return estimate.error is not None and estimate.error > 0


def _allowance(was: Estimate, again: Sequence[Estimate], chance: float) -> float:
    """How far the repeats' mean may lie from the old value, by the stated errors or else by the repeats' scatter."""
    from scipy.special import ndtri, stdtrit

    count, scatter = len(again), float(np.std([estimate.value for estimate in again], ddof=1))
    if _has_error(was):
        errors = [estimate.error or 0.0 for estimate in (was, *again) if _has_error(estimate)]
        # Errors that are stated too small must not condemn a simulator for its own scatter.
        error, width = max(math.hypot(*errors) / math.sqrt(len(errors)), scatter), ndtri(1 - chance / 2)
    else:
        error, width = scatter, stdtrit(count - 1, 1 - chance / 2)
    return float(width * error * math.sqrt(1 + 1 / count))
