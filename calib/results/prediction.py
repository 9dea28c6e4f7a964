"""What a stored emulator predicts, averaged over a posterior."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from calib.checks.emulator.extrapolation import judge_extrapolation
from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean
from calib.emulation.emulator import Emulator
from calib.emulation.storage import load_emulator
from calib.fitting.curves import QUANTILES
from calib.results.origin import origin_of_result
from calib.results.overlays import open_findings, open_table

if TYPE_CHECKING:
    from pandas import DataFrame

_DRAWS = 4000


def predict(emulator: Emulator | str | Path, posterior: Any, *, with_noise: bool = False) -> "DataFrame":
    """A row for each observable of `emulator`: its mean, sd and central intervals over `posterior`.

    That may be a `Result`, a results folder, a `Posterior` or a table of samples. The emulator's error is included,
    and `with_noise` adds the scatter of one run. A failed result, or one outside the design, raises a warning.
    """
    table, checks = posterior_prediction(emulator, posterior, with_noise)
    for check in checks:
        warnings.warn(f"{check.status} {check.name}: {check.message}", stacklevel=2)
    return table


def posterior_prediction(
    emulator: Emulator | str | Path, source: Any, with_noise: bool
) -> tuple["DataFrame", list[Check]]:
    """The table, and the verdicts that did not pass."""
    from pandas import DataFrame

    model = load_emulator(emulator) if isinstance(emulator, str | Path) else emulator
    findings = open_findings(source) or open_table(source, model.parameters)
    rng, posterior = np.random.default_rng(0), findings.posterior
    identity = origin_of_result(findings)
    draws = posterior.subsample(_DRAWS, rng)
    known = {name: np.full(len(draws), value) for name, value in (identity.fixed if identity else {}).items()}
    known |= dict(zip(posterior.names, draws.T, strict=True))
    for name in model.parameters:
        if identity and name in identity.indirect:
            raise InputError(
                f"the study gives its model's {name!r} through `parameters` or `inputs`, which a result does not hold",
                remedy="Name the observables in the study's `hold_out`, and run `calib report`.",
            )
        if name not in known and name not in model.constant_parameters:
            raise InputError(
                f"the emulator needs {name!r}, which the posterior does not hold",
                remedy=f"{did_you_mean(name, known)} A derived quantity of that name would do.",
            )
    points = {name: known[name] for name in model.parameters if name in known}
    prediction = model.predict(points)
    errors = np.hypot(prediction.sd, model.run_noise(points)) if with_noise else prediction.sd
    quantiles = np.quantile(prediction.mean + errors * rng.standard_normal(errors.shape), QUANTILES, axis=0)
    ends = ("central95_low", "central68_low", "median", "central68_high", "central95_high")
    columns = {
        "mean": prediction.mean.mean(axis=0),
        "sd": np.sqrt(prediction.mean.var(axis=0) + np.mean(errors**2, axis=0)),
        "emulator_sd": model.predict(
            {name: np.median(values, keepdims=True) for name, values in points.items()}
        ).sd[0],
        **dict(zip(ends, quantiles, strict=True)),
    }
    checks = [check for check in findings.checks if check.status == "fail"]
    if identity and identity.added:
        message = "These are the bare model's values, and this result says that the model misses its data."
        checks.append(
            Check(
                "model_error",
                "warn",
                message,
                "For true values, list the observables under `predict` in [data].",
            )
        )
    if (check := judge_extrapolation(model, points)).status != "pass":
        checks.append(check)
    return DataFrame(columns, index=list(prediction.observables)).rename_axis("observable"), checks
