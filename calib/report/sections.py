"""Which sections each kind of finding gets. A finding that is not listed shows only in the table of checks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from calib.checks.average import ModelWeights
from calib.checks.data.influence import Influence
from calib.checks.data.outside import OutsideResults
from calib.checks.data.predictive import Predictions
from calib.checks.data.tension import Tension
from calib.checks.emulator.stability import Stability
from calib.checks.emulator.validation import EmulatorValidation
from calib.checks.mixture.closure import MixtureClosure
from calib.checks.mixture.findings import MixtureFindings
from calib.checks.mixture.sensitivity import ConstraintInfluence, MixtureChanges
from calib.checks.robustness.closure import Closure
from calib.checks.robustness.prior_sensitivity import PriorSensitivity
from calib.core.checks import ByExperiment, Finding
from calib.fitting.budget import ErrorBudget
from calib.fitting.curves import Curves
from calib.fitting.settling.verdicts import ModelError
from calib.planning.gain import Gain
from calib.planning.history import HistoryMatch
from calib.planning.more_simulation import Advice
from calib.planning.sobol import Sobol
from calib.report.blocks import Block, Plot, Section
from calib.report.parts import drivers, mixture
from calib.report.parts.average import weight_blocks
from calib.report.parts.closure import closure_blocks
from calib.report.parts.curves import curve_blocks
from calib.report.parts.emulator import emulator_blocks
from calib.report.parts.history import history_blocks
from calib.report.parts.model_error import budget_blocks, fitted_error_blocks, model_error_blocks
from calib.report.parts.more_simulation import more_simulation_blocks
from calib.report.parts.outside import outside_blocks
from calib.report.parts.predictions import prediction_blocks
from calib.report.parts.stability import stability_blocks
from calib.report.style import titled

_MOCK_MIXTURES = "Each fit draws a population from the prior, and constraints from that population."

SECTIONS: dict[type[Finding], Mapping[str, Callable[..., Iterable[Block]]]] = {
    ModelWeights: {"Weights": weight_blocks},
    ModelError: {"Model error": model_error_blocks},
    Curves: {"Curves": curve_blocks},
    Predictions: {"Predictions and data": prediction_blocks, "The fitted model error": fitted_error_blocks},
    OutsideResults: {"Outside results": outside_blocks},
    ErrorBudget: {"Error budget": budget_blocks},
    EmulatorValidation: {"Emulator": emulator_blocks},
    Stability: {"Stability against the emulator": stability_blocks},
    Closure: {"Closure": closure_blocks},
    PriorSensitivity: {"Sensitivity to the prior": drivers.prior_blocks},
    Influence: {"Influence of each measurement": drivers.influence_blocks},
    Tension: {"Tension between data sets": drivers.tension_blocks},
    Sobol: {"What moves each observable": drivers.sobol_blocks},
    Gain: {"What to measure next": drivers.gain_blocks},
    Advice: {"Would more simulation help?": more_simulation_blocks},
    HistoryMatch: {"History matching": history_blocks},
    MixtureFindings: {
        "Constraints": mixture.constraint_blocks,
        "The mixture": mixture.mixture_blocks,
        "Derived quantities": mixture.derived_blocks,
        "Predictions against the result": mixture.benchmark_blocks,
        "Influence of each constraint": mixture.left_out_blocks,
    },
    MixtureClosure: {"Closure": partial(closure_blocks, method=_MOCK_MIXTURES)},
    MixtureChanges: {"Sensitivity to the prior": mixture.changes_blocks},
    ConstraintInfluence: {"What drives the result": mixture.changes_blocks},
}


def sections_of(
    findings: Mapping[str, Finding], keywords: Mapping[type[Finding], Mapping[str, Any]] | None = None
) -> Iterator[Section]:
    """`keywords` are those for the blocks of each kind of finding."""
    for name, finding in findings.items():
        for experiment, part in [
            ("", finding),
            *(finding.parts.items() if isinstance(finding, ByExperiment) else ()),
        ]:
            # A finding from outside the package brings its own sections.
            yield from (replace(section, finding=name) for section in getattr(part, "sections", tuple)())
            given = (keywords or {}).get(type(part), {})
            for title, blocks_of in SECTIONS.get(type(part), {}).items():
                if blocks := [_of_experiment(block, experiment) for block in blocks_of(part, **given)]:
                    yield Section(titled(title, experiment), blocks, name)


def _of_experiment(block: Block, experiment: str) -> Block:
    return replace(block, name=titled(block.name, experiment)) if isinstance(block, Plot) else block
