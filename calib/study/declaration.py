"""What a calibration study declares, before any file is read or any function is called."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from calib.core.likelihood import Likelihood
from calib.fitting.curves import Curve
from calib.inference.densities.outside import External
from calib.runtime.pointwise import Pointwise
from calib.study.base import BaseStudy
from calib.study.derived import Derived
from calib.study.entries import Entry
from calib.study.experiment import Experiment


@dataclass(frozen=True, kw_only=True, eq=False)
class Declaration(BaseStudy):
    """The keywords of `Study` that make up its problem."""

    parameters: Mapping[str, Entry]
    experiments: Sequence[Experiment] = ()
    log_likelihood: Callable[..., Any] | Likelihood | None = None
    derived: Derived | None = None
    curves: Mapping[str, Curve] = field(default_factory=dict)
    external: Sequence[External] = ()
    correlations: Sequence[tuple[str, str, float]] = ()
    constraint: Callable[..., Any] | None = None

    @property
    def solvers(self) -> tuple[Pointwise, ...]:
        """Its functions that are called one point at a time."""
        functions: list[object] = [
            self.log_likelihood,
            self.constraint,
            self.derived and self.derived.function,
        ]
        functions += [curve.function for curve in self.curves.values()]
        functions += [
            part for given in self.experiments for part in (given.model, given.inputs, given.transform)
        ]
        return tuple(dict.fromkeys(function for function in functions if isinstance(function, Pointwise)))
