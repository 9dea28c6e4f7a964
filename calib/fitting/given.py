"""What uncertain models predict, given the fitted data. The data tell of an emulator's error too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from calib.core.arrays import Array, Points, as_matrix, as_points, point_count, positions
from calib.core.files import content_hash
from calib.core.likelihood import Likelihood
from calib.core.prediction import DenseCovariance, ForwardModel, Prediction
from calib.fitting.blocks import MOST_ENTRIES, TermBlock
from calib.fitting.conditioning import OutsideMeasurements
from calib.fitting.linear import solved
from calib.fitting.term import Term
from calib.inference.densities.external import ExternalLikelihood
from calib.runtime.composition import Composed, Joined
from calib.runtime.functions import BoundFunction


@dataclass(frozen=True, eq=False)
class _GivenData:
    """Some `observables` of one term's model, given the data of its block."""

    block: TermBlock
    term: Term
    observables: tuple[str, ...]

    @cached_property
    def _model(self) -> ForwardModel:
        return self.block.model_with(
            {self.term: tuple(dict.fromkeys((*self.term.data.observables, *self.observables)))}
        )

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._model.parameters, *self.block.likelihood.parameters)))

    @property
    def fingerprint(self) -> str:
        return content_hash(self.block.likelihood.fingerprint, self.observables)

    def predict(self, points: Points) -> Prediction:
        matrix = as_matrix(points, self.parameters)
        batches = np.array_split(
            matrix, min(len(matrix), 1 + len(matrix) * len(self.block.data) ** 2 // MOST_ENTRIES)
        )
        means, covariances = zip(
            *(self._moments(as_points(batch, self.parameters)) for batch in batches), strict=True
        )
        return Prediction(self.observables, np.vstack(means), DenseCovariance(np.vstack(covariances)))

    def _moments(self, points: Points) -> tuple[Array, Array]:
        whole, block = self._model.predict(points), self.block
        assert whole.covariance is not None
        fitted = positions(block.data.observables, whole.observables)
        own, covariance = block.rows(self.term, self.observables, whole.observables), whole.covariance.dense()
        with np.errstate(invalid="ignore"):
            residuals, total = block.likelihood.misfit(points)
        cross, residuals = covariance[:, fitted[:, None], own], np.nan_to_num(residuals, posinf=0, neginf=0)
        return _updated(whole.mean[:, own], covariance[:, own[:, None], own], cross, total, residuals)


def _updated(
    mean: Array, covariance: Array, cross: Array, total: Array, residuals: Array
) -> tuple[Array, Array]:
    """A normal distribution after a measurement with these `residuals`, their covariance, and their `cross` with it."""
    gain = solved(total, cross).mT
    left, diagonal = covariance - gain @ cross, np.arange(mean.shape[1])
    left[:, diagonal, diagonal] = (
        np.maximum(left[:, diagonal, diagonal], 0) + 1e-9 * covariance[:, diagonal, diagonal]
    )
    return mean + (gain @ residuals[..., None])[..., 0], (left + left.mT) / 2


@dataclass(frozen=True, eq=False)
class _GivenSamples:
    """A `model`, given outside results that measure its observables. Each counts as its mean and covariance."""

    model: ForwardModel
    outside: Sequence[ExternalLikelihood]

    @property
    def observables(self) -> tuple[str, ...]:
        return self.model.observables

    @property
    def parameters(self) -> tuple[str, ...]:
        direct = (
            name for each in self.outside for name in each.density.names if name not in self.observables
        )
        return tuple(dict.fromkeys((*self.model.parameters, *direct)))

    @property
    def fingerprint(self) -> str:
        return content_hash(getattr(self.model, "fingerprint", ""), *(each.content for each in self.outside))

    def predict(self, points: Points) -> Prediction:
        prediction = self.model.predict(points)
        if prediction.covariance is None or not self.outside:
            return prediction
        mean, covariance = prediction.mean, np.nan_to_num(prediction.covariance.dense())
        for each in self.outside:
            names, (centre, spread) = each.density.names, each.moments
            picks = (
                np.array(names, dtype=object)[:, None] == np.array(self.observables, dtype=object)
            ).astype(float)
            residuals = centre - as_matrix({**points, **as_points(mean, self.observables)}, names)
            cross, residuals = picks @ covariance, np.nan_to_num(residuals, posinf=0, neginf=0)
            mean, covariance = _updated(mean, covariance, cross, cross @ picks.T + spread, residuals)
        return Prediction(self.observables, mean, DenseCovariance(covariance))


@dataclass(frozen=True)
class _Carrying(BoundFunction):
    """A function that also returns the outputs that it is offered, so that their joint error can be followed."""

    taken: tuple[str, ...] = ()
    """The outputs that the function itself takes."""

    def columns(self, points: Points, outputs: Mapping[str, Array] = {}) -> dict[str, Array]:
        own = super().columns(points, {name: outputs[name] for name in self.taken})
        return own | {_carried(name, own): values for name, values in outputs.items()}


def _carried(name: str, derived: Sequence[str] | Mapping[str, Array]) -> str:
    return f"{name} (of the model)" if name in derived else name


@dataclass(frozen=True, eq=False)
class Quantities:
    """The models' observables and the derived quantities, as outside results and the posterior take them."""

    terms: Sequence[Term]
    blocks: Sequence[TermBlock]
    derived: ForwardModel | None
    further: Sequence[Likelihood]
    """The study's likelihoods besides those of its data."""
    probe: Points

    @cached_property
    def _outside(self) -> list[ExternalLikelihood]:
        """Those that measure a predicted quantity, in an order that the study's does not change."""
        found = [each for each in self.further if isinstance(each, ExternalLikelihood) and each.derived]
        return sorted(found, key=lambda each: each.content)

    @cached_property
    def _model(self) -> ForwardModel | None:
        """All that is needed, given the data. None if it is exact."""
        derived = self.derived
        taken = derived.function.outputs if isinstance(derived, Composed) else ()
        measured = [name for each in self._outside if each.derived for name in each.derived.observables]
        direct = [name for name in measured if not (derived and name in derived.observables)]
        offered = Joined.of({term.name: term.forward for term in self.terms}, derived)
        if (
            not (measured or taken)
            or offered.select([*measured, *taken]).predict(self.probe).covariance is None
        ):
            return None
        upstream = Joined.of({term.name: term.forward for term in self.terms}).select([*taken, *direct])
        upstream = replace(
            upstream, models=[self._given(index, upstream) for index in range(len(self.terms))]
        )
        if not (taken and isinstance(derived, Composed)):
            return replace(
                offered.select(measured), models=[*upstream.models, *offered.models[len(self.terms) :]]
            )
        own = derived.function
        function = _Carrying(
            own.function, own.parameters, upstream.observables, own.keywords, own.mapping, taken
        )
        carried = (_carried(name, derived.observables) for name in upstream.observables)
        return Composed(function, upstream, (*derived.observables, *carried))

    def _given(self, index: int, upstream: Joined) -> ForwardModel:
        term = self.terms[index]
        names = tuple(dict.fromkeys(name for owner, name in upstream.sources.values() if owner == index))
        block = next((block for block in self.blocks if term in block.terms), None)
        if names and block and term.forward.predict(self.probe).covariance is not None:
            return _GivenData(block, term, names)
        return term.forward

    @property
    def likelihoods(self) -> list[Likelihood]:
        """The further likelihoods. Each outside result is given the data and the results before it, so none counts an
        emulator's error as its own.
        """
        if not (self._outside and self._model):
            return list(self.further)
        given = {
            id(each): replace(each, derived=_GivenSamples(self._model, self._outside[:index]))
            for index, each in enumerate(self._outside)
        }
        return [given.get(id(each), each) for each in self.further]

    def measured_outside(self, term: Term, points: Points) -> OutsideMeasurements | None:
        """What outside results say of the observables of `term` itself, at draws of the parameters."""
        sources = Joined.of({each.name: each.forward for each in self.terms}, self.derived).sources
        own = {key: name for key, (owner, name) in sources.items() if owner == self.terms.index(term)}
        names, values, spreads = list[str | None](), [], []
        for each in self._outside:
            (centre, spread), columns = each.moments, each.density.names
            kept = [index for index, name in enumerate(columns) if name in own or name in points]
            names += [own.get(columns[index]) for index in kept]
            values += [
                centre[index] - (0 if columns[index] in own else points[columns[index]]) for index in kept
            ]
            spreads.append(spread[np.ix_(kept, kept)])
        if not (observables := tuple(dict.fromkeys(filter(None, names)))):
            return None
        picks = np.array([[name == each for each in observables] for name in names], dtype=float)
        return OutsideMeasurements(
            observables,
            picks,
            np.column_stack(np.broadcast_arrays(*values, np.zeros(point_count(points)))[:-1]),
            linalg.block_diag(*spreads),
        )

    def draw(self, points: Points, rng: np.random.Generator) -> Array:
        """The derived quantities at each point of a posterior, with what is left of the models' error."""
        derived, model = self.derived, self._model
        assert derived
        if isinstance(derived, Composed) and isinstance(model, Composed):
            names = derived.function.outputs
            given = _GivenSamples(model, self._outside).predict(points)
            outputs = given.select([_carried(name, derived.observables) for name in names]).draw(rng)
            return derived._at(points, outputs[:, None])[:, 0]
        if isinstance(derived, Composed):
            return derived.draw(points, rng)
        prediction = derived.predict(points)
        if prediction.covariance is not None and model and {*derived.observables} <= {*model.observables}:
            prediction = _GivenSamples(model, self._outside).predict(points).select(derived.observables)
        return prediction.draw(rng)
