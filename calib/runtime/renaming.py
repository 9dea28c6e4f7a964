"""From the study's parameters to a model's own: other names, or a function of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from calib.core.arrays import Array, Points, as_matrix, as_points
from calib.core.files import content_hash
from calib.core.prediction import Cotangent, Differentiable, ForwardModel, Prediction, Pullback


@dataclass(frozen=True)
class Renaming:
    names: Mapping[str, str] = field(default_factory=dict)
    """The study's name for each of the model's parameters, where they differ."""

    inputs: ForwardModel | None = None
    """A function whose observables are parameters of the model."""

    @property
    def computed(self) -> tuple[str, ...]:
        return self.inputs.observables if self.inputs else ()

    def __call__(self, own: str) -> str:
        """The study's name. One that is computed is told apart from any parameter of the study."""
        return f"{own} (from inputs)" if own in self.computed else self.names.get(own, own)

    def own_points(self, points: Points) -> Points:
        """The study's points under the model's names."""
        named = {**points, **{own: points[name] for own, name in self.names.items()}}
        return named | as_points(self.inputs.predict(named).mean, self.computed) if self.inputs else named

    def parameters(self, own: Sequence[str]) -> tuple[str, ...]:
        """The study's parameters on which these depend."""
        direct = [
            *(name for name in own if name not in self.computed),
            *(self.inputs.parameters if self.inputs else ()),
        ]
        return tuple(dict.fromkeys(self.names.get(name, name) for name in direct))

    def apply(self, model: ForwardModel) -> ForwardModel:
        if not (self.names or self.inputs):
            return model
        smooth = isinstance(model, Differentiable) and not self.inputs
        return (_RenamedDifferentiable if smooth else _Renamed)(model, self)


@dataclass(frozen=True)
class _Renamed:
    model: ForwardModel
    renaming: Renaming

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.renaming.parameters(self.model.parameters)

    @property
    def observables(self) -> tuple[str, ...]:
        return self.model.observables

    @property
    def fingerprint(self) -> str:
        parts = (getattr(part, "fingerprint", "") for part in (self.model, self.renaming.inputs))
        return content_hash(dict(self.renaming.names), *parts)

    def predict(self, points: Points) -> Prediction:
        own = self.renaming.own_points(points)
        if not self.renaming.inputs:
            return self.model.predict(own)
        # A point without inputs is ruled out, and the model is asked about a harmless one in its place.
        impossible = np.asarray(np.isinf(as_matrix(own, self.renaming.computed)).any(axis=1))
        placeholders = {name: np.where(impossible, 1.0, own[name]) for name in self.renaming.computed}
        prediction = self.model.predict({**own, **placeholders})
        return replace(prediction, mean=np.where(impossible[:, None], np.inf, prediction.mean))


@dataclass(frozen=True)
class _RenamedDifferentiable(_Renamed):
    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        model = cast(Differentiable, self.model)
        prediction, pullback = model.predict_with_pullback(self.renaming.own_points(points))

        def renamed_pullback(sensitivity: Cotangent) -> dict[str, Array]:
            gradient: dict[str, Array] = {}
            for own, part in pullback(sensitivity).items():
                name = self.renaming(own)
                gradient[name] = gradient.get(name, 0.0) + part
            return gradient

        return prediction, renamed_pullback
