"""How often a study's models were called for its result."""

from dataclasses import dataclass

from calib.core.checks import Finding
from calib.core.runs import RunTable
from calib.fitting.fit import Fit

MODEL_CALLS = "model_calls"


@dataclass(frozen=True)
class ModelCalls(Finding):
    count: int

    def summary(self) -> int:
        return self.count


def model_calls(fit: Fit) -> ModelCalls:
    """The runs behind its emulators and the points that its solvers solved; with neither, the sampler's evaluations."""
    calibration = fit.calibration
    tables = [
        runs for term in calibration.terms if isinstance(runs := getattr(term.model, "runs", None), RunTable)
    ]
    # Experiments may share their runs.
    runs = sum({table.inputs.tobytes(): len(table) for table in tables}.values())
    return ModelCalls(
        runs + sum(solver.calls for solver in calibration.solvers) or fit.posterior.diagnostics.evaluations
    )
