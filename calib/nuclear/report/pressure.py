"""The pressure band that a posterior of K0, J0 and Z0 gives."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from calib.checks.findings import Findings
from calib.core.errors import InputError
from calib.core.settings import Settings
from calib.fitting.curves import Curve, CurveBands, Curves
from calib.nuclear.pressure import PARAMETERS, pressure_curve
from calib.report.blocks import Section
from calib.report.parts.curves import curve_blocks
from calib.report.settings import checked_by
from calib.runtime.composition import Joined

_DRAWS = 4000


def _check(options: Mapping[str, Any], study: Any, folder: Path) -> None:
    if not set(PARAMETERS) <= set(getattr(study, "parameters", ())):
        raise InputError(
            "the pressure band needs a study of K0, J0, Z0 and rho0", remedy="Remove this table."
        )


@checked_by(Settings, _check)
def sections(findings: Findings, options: Mapping[str, Any], folder: Path) -> list[Section]:
    calibration = findings.calibration
    assert calibration
    curve = Curve(
        pressure_curve, np.linspace(1.05, 4.6, 80), "pressure", "MeV/fm$^3$", r"$\rho/\rho_0$", log=True
    )
    posterior = calibration.parameters.points(calibration.free_draws(findings.posterior, _DRAWS))
    prior = {name: findings.prior_draws[name][:_DRAWS] for name in calibration.parameters.entries}
    bound = curve.bind(prior, Joined.of({}), [term.measured for term in calibration.terms if term.measured])
    return [
        Section(
            "Pressure band", list(curve_blocks(Curves({"pressure": CurveBands.of(bound, posterior, prior)})))
        )
    ]
