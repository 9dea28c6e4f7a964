"""Further inputs of an emulator, which a user's function computes from the parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from calib.core.arrays import Array, Indices, Mask, as_matrix, as_points
from calib.core.errors import InputError, listing
from calib.core.files import content_hash
from calib.core.runs import RunTable
from calib.emulation.design import UnitCube, is_constant
from calib.runtime.differences import Stencil
from calib.runtime.functions import BoundFunction
from calib.runtime.pointwise import FAILURES, call, origin_of

MOST_FEATURES = 100
_FARTHEST = 3.0
"""How many of its ranges a feature may lie beyond the runs. The variance is vast there already, and a pole must not
overflow it."""
_KEPT_RUNS = 200


@dataclass(frozen=True, eq=False)
class Features:
    """The features that vary among the runs, each scaled to [0, 1] there. All but the `function` is stored."""

    cube: UnitCube
    """Of the parameters."""
    constants: tuple[tuple[str, float], ...]
    """The parameters that do not vary."""
    scaling: UnitCube
    """Of the features."""
    used: Mask
    """The parameters of `cube` on which a feature depends."""
    sample: tuple[Array, Array]
    """Some runs' points and features, by which a function is recognised."""
    origin: str
    function: Callable[..., Any] | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], runs: RunTable, cube: UnitCube) -> "Features":
        bound = _vectorised(function, runs.points)
        with np.errstate(all="ignore"):
            columns = bound.columns(runs.points)
        for name, values in columns.items():
            if not np.isfinite(values).all():
                raise InputError(
                    f"the feature {name!r} has no finite value at {runs.labels[np.argmin(np.isfinite(values))]} "
                    f"of {runs.source}",
                    file=bound.origin,
                    remedy="A feature must exist wherever there are runs.",
                )
        names = tuple(name for name, values in columns.items() if not is_constant(values[:, None])[0])
        if len(names) > MOST_FEATURES:
            raise InputError(
                f"gives {len(names)} features, and the limit is {MOST_FEATURES}",
                file=bound.origin,
                remedy="Keep the few quantities that the simulator responds to.",
            )
        values, unit = as_matrix(columns, names), cube.scale(runs.points)
        scaling = UnitCube(names, values.min(axis=0), np.ptp(values, axis=0))
        constants = tuple(
            (name, float(runs.points[name][0])) for name in runs.parameters if name not in cube.names
        )
        sample = unit[:_KEPT_RUNS], scaling.scale(columns)[:_KEPT_RUNS]
        origin = origin_of(function, short=True)
        features = cls(
            cube, constants, scaling, np.ones(len(cube.names), dtype=bool), sample, origin, function
        )
        # A function may take parameters that it ignores, and a step has no slope.
        swapped = [
            np.where(own, np.roll(unit, 1, axis=0), unit) for own in np.eye(len(cube.names), dtype=bool)
        ]
        here = features.at(unit)
        return replace(
            features, used=np.array([not np.array_equal(features.at(each), here) for each in swapped])
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.scaling.names

    @property
    def fingerprint(self) -> str:
        return content_hash(self.names, self.scaling.low, self.scaling.width, self.used, self.sample[1])

    def with_function(self, function: Callable[..., Any]) -> "Features":
        """Stored features with their function again, which must give the values that it gave."""
        restored, (unit, then) = replace(self, function=function), self.sample
        same = np.isclose(restored.at(unit), then, rtol=0, atol=1e-6).all(axis=0)
        if not same.all():
            raise InputError(
                f"gives other values of {listing(np.array(self.names, dtype=object)[~same])} than the emulator was "
                "fitted with",
                file=restored._bound.origin,
                remedy=f"Give it {self.origin} as that was then, or fit the emulator again.",
            )
        return restored

    def columns(self, inputs: str) -> Indices:
        """Which of the extended inputs are the "parameters", the "features" in place of those that they use, or "both"."""
        parameters = ~self.used if inputs == "features" else np.ones_like(self.used)
        return np.flatnonzero(np.r_[parameters, np.full(len(self.names), inputs != "parameters")])

    @cached_property
    def _bound(self) -> BoundFunction:
        if self.function is None:
            raise InputError(
                f"this emulator was fitted with the features of {self.origin}, and a stored emulator holds no code",
                remedy="Give it that function: as `features` under [emulator], as --features, or as "
                "load_emulator(path, features=...).",
            )
        return _vectorised(self.function, self._points(self.sample[0]))

    def _points(self, unit: Array) -> dict[str, Array]:
        return self.cube.points(unit) | {name: np.full(len(unit), value) for name, value in self.constants}

    def at(self, unit: Array) -> Array:
        """The scaled features at points of the parameters' cube; infinite where there is none."""
        with np.errstate(all="ignore"):
            columns = self._bound.columns(self._points(unit))
        if lacking := [name for name in self.names if name not in columns]:
            raise InputError(
                f"gives no feature {listing(lacking)}, which the emulator was fitted with",
                file=self._bound.origin,
            )
        return self.scaling.scale(columns)

    def require_values(self, unit: Array, values: Array) -> None:
        """Refuse a point within the box that lacks a feature. On its very edge there may be a pole."""
        lacking = np.isinf(values) & np.all((unit > 0) & (unit < 1), axis=1, keepdims=True)
        if lacking.any():
            row, column = np.argwhere(lacking)[0]
            point = as_points(self.cube.low + unit[[row]] * self.cube.width, self.cube.names)
            raise InputError(
                f"the feature {self.names[column]!r} has no finite value at "
                f"{', '.join(f'{name} = {value[0]:.6g}' for name, value in point.items())}",
                file=self._bound.origin,
                remedy="Give it one there, or keep the priors away with a [prior] constraint.",
            )

    def extend(
        self, unit: Array, gradients: bool = False, strict: bool = False
    ) -> tuple[Array, Callable[[Array], Array]]:
        """The points with their features appended, and the way back from derivatives by both to those by the points."""
        size = unit.shape[1]
        if not len(unit):
            return np.empty((0, size + len(self.names))), lambda by: by[:, :size]
        stencil = Stencil(np.full(size, 0.5), np.where(self.used & gradients, 1.0, 0.0))
        values, slopes = stencil.derivatives(self.at, unit)
        if strict:
            self.require_values(unit, values)
        bounded = values.clip(-_FARTHEST, 1 + _FARTHEST)

        def back(by: Array) -> Array:
            return np.asarray(
                by[:, :size] + np.einsum("pif,pf->pi", slopes, by[:, size:] * (bounded == values))
            )

        return np.hstack([unit, bounded]), back


@dataclass(frozen=True)
class _Looped:
    """A function of numbers, as one of arrays. Unlike a solver it costs little, so nothing is remembered."""

    function: Callable[..., Any]

    @property
    def __name__(self) -> str:
        return origin_of(self.function).removeprefix("the function ")

    def __call__(self, **columns: Array) -> Any:
        answers = []
        for point in zip(*(values.tolist() for values in columns.values()), strict=True):
            try:
                answers.append(call(self.function, **dict(zip(columns, point, strict=True))))
            except FAILURES as error:
                # Where arrays give NaN, numbers raise.
                answers.append(error)
        if all(isinstance(each, Exception) for each in answers):
            raise answers[0]
        names = next(each for each in answers if not isinstance(each, Exception))
        if not hasattr(names, "items"):
            return names
        return {
            name: [np.nan if isinstance(each, Exception) else each.get(name) for each in answers]
            for name in names
        }


def _vectorised(function: Callable[..., Any], points: Mapping[str, Array]) -> BoundFunction:
    """The function, called one point at a time if it is written for numbers: with `if`, or with `math`."""
    bound = BoundFunction.bind(function, list(points))
    if not bound.parameters:
        raise InputError("takes none of the run table's parameters", file=bound.origin)
    try:
        with np.errstate(all="ignore"):
            bound.require_batching(points)
    except (*FAILURES, TypeError):
        return replace(bound, function=_Looped(function))
    return bound
