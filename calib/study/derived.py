"""Quantities computed from the parameters, which join them in the posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.functions import BoundFunction, FunctionModel
from calib.core.parameters import Parameters
from calib.core.posterior import Posterior, Quantity
from calib.inference.diagnostics import bulk_ess, r_hat


@dataclass(frozen=True)
class Derived:
    function: Callable[..., Any]
    """Takes parameters as a model does, and returns a mapping from new names to arrays."""
    quantities: Mapping[str, Quantity] = field(default_factory=dict)

    def bind(self, probe: Mapping[str, Array]) -> BoundFunction:
        model = FunctionModel.probe(self.function, probe)
        if taken := [name for name in model.observables if name in probe]:
            raise InputError(f"returns {listing(taken)}, the name of a parameter", file=model.function.origin)
        for name in self.quantities:
            if name not in model.observables:
                raise InputError(
                    f"returns no {name!r}",
                    file=model.function.origin,
                    remedy=did_you_mean(name, model.observables),
                )
        return model.function

    def extend(
        self, function: BoundFunction, parameters: Parameters, posterior: Posterior
    ) -> tuple[Posterior, list[Check]]:
        columns = function.columns(parameters.points(posterior.draws))
        chains = {
            name: values.reshape(posterior.chains.shape[:2])
            for name, values in columns.items()
            if np.isfinite(values).all()
        }
        old = posterior.diagnostics
        # Resampled draws repeat, so they look better than the sampler knows them to be.
        most = np.inf if old.markov else min(old.ess.values())
        diagnostics = replace(
            old,
            ess={
                **old.ess,
                **{name: float(np.minimum(bulk_ess(values), most)) for name, values in chains.items()},
            },
            r_hat={**old.r_hat, **{name: r_hat(values) for name, values in chains.items()}},
        )
        extended = replace(
            posterior,
            names=(*posterior.names, *chains),
            chains=np.dstack([posterior.chains, *chains.values()]),
            diagnostics=diagnostics,
            quantities={
                **posterior.quantities,
                **{name: self.quantities.get(name, Quantity()) for name in chains},
            },
        )
        if lost := [name for name in columns if name not in chains]:
            message = f"Left out, because some posterior draws give no finite value: {listing(lost)}."
            return extended, [Check("derived", "warn", message, "Correct the function, or cut the priors.")]
        return extended, []
