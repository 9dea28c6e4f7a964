"""Everything that a study computed, ready to be drawn and stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from calib.checks.data.repeated_data import all_measurements
from calib.checks.learning import Update, learning_of
from calib.core.arrays import Array
from calib.core.checks import Aborted, Check, Finding, Skipped, Status, worst
from calib.core.marginals import Marginal
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.fitting.curves import CurveBands, Curves


@dataclass(frozen=True, eq=False)
class Findings:
    name: str
    variant: str
    posterior: Posterior
    """Derived quantities included."""
    marginals: Mapping[str, Marginal]
    prior_draws: Mapping[str, Array]
    extras: Mapping[str, Finding]
    """What each check found, by its name in summary.json."""
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        failed = {check.name: check.message for check in self.checks if check.status == "fail"}
        known = self.posterior.diagnostics
        measurements = all_measurements(self.calibration) if self.calibration else known.measurements
        if (failed, measurements) != (known.failed_checks, known.measurements):
            marked = replace(known, failed_checks=failed, measurements=measurements)
            object.__setattr__(self, "posterior", replace(self.posterior, diagnostics=marked))

    @property
    def checks(self) -> tuple[Check, ...]:
        return tuple(check for finding in self.extras.values() for check in finding.verdicts())

    @cached_property
    def learning(self) -> Mapping[str, Update]:
        """How far each quantity has left its prior, where that is known."""
        # A mixture's draws are of the next estimate. Their spread does not shrink, however well it is measured.
        return {} if "mixture" in self.extras else learning_of(self.posterior.points, self.prior_draws)

    @property
    def unmeasured(self) -> dict[str, Update]:
        """The quantities whose prior the data hardly change."""
        return {name: found for name, found in self.learning.items() if not found.learned}

    def entry(self, name: str) -> Any:
        """A finding as summary.json has it, which a stored result knows too. None if it is absent or was skipped."""
        found = self.extras.get(name)
        return None if found is None or isinstance(found, Skipped) else found.summary()

    @property
    def curves(self) -> Mapping[str, CurveBands]:
        return found.parts if isinstance(found := self.extras.get("curves"), Curves) else {}

    @property
    def headlines(self) -> list[str]:
        return [text for finding in self.extras.values() if (text := finding.headline())]

    def raise_if_aborted(self) -> None:
        for finding in self.extras.values():
            if isinstance(finding, Aborted):
                raise finding.error

    @property
    def status(self) -> Status:
        return worst(check.status for check in self.checks)
