"""A user's Python function as a forward model, and the calling convention that all such functions share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.core.arrays import Array, Points, as_matrix, as_points, point_count
from calib.core.errors import InputError, did_you_mean, located
from calib.core.files import content_hash
from calib.core.prediction import ForwardModel, Prediction
from calib.runtime.plugins import UserFunction
from calib.runtime.pointwise import Pointwise, call, origin_of

PREDICTED = "predicted"
"""The argument that takes the predicted observables, by name."""
FIRST = "the first argument"
TRIED_ALONE = (0, -1)
"""The rows of a probe that are tried alone. A running sum, or the use of one point, leaves the first right."""
_NONE: Mapping[str, Array] = {}


@dataclass(frozen=True)
class BoundFunction:
    """A function with the names of the parameters that it takes, each as a keyword holding a 1-D array."""

    function: Callable[..., Any]
    parameters: tuple[str, ...]
    outputs: tuple[str, ...] = ()
    """The observables of other models that it takes."""
    keywords: tuple[str, ...] = ()
    """The outputs that are arguments of their own."""
    mapping: str = ""
    """The argument that takes all of them."""

    @classmethod
    def bind(
        cls,
        function: Callable[..., Any],
        available: Sequence[str],
        predicted: Sequence[str] = (),
        *,
        shared: int = 0,
    ) -> "BoundFunction":
        """Match a function's arguments to the parameters and the `predicted` observables, after the first `shared`."""
        target = function.resolve() if isinstance(function, UserFunction) else function
        arguments = list(inspect.signature(target).parameters.values())
        if len([one for one in arguments if one.kind <= one.VAR_POSITIONAL]) < shared:
            raise InputError(
                "lacks its first argument, which comes before the parameters", file=origin_of(function)
            )
        named = {
            one.name: one
            for one in arguments[shared:]
            if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
        }
        others = [name for name, one in named.items() if name not in available and one.default is one.empty]
        mapping = PREDICTED if predicted and PREDICTED in others else ""
        keywords = tuple(name for name in others if name in predicted)
        for name in others:
            if name not in (*keywords, mapping):
                what = (
                    "neither a parameter of the study nor predicted"
                    if predicted
                    else "not a parameter of the study"
                )
                remedy = did_you_mean(name, [*available, *predicted])
                raise InputError(
                    f"takes the argument {name!r}, which is {what}", file=origin_of(function), remedy=remedy
                )
        takes_all = any(one.kind is one.VAR_KEYWORD for one in arguments)
        leading = [one.name for one in arguments[:shared]]
        parameters = tuple(name for name in available if (takes_all or name in named) and name not in leading)
        return cls(function, parameters, tuple(predicted) if mapping else keywords, keywords, mapping)

    @property
    def origin(self) -> str:
        return origin_of(self.function)

    @property
    def fingerprint(self) -> str:
        function = self.function.function if isinstance(self.function, Pointwise) else self.function
        identity = (function.name, function.content) if isinstance(function, UserFunction) else None
        return content_hash(identity, self.parameters)

    def call(
        self,
        points: Points,
        outputs: Mapping[str, Array] = _NONE,
        x: Array | None = None,
        view: Callable[[dict[str, Array]], Mapping[str, Array]] = dict,
    ) -> tuple[Any, int]:
        """The function's answer, and the number of points. It gets copies, which it may change."""
        matrix = as_matrix(points, self.parameters or list(points))
        count = max(len(matrix), point_count(outputs))

        def copies(columns: Mapping[str, Array]) -> dict[str, Array]:
            shape = (count,) if x is None else (count, 1)
            return {
                name: np.broadcast_to(values, count).copy().reshape(shape) for name, values in columns.items()
            }

        arguments: dict[str, Any] = copies(
            as_points(matrix, self.parameters) | {name: outputs[name] for name in self.keywords}
        )
        if self.mapping:
            arguments[self.mapping] = view(copies(outputs))
        leading = [x] if x is not None else [arguments.pop(FIRST)] if self.mapping == FIRST else []
        return call(self.function, *leading, **arguments), count

    def column(self, answer: Any, count: int, what: str, failed: float = np.inf) -> Array:
        """Check that an answer holds one number a point. Where a solver gave none, that is `failed`."""
        try:
            values = np.asarray(answer, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{what} is not an array of numbers: {error}", file=self.origin) from error
        if answer is None or values.shape not in ((), (count,)):
            raise InputError(
                f"{what} {'is None' if answer is None else f'has shape {values.shape}'} for {count} points",
                file=self.origin,
                remedy="Each parameter arrives as a 1-D array of points; return one value for each, "
                "or set vectorised = false.",
            )
        values = np.where(np.isnan(values), failed, values) if self.may_fail else values
        return values if values.ndim else np.broadcast_to(values, count)

    @property
    def may_fail(self) -> bool:
        return isinstance(self.function, Pointwise)

    def table(self, points: Points, outputs: Mapping[str, Array] = _NONE) -> tuple[tuple[str, ...], Array]:
        """Call a function that returns a mapping from names to arrays. Returns the names, and a row for each."""
        answer, count = self.call(points, outputs)
        if not hasattr(answer, "items"):
            raise InputError(
                f"returned {type(answer).__name__}, not a mapping",
                file=self.origin,
                remedy='Return a dictionary such as {"name": values}.',
            )
        names, values = [str(name) for name, _ in answer.items()], [values for _, values in answer.items()]
        # Thousands of outputs are checked together, and one by one only if they are not all plain.
        if self.may_fail or not all(
            type(each) is np.ndarray and each.shape == (count,) and each.dtype == float for each in values
        ):
            values = [self.column(each, count, repr(name)) for name, each in zip(names, values, strict=True)]
        table = np.array(values, dtype=float).reshape(len(names), count)
        # An output without a value is infinite from here on, which rules its point out wherever it is fitted.
        table[np.isnan(table)] = np.inf
        return tuple(names), table

    def columns(self, points: Points, outputs: Mapping[str, Array] = _NONE) -> dict[str, Array]:
        return dict(zip(*self.table(points, outputs), strict=True))

    def require_batching(self, probe: Mapping[str, Array], outputs: Mapping[str, Array] = _NONE) -> None:
        """Refuse a function whose answer at one point depends on the others, as after a sum with no axis."""
        together, count = self.call(probe, outputs)
        for row in TRIED_ALONE:
            alone, _ = self.call(one_row(probe, row), one_row(outputs, row))
            pairs = (
                [(together[name], alone[name]) for name in together]
                if hasattr(together, "items")
                else [(together, alone)]
            )
            for batch, single in pairs:
                among = self.column(batch, count, "the result", np.nan)[row]
                self.require_same(among, np.ravel(single)[0], batch)

    def require_same(self, among: Any, alone: Any, batch: Any) -> None:
        spread = np.ptp(np.nan_to_num(batch, posinf=0, neginf=0))
        if not np.allclose(among, alone, rtol=1e-4, atol=1e-6 * spread, equal_nan=True):
            raise InputError(
                "gives another result for the same point when it is called with fewer points",
                file=self.origin,
                remedy="Look for a sum or mean that lacks an axis or takes the wrong one, or an index such as [0]. "
                "A model with random output needs emulate = true in [model].",
            )


def one_row(columns: Mapping[str, Array], row: int) -> dict[str, Array]:
    return {name: values[[row]] for name, values in columns.items()}


@dataclass(frozen=True)
class FunctionModel:
    """An exact forward model."""

    function: BoundFunction
    observables: tuple[str, ...]

    @classmethod
    def probe(cls, function: Callable[..., Any], points: Mapping[str, Array]) -> "FunctionModel":
        """Try the function at a few points, to learn its observables and to find mistakes early."""
        bound = BoundFunction.bind(function, list(points))
        observables = tuple(bound.columns(points))
        bound.require_batching(points)
        return cls(bound, observables)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.function.parameters

    @property
    def origin(self) -> str:
        return self.function.origin

    @property
    def fingerprint(self) -> str:
        return self.function.fingerprint

    def predict(self, points: Points) -> Prediction:
        names, table = self.function.table(points)
        with located(self.function.origin):
            return Prediction(names, table.T).select(self.observables)


def as_model(given: Callable[..., Any] | ForwardModel, probe: Mapping[str, Array]) -> ForwardModel:
    """A function or a forward model, checked against the parameters in `probe`: a few points of the prior."""
    if isinstance(given, ForwardModel):
        for name in given.parameters:
            if name not in probe:
                remedy = did_you_mean(name, probe)
                raise InputError(f"the model needs the parameter {name!r}", place="parameters", remedy=remedy)
        return given
    if not callable(given):
        remedy = "Give a function, an emulator, or calib.Runs(table)."
        raise InputError(f"{given!r:.60} is not a model", remedy=remedy)
    return FunctionModel.probe(given, probe)
