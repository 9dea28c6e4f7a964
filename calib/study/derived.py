"""Quantities computed from the parameters, which join them in the posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calib.core.arrays import Array, Points, as_points
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.posterior import Posterior, Quantity
from calib.core.prediction import ForwardModel
from calib.fitting.calibration import Calibration
from calib.inference.diagnostics import ess_and_r_hat
from calib.runtime.composition import Composed, Joined
from calib.runtime.functions import BoundFunction, as_model


@dataclass(frozen=True)
class Derived:
    """Further quantities for the posterior.

    Args:
        function: Takes parameters as a model does, and returns a mapping from new names to arrays. It may also
            take predicted observables: each as an argument of its name, or all as the mapping `predicted`. A forward
            model will do too. An emulator's uncertainty is included.
        quantities: The label and unit of each new name.
    """

    function: Callable[..., Any] | ForwardModel
    quantities: Mapping[str, Quantity] = field(default_factory=dict)

    def model(self, probe: Mapping[str, Array], predicted: Joined) -> ForwardModel:
        model: ForwardModel
        if callable(self.function) and not isinstance(self.function, ForwardModel):
            bound = BoundFunction.bind(self.function, list(probe), predicted.observables)
            model = Composed.probe(bound, predicted, probe)
        else:
            model = as_model(self.function, probe)
        origin = getattr(model, "origin", None)
        if taken := [name for name in model.observables if name in probe]:
            raise InputError(f"returns {listing(taken)}, the name of a parameter", file=origin)
        for name in self.quantities:
            if name not in model.observables:
                raise InputError(
                    f"returns no {name!r}", file=origin, remedy=did_you_mean(name, model.observables)
                )
        return model

    def extend(self, calibration: Calibration, posterior: Posterior, seed: int) -> Posterior:
        """The posterior with every quantity that is finite at all of its draws."""
        assert calibration.derived
        with np.errstate(all="ignore"):
            values = calibration.quantities.draw(
                calibration.parameters.points(posterior.draws), np.random.default_rng([seed, 3])
            )
        draws = as_points(values, calibration.derived.observables)
        chains = {
            name: values.reshape(posterior.chains.shape[:2])
            for name, values in draws.items()
            if np.isfinite(values).all()
        }
        old, measured = (
            posterior.diagnostics,
            {name: ess_and_r_hat(values) for name, values in chains.items()},
        )
        # Resampled draws repeat, so they look better than the sampler knows them to be.
        most = np.inf if old.markov else min(old.ess.values())
        diagnostics = replace(
            old,
            ess={**old.ess, **{name: float(np.minimum(ess, most)) for name, (ess, _) in measured.items()}},
            r_hat={**old.r_hat, **{name: r_hat for name, (_, r_hat) in measured.items()}},
        )
        return replace(
            posterior,
            names=(*posterior.names, *chains),
            chains=np.dstack([posterior.chains, *chains.values()]),
            diagnostics=diagnostics,
            quantities={
                **posterior.quantities,
                **{name: self.quantities.get(name, Quantity()) for name in chains},
            },
        )


def drawn(model: ForwardModel, points: Points, seed: int) -> dict[str, Array]:
    """Each quantity at each point, with the model's uncertainty."""
    rng = np.random.default_rng([seed, 3])
    with np.errstate(all="ignore"):
        draws = model.draw(points, rng) if isinstance(model, Composed) else model.predict(points).draw(rng)
    return as_points(draws, model.observables)
