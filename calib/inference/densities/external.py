"""Someone else's posterior samples as a likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from calib.core.arrays import Array, Points, as_matrix, point_count, positions
from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing, located
from calib.core.files import content_hash
from calib.core.likelihood import Likelihood
from calib.core.parameters import Parameters
from calib.core.prediction import ForwardModel
from calib.core.student import StudentT, sobol
from calib.formats.tables.reader import TableSource, read_table
from calib.inference.densities.chaining import chain, tabulated, weight_column

_NODES, _WIDENING = 64, 1.5
"""The nodes of the integral over a model's own error, and the factor on the samples' covariance in the normal
that places them."""


@dataclass(frozen=True, eq=False)
class External:
    """Posterior samples of parameters or derived quantities. Their density, normalised, is the likelihood.

    That takes their prior as flat in these quantities; if it was not, put its inverse into the weights.

    Args:
        samples: A file, a DataFrame, or a mapping from names to columns.
        columns: The column of each of the study's names that the table calls otherwise.
        weights: The column of weights: by default `weight` or `weights`, if there is one; "" for none.
        name: Names it in messages.
    """

    samples: TableSource
    columns: Mapping[str, str] | None = None
    weights: str | None = None
    name: str = ""

    def likelihood(
        self, parameter_names: Sequence[str], derived: ForwardModel | None = None
    ) -> "ExternalLikelihood":
        """Read the samples, and fit their density.

        Args:
            parameter_names: The study's parameters.
            derived: The model of its derived quantities, if it has any.

        Returns:
            The likelihood of the columns that match a parameter or a derived quantity. Its `notices` name the rest.
        """
        place = f"external.{self.name}" if self.name else "external"
        known, given = (*parameter_names, *(derived.observables if derived else ())), self.columns or {}
        with located(None, place):
            table = read_table(self.samples)
            for name in given:
                if name not in known:
                    cause = f"`columns` names {name!r}, which is neither a parameter nor a derived quantity"
                    raise InputError(cause, remedy=did_you_mean(name, known))
            taken = (*given.values(), self.weights)
            matched = {name: name for name in known if name in table and name not in taken} | dict(given)
            if not matched:
                raise InputError(
                    f"none of its columns ({listing(table.names)}) is a parameter or a derived quantity",
                    file=table.source,
                    remedy=f'Match them with columns = {{ NAME = "column" }}. The names are: {listing(known, 12)}.',
                )
            used = tuple(matched.values())
            posterior = tabulated(table, used, self.weights)
            density = chain(posterior, matched)
        notices = [replace(notice, message=f"{place}: {notice.message}") for notice in density.notices]
        if ignored := [
            name for name in table.names if name not in ("", *used, weight_column(table, used, self.weights))
        ]:
            message = f"{place} uses {listing(matched)}, and ignores the columns {listing(ignored, 12)}."
            notices.append(
                Check("inputs", "warn", message, "If one of them is meant, match it with `columns`.")
            )
        draws, needed = posterior.draws, derived if matched.keys() - set(parameter_names) else None
        spread = _WIDENING * np.atleast_2d(np.cov(draws.T))
        envelope = StudentT.normal(draws.mean(axis=0), spread + 1e-9 * np.diag(np.diag(spread)))
        return ExternalLikelihood(density, needed, envelope, content_hash(matched, draws), tuple(notices))


@dataclass(frozen=True, eq=False)
class ExternalLikelihood(Likelihood):
    """A `density` of parameters and of observables of `derived`, averaged over that model's own error."""

    density: Parameters
    derived: ForwardModel | None
    envelope: StudentT
    content: str
    notices: tuple[Check, ...] = ()

    @property
    def moments(self) -> tuple[Array, Array]:
        """The samples' mean and covariance."""
        return self.envelope.mean, self.envelope.scale / _WIDENING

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

    def log_likelihood(self, points: Points) -> Array:
        """Minus infinity where a derived quantity has no value."""
        names = self.density.names
        if self.derived is None:
            return self.density.log_density(as_matrix(points, names))
        prediction = self.derived.predict(points).select(self._predicted)
        values = as_matrix({**points, **dict(zip(self._predicted, prediction.mean.T, strict=True))}, names)
        logs, defined = np.full(point_count(points), -np.inf), np.isfinite(values).all(axis=1)
        if prediction.covariance is None or not prediction.sd.any():
            logs[defined] = self.density.log_density(values[defined])
        else:
            errors, columns = np.zeros((*values.shape, len(names))), positions(self._predicted, names)
            errors[:, columns[:, None], columns] = prediction.covariance.dense()
            defined &= np.isfinite(errors).all(axis=(1, 2))
            logs[defined] = self._blurred(values[defined], errors[defined])
        return logs

    def _blurred(self, values: Array, errors: Array) -> Array:
        """The log density averaged over the model's `errors`, by quadrature.

        The nodes follow the product of the model's normal and the envelope, whichever is the narrower.
        """
        size, spread = values.shape[1], self.envelope.scale
        sd, offsets = np.sqrt(np.diag(spread)), (self.envelope.mean - values)[:, :, None]
        inverse = np.linalg.inv(errors + spread)
        gain = errors @ inverse
        variances, axes = np.linalg.eigh(gain @ spread / np.outer(sd, sd))
        # The symmetric root varies smoothly from point to point, as the eigenvectors do not.
        roots = sd[:, None] * (axes * np.sqrt(variances.clip(0))[:, None]) @ axes.transpose(0, 2, 1)
        half = special.ndtri(sobol(_NODES // 2, size, np.random.default_rng(0)))
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        nodes = (values[:, :, None] + gain @ offsets + roots @ np.vstack([half, -half]).T).transpose(0, 2, 1)
        flat = nodes.reshape(-1, size)
        ratios = (self.density.log_density(flat) - self.envelope.log_density(flat)).reshape(-1, _NODES)
        squared = (offsets * (inverse @ offsets)).sum(axis=(1, 2))
        overlap = (np.linalg.slogdet(inverse / (2 * np.pi))[1] - squared) / 2
        return np.asarray(overlap + np.logaddexp.reduce(ratios, axis=1) - np.log(_NODES))
