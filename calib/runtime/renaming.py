"""From the study's parameters to a model's own: other names, or a function of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from calib.core.arrays import Array, Points, as_matrix, as_points, point_count
from calib.core.files import content_hash
from calib.core.prediction import Cotangent, Differentiable, ForwardModel, Prediction, Pullback
from calib.runtime.differences import Stencil
from calib.runtime.functions import FunctionModel


@dataclass(frozen=True)
class Renaming:
    names: Mapping[str, str] = field(default_factory=dict)
    """The study's name for each of the model's parameters, where they differ."""

    inputs: ForwardModel | None = None
    """A function whose observables are parameters of the model."""
    stencil: Stencil | None = field(default=None, compare=False)
    """The steps in its parameters that give its derivatives. None if it is a solver, whose calls are too dear."""

    def with_inputs(self, inputs: FunctionModel, probe: Points) -> "Renaming":
        """`probe` holds a few points of the prior."""
        stencil = Stencil.around(as_matrix(self.own_points(probe), inputs.parameters))
        return replace(self, inputs=inputs, stencil=None if inputs.function.may_fail else stencil)

    @property
    def computed(self) -> tuple[str, ...]:
        return self.inputs.observables if self.inputs else ()

    def __call__(self, own: str) -> str:
        """The study's name. One that is computed is told apart from any parameter of the study."""
        return f"{own} (from inputs)" if own in self.computed else self.names.get(own, own)

    def named(self, points: Points) -> dict[str, ArrayLike]:
        return {**points, **{own: points[name] for own, name in self.names.items()}}

    def own_points(self, points: Points) -> Points:
        """The study's points under the model's names."""
        named = self.named(points)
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
        smooth = isinstance(model, Differentiable) and (self.stencil or not self.inputs)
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
        own, ruled_out = self._harmless(self.renaming.own_points(points))
        return ruled_out(self.model.predict(own))

    def _harmless(self, own: Points) -> tuple[Points, Callable[[Prediction], Prediction]]:
        """A point without inputs is ruled out, and the model is asked about a harmless one in its place."""
        if not self.renaming.inputs:
            return own, lambda prediction: prediction
        impossible = np.asarray(np.isinf(as_matrix(own, self.renaming.computed)).any(axis=1))
        placeholders = {name: np.where(impossible, 1.0, own[name]) for name in self.renaming.computed}
        return {**own, **placeholders}, lambda found: replace(
            found, mean=np.where(impossible[:, None], np.inf, found.mean)
        )


@dataclass(frozen=True)
class _RenamedDifferentiable(_Renamed):
    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        renaming, inputs = self.renaming, self.renaming.inputs
        named = renaming.named(points)
        if inputs and renaming.stencil:
            values, slopes = renaming.stencil.derivatives(
                lambda matrix: np.broadcast_to(
                    inputs.predict(as_points(matrix, inputs.parameters) or named).mean,
                    (len(matrix), len(inputs.observables)),
                ),
                np.broadcast_to(
                    as_matrix(named, inputs.parameters), (point_count(named), len(inputs.parameters))
                ),
            )
            named |= as_points(values, renaming.computed)
        own, ruled_out = self._harmless(named)
        prediction, pullback = cast(Differentiable, self.model).predict_with_pullback(own)

        def renamed_pullback(sensitivity: Cotangent) -> dict[str, Array]:
            by_own, gradient = pullback(sensitivity), dict[str, Array]()
            parts = [(name, part) for name, part in by_own.items() if name not in renaming.computed]
            if inputs:
                by_inputs = np.einsum("pio,po->pi", slopes, as_matrix(by_own, renaming.computed))
                parts += as_points(by_inputs, inputs.parameters).items()
            for name, part in parts:
                name = renaming.names.get(name, name)
                gradient[name] = gradient.get(name, 0.0) + part
            return gradient

        return ruled_out(prediction), renamed_pullback
