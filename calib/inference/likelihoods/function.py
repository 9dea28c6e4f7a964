"""A user's own function as a likelihood."""

from dataclasses import dataclass, field

import numpy as np

from calib.core.arrays import Array, Points, point_count
from calib.core.files import content_hash
from calib.core.likelihood import Likelihood
from calib.runtime.composition import Joined, outputs_of
from calib.runtime.functions import BoundFunction


@dataclass(frozen=True)
class FunctionLikelihood(Likelihood):
    """A user's own log-likelihood. The evidence means something only if it is normalised."""

    function: BoundFunction
    upstream: Joined = field(default_factory=lambda: Joined.of({}))
    """The exact models whose observables it takes."""

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.function.parameters, *self.upstream.parameters)))

    @property
    def fingerprint(self) -> str:
        return content_hash(self.function.fingerprint, self.upstream.fingerprint)

    def log_likelihood(self, points: Points) -> Array:
        function, count = self.function, point_count(points)
        outputs = outputs_of(function, self.upstream, points) if function.outputs else {}
        possible = ~np.isinf(list(outputs.values())).any(axis=0) if outputs else slice(None)
        own, taken = [
            {name: np.broadcast_to(row, count)[possible] for name, row in part.items()}
            for part in (points, outputs)
        ]
        values = np.full(count, -np.inf)
        if values[possible].size:
            values[possible] = function.column(*function.call(own, taken), "the log-likelihood", -np.inf)
        self.require_defined(values, points, function.origin)
        return values
