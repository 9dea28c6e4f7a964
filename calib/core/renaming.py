"""A forward model under other parameter names, so that one model can serve twice in a study."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from calib.core.arrays import Array, Points
from calib.core.prediction import Differentiable, ForwardModel, Prediction, Pullback, Sensitivity


@dataclass(frozen=True)
class Renamed:
    model: ForwardModel
    renames: Mapping[str, str]
    """From the model's name to the study's."""

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.renames.get(name, name) for name in self.model.parameters))

    @property
    def observables(self) -> tuple[str, ...]:
        return self.model.observables

    def predict(self, points: Points) -> Prediction:
        return self.model.predict(own_points(points, self.renames))


@dataclass(frozen=True)
class _RenamedDifferentiable(Renamed):
    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        model = cast(Differentiable, self.model)
        prediction, pullback = model.predict_with_pullback(own_points(points, self.renames))

        def renamed_pullback(sensitivity: Sensitivity) -> dict[str, Array]:
            gradient: dict[str, Array] = {}
            for own, part in pullback(sensitivity).items():
                name = self.renames.get(own, own)
                gradient[name] = gradient.get(name, 0.0) + part
            return gradient

        return prediction, renamed_pullback


def own_points(points: Points, renames: Mapping[str, str]) -> Points:
    """The study's points under the model's names."""
    return {**points, **{own: points[name] for own, name in renames.items()}}


def rename(model: ForwardModel, renames: Mapping[str, str]) -> ForwardModel:
    if not renames:
        return model
    return (_RenamedDifferentiable if isinstance(model, Differentiable) else Renamed)(model, renames)
