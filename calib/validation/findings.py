"""Everything that a study computed, ready to be drawn and stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from calib.core.arrays import Array
from calib.core.checks import Check, Status, worst
from calib.core.marginals import Marginal
from calib.core.posterior import Posterior

if TYPE_CHECKING:
    from calib.validation.calibration import Calibration
    from calib.validation.emulator import EmulatorValidation
    from calib.validation.predictive import Comparison


@dataclass(frozen=True, eq=False)
class Findings:
    name: str
    variant: str
    posterior: Posterior
    """Derived quantities included."""
    marginals: Mapping[str, Marginal]
    checks: tuple[Check, ...]
    prior_draws: Mapping[str, Array]
    calibration: "Calibration | None" = None
    comparisons: "tuple[Comparison, ...]" = ()
    """One for each term of the calibration."""
    emulators: "Mapping[str, EmulatorValidation]" = field(default_factory=dict)
    """By the name of the term."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """Values for other report sections. The mapping under "summary" goes into summary.json."""

    @property
    def status(self) -> Status:
        return worst(check.status for check in self.checks)
