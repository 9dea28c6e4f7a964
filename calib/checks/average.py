"""The weights with which several models of the same data are averaged, and whether they can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.core.arrays import Array, positions
from calib.core.checks import Check, Finding, Status
from calib.core.errors import InputError, listing
from calib.core.posterior import Evidence
from calib.fitting.changes import named
from calib.formats.stored.posterior import Observations
from calib.inference.averaging import evidence_weights, leave_one_out, stacking_errors, stacking_weights
from calib.inference.diagnostics import PARETO_LIMIT

_BLOCKS = 8
_LOOSE = 0.05
"""The largest tolerated error of a weight. More moves a mean by over a tenth of the gap between two models,
at two errors."""
_UNDECIDED = 0.25
"""The error of a stacking weight at which two errors span the way from all or nothing to an even mixture."""


@dataclass(frozen=True, eq=False)
class ModelWeights(Finding):
    method: str
    weights: Mapping[str, float]
    scores: Mapping[str, float]
    """Each model's log evidence, or the summed leave-one-out log density."""
    check: Check
    errors: Mapping[str, float]
    left_out: Sequence[str] = ()
    """The parameters and curves that only some models have."""

    def headline(self) -> str:
        shares = ", ".join(f"{label} {weight:.1%}" for label, weight in self.weights.items())
        left_out = f" Left out, since only some have them: {listing(self.left_out, 12)}." * bool(
            self.left_out
        )
        return f"An average by {self.method}: {shares}.{left_out}"

    def summary(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("method", "weights", "errors", "scores", "left_out")}


def by_evidence(evidences: Mapping[str, Evidence], prior: Array) -> ModelWeights:
    weights, errors = evidence_weights(list(evidences.values()), prior)
    check = _precision("evidences", errors, "Raise `ess` under [sampler].")
    scores = {label: evidence.log for label, evidence in evidences.items()}
    return ModelWeights("evidence", named(evidences, weights), scores, check, named(evidences, errors))


def by_stacking(observations: Mapping[str, Observations]) -> ModelWeights:
    names, logs = list(next(iter(observations.values())).names), []
    for label, observed in observations.items():
        if set(observed.names) != set(names):
            raise InputError(
                f"{label!r} calls the measurements otherwise", remedy="Name the experiments alike."
            )
        logs.append(observed.log_likelihood[..., positions(names, observed.names)].reshape(-1, len(names)))
    densities, shapes = np.array(list(map(leave_one_out, logs))).transpose(1, 0, 2)
    weights, unsure = stacking_weights(densities), (shapes > PARETO_LIMIT).any(axis=0)
    # The jackknife over blocks of draws gives the error that comes from their finite number.
    blocks = [np.arange(len(own)) * _BLOCKS // len(own) for own in logs]
    partial = [
        stacking_weights(
            np.array([leave_one_out(own[rows != block])[0] for own, rows in zip(logs, blocks, strict=True)])
        )
        for block in range(_BLOCKS)
    ]
    errors = np.std(partial, axis=0) * np.sqrt(_BLOCKS - 1)
    remedy = "Average by evidence, which needs no prediction from the other measurements."
    check = _precision("draws", errors, remedy)
    if unsure.any() and check.status == "pass":
        move = 1.0 if unsure.all() else np.abs(stacking_weights(densities[:, ~unsure]) - weights).max()
        message = (
            f"The fit rests so much on {listing(np.array(names)[unsure])} that the prediction from the other "
            f"measurements is unreliable (Pareto k above {PARETO_LIMIT}). Without them a weight moves by {move:.2f}."
        )
        check = Check("weights", "fail" if move > 2 * _LOOSE else "warn", message, remedy)
    of_data = stacking_errors(densities, weights)
    errors = np.hypot(errors, of_data)
    if check.status == "pass":
        check = Check("weights", "pass", f"The data fix the weights to ±{errors.max():.2f}.")
    if of_data.max() > _UNDECIDED and check.status != "fail":
        message = (
            f"The data do not decide between the models: a weight is uncertain by ±{errors.max():.2f}, and the scores "
            f"differ by {np.ptp(densities.sum(axis=1)):.2f}. The average holds for these weights only."
        )
        remedy = "Average by evidence, or quote each model's own result."
        check = Check("weights", "warn", f"{message} {check.message}" if unsure.any() else message, remedy)
    shares, scores, spreads = (
        named(observations, values) for values in (weights, densities.sum(axis=1), errors)
    )
    return ModelWeights("stacking", shares, scores, check, spreads)


def _precision(source: str, errors: Array, remedy: str) -> Check:
    status: Status = "pass" if errors.max() <= _LOOSE else "fail"
    return Check("weights", status, f"The {source} fix the weights to ±{errors.max():.3f}.", remedy)
