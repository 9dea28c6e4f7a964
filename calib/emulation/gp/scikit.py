"""Gaussian processes with a user's own scikit-learn kernel."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize

from calib.core.arrays import Array, Indices
from calib.core.errors import InputError
from calib.emulation.gp.processes import Evaluation
from calib.emulation.gp.training import MOST_RUNS, Targets

_JITTER = 1e-10
_STEP = 1e-5


def by_differences(function: Callable[[Array], tuple[Array, Array]], unit: Array, axis: int) -> Evaluation:
    """Give central-difference gradients to a mean and a variance whose points run along `axis`."""

    def back(by_mean: Array, by_variance: Array) -> Array:
        gradient = np.zeros_like(unit)
        for index, step in enumerate(_STEP * np.eye(unit.shape[1])):
            for by, up, down in zip(
                (by_mean, by_variance), function(unit + step), function(unit - step), strict=True
            ):
                change = np.moveaxis(by * (up - down), axis, 0)
                gradient[:, index] += change.sum(axis=tuple(range(1, change.ndim))) / (2 * _STEP)
        return gradient

    return *function(unit), back


@dataclass(frozen=True, eq=False)
class ScikitProcesses:
    """The counterpart of `Processes`, with one fitted kernel a process."""

    unit: Array
    kernels: tuple[Any, ...]
    noise: Array
    """The noise variances, scikit-learn's `alpha`, (processes, runs)."""
    values: Array
    """The targets' values, (processes, runs, 1)."""
    with_variance: int

    def take(self, rows: Indices, with_variance: int) -> "ScikitProcesses":
        kernels = tuple(self.kernels[row] for row in rows)
        return ScikitProcesses(self.unit, kernels, self.noise[rows], self.values[rows], with_variance)

    @cached_property
    def _solved(self) -> list[tuple[Array, Array]]:
        factors = [
            cholesky(kernel(self.unit) + np.diag(noise), lower=True)
            for kernel, noise in zip(self.kernels, self.noise, strict=True)
        ]
        return [
            (factor, cho_solve((factor, True), values))
            for factor, values in zip(factors, self.values, strict=True)
        ]

    @cached_property
    def white(self) -> Array:
        """Each kernel's white noise, which scikit-learn leaves out when it is given two sets of points."""
        point = self.unit[:1]
        return np.array([(kernel(point) - kernel(point, point)).item() for kernel in self.kernels])

    def _predict(self, unit: Array) -> tuple[Array, Array]:
        mean, variance = (
            np.empty((len(self.kernels), len(unit), 1)),
            np.empty((self.with_variance, len(unit))),
        )
        for row, (kernel, (factor, weights)) in enumerate(zip(self.kernels, self._solved, strict=True)):
            cross = kernel(unit, self.unit)
            mean[row] = cross @ weights
            if row < self.with_variance:
                explained = np.sum(solve_triangular(factor, cross.T, lower=True) ** 2, axis=0)
                variance[row] = np.maximum(kernel.diag(unit) - self.white[row] - explained, _JITTER)
        return mean, variance

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        return by_differences(self._predict, unit, axis=1)


def fit_scikit(
    targets: Targets, kernel: Any, start: tuple[Any, ...] | None, probes: Array
) -> tuple[ScikitProcesses, Array]:
    """Fitted processes, and their variances at `probes`. A kernel without white noise is given some."""
    from sklearn.gaussian_process.kernels import WhiteKernel

    if not any(isinstance(part, WhiteKernel) for part in (kernel, *kernel.get_params().values())):
        kernel = kernel + WhiteKernel(1e-2, (1e-9, 10))
    noise = targets.stated + targets.added + _JITTER
    runs = np.sort(np.random.default_rng(0).permutation(len(targets.unit))[:MOST_RUNS])
    kernels = []
    for row, values in enumerate(targets.values):
        initial = start[row] if start else kernel
        kernels.append(_fit_kernel(initial, targets.unit[runs], values[runs, 0], noise[row, runs]))
    processes = ScikitProcesses(targets.unit, tuple(kernels), noise, targets.values, len(kernels))
    return replace(processes, with_variance=0), processes._predict(probes)[1]


def _fit_kernel(kernel: Any, unit: Array, values: Array, noise: Array) -> Any:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor

    with warnings.catch_warnings():
        # It is raised by excellent fits and not by the worst; held-out skill is the judge.
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            return (
                GaussianProcessRegressor(kernel, alpha=noise, optimizer=_minimise).fit(unit, values).kernel_
            )
        except (ValueError, np.linalg.LinAlgError) as error:
            raise InputError(
                f"the kernel {kernel} cannot be fitted: {error}",
                remedy=f"It is given the {unit.shape[1]} varied parameters, each scaled to [0, 1].",
            ) from error


def _minimise(
    objective: Callable[[Array], tuple[float, Array]], start: Array, bounds: Array
) -> tuple[Array, float]:
    """L-BFGS-B with a short first step. A long one lands where the length scales have collapsed, and stays."""
    size = max(1.0, float(np.linalg.norm(objective(start)[1])))
    result = minimize(
        lambda theta: tuple(part / size for part in objective(theta)),
        start,
        method="L-BFGS-B",
        jac=True,
        bounds=bounds,
        options={"gtol": 1e-5 / size, "ftol": 1e-8 / size},
    )
    return result.x, result.fun * size


def describe_kernel(value: Any) -> Any:
    """A kernel's class and arguments as plain values, in full precision."""
    from sklearn.gaussian_process.kernels import Kernel

    if isinstance(value, Kernel):
        arguments = {key: describe_kernel(argument) for key, argument in value.get_params(deep=False).items()}
        return {"class": f"{type(value).__module__}.{type(value).__qualname__}", "arguments": arguments}
    if isinstance(value, list | tuple):
        return [describe_kernel(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def build_kernel(described: Any) -> Any:
    """The inverse of `describe_kernel`, for scikit-learn's own classes alone."""
    from sklearn.gaussian_process import kernels

    if callable(described):
        raise InputError(f"a kernel that holds the function {described!r} cannot be stored", remedy=_OWN_ONLY)
    if isinstance(described, list):
        return [build_kernel(item) for item in described]
    if not (isinstance(described, dict) and "class" in described):
        return described
    known = {
        f"{kernels.__name__}.{name}": member
        for name, member in inspect.getmembers(kernels, inspect.isclass)
        if issubclass(member, kernels.Kernel)
    }
    if described["class"] not in known:
        raise InputError(f"the kernel class {described['class']} cannot be stored", remedy=_OWN_ONLY)
    return known[described["class"]](
        **{key: build_kernel(argument) for key, argument in described["arguments"].items()}
    )


_OWN_ONLY = "A stored emulator holds no code: build the kernel from scikit-learn's own classes."
