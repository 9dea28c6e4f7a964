"""Someone else's posterior samples as a likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from calib.core.arrays import Array, Points, as_matrix, point_count, positions
from calib.core.checks import Check
from calib.core.files import content_hash
from calib.core.likelihood import Likelihood
from calib.core.parameters import Parameters
from calib.core.prediction import ForwardModel
from calib.core.student import StudentT, sobol
from calib.inference.densities.their_likelihood import TheirLikelihood

_NODES, _WIDENING = 64, 1.5
"""The nodes of the integral over a model's own error, and the factor on the samples' covariance in the normal
that places them."""


@dataclass(frozen=True, eq=False)
class ExternalLikelihood(Likelihood):
    """A likelihood of parameters and of observables of `derived`, averaged over that model's own error."""

    theirs: TheirLikelihood
    derived: ForwardModel | None
    content: str
    notices: tuple[Check, ...] = ()
    name: str = ""

    @property
    def label(self) -> str:
        return f"external.{self.name}" if self.name else "external"

    @property
    def density(self) -> Parameters:
        """That of the samples, with their prior in it."""
        return self.theirs.density

    @property
    def moments(self) -> tuple[Array, Array]:
        """The mean and covariance of the measurement."""
        return self.theirs.moments

    @property
    def compared(self) -> tuple[str, ...]:
        """The quantities of `differences`."""
        return self.density.names

    @property
    def _predicted(self) -> list[str]:
        return [name for name in self.density.names if self.derived and name in self.derived.observables]

    @property
    def parameters(self) -> tuple[str, ...]:
        direct = [name for name in self.density.names if name not in self._predicted]
        return tuple(dict.fromkeys((*direct, *(self.derived.parameters if self.derived else ()))))

    @property
    def fingerprint(self) -> str:
        return content_hash(self.content, getattr(self.derived, "fingerprint", ""))

    def _predict(self, points: Points) -> tuple[Array, Array | None]:
        """The samples' quantities at each point, and the covariance of their error, if they have one."""
        names = self.density.names
        if self.derived is None:
            return as_matrix(points, names), None
        prediction = self.derived.predict(points).select(self._predicted)
        values = as_matrix({**points, **dict(zip(self._predicted, prediction.mean.T, strict=True))}, names)
        if prediction.covariance is None or not prediction.sd.any():
            return values, None
        errors, columns = np.zeros((*values.shape, len(names))), positions(self._predicted, names)
        errors[:, columns[:, None], columns] = prediction.covariance.dense()
        return values, errors

    def places(self, points: Points, rng: np.random.Generator) -> tuple[Array, Array]:
        """Where each point lies among the samples, and the model's own error there. Both are (points, quantities)."""
        values, errors = self._predict(points)
        return values, np.zeros(values.shape) if errors is None else np.sqrt(np.einsum("pii->pi", errors))

    def differences(self, points: Points, repeats: int, rng: np.random.Generator) -> Array:
        """Draws of the measurement minus the prediction, as (repeats, points, compared). NaN where there is none."""
        values, errors = self._predict(points)
        with np.errstate(invalid="ignore"):
            found = rng.choice(self.theirs.draws, (repeats, len(values))) - values
            if errors is not None:
                variances, axes = np.linalg.eigh(np.nan_to_num(errors, posinf=0, neginf=0))
                steps = np.sqrt(variances.clip(0)) * rng.standard_normal(found.shape)
                found += np.einsum("pij,rpj->rpi", axes, steps)
        return np.where(np.isfinite(found), found, np.nan)

    def log_likelihood(self, points: Points) -> Array:
        """Minus infinity where a derived quantity has no value."""
        values, errors = self._predict(points)
        logs, defined = np.full(point_count(points), -np.inf), np.isfinite(values).all(axis=1)
        if errors is None:
            logs[defined] = self.theirs.log_density(values[defined])
        else:
            defined &= np.isfinite(errors).all(axis=(1, 2))
            logs[defined] = self._blurred(values[defined], errors[defined])
        return logs

    def _blurred(self, values: Array, errors: Array) -> Array:
        """The log density averaged over the model's `errors`, by quadrature.

        The nodes follow the product of the model's normal and the envelope, whichever is the narrower.
        """
        centre, spread = self.moments
        envelope = StudentT.normal(centre, _WIDENING * spread + 1e-9 * np.diag(np.diag(spread)))
        size, spread = values.shape[1], envelope.scale
        sd, offsets = np.sqrt(np.diag(spread)), (envelope.mean - values)[:, :, None]
        inverse = np.linalg.inv(errors + spread)
        gain = errors @ inverse
        variances, axes = np.linalg.eigh(gain @ spread / np.outer(sd, sd))
        # The symmetric root varies smoothly from point to point, as the eigenvectors do not.
        roots = sd[:, None] * (axes * np.sqrt(variances.clip(0))[:, None]) @ axes.transpose(0, 2, 1)
        half = special.ndtri(sobol(_NODES // 2, size, np.random.default_rng(0)))
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        nodes = (values[:, :, None] + gain @ offsets + roots @ np.vstack([half, -half]).T).transpose(0, 2, 1)
        flat = nodes.reshape(-1, size)
        ratios = (self.theirs.log_density(flat) - envelope.log_density(flat)).reshape(-1, _NODES)
        squared = (offsets * (inverse @ offsets)).sum(axis=(1, 2))
        overlap = (np.linalg.slogdet(inverse / (2 * np.pi))[1] - squared) / 2
        return np.asarray(overlap + np.logaddexp.reduce(ratios, axis=1) - np.log(_NODES))
