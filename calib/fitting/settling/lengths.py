"""The lengths of a discrepancy over several inputs, and the share of it that is scatter, at their greatest evidence."""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize, special
from scipy.linalg import lapack

from calib.core.arrays import Array, Indices
from calib.core.errors import InputError
from calib.fitting.settling.family import ErrorTrial, with_lengths
from calib.inference.likelihoods.discrepancy import AUTO, Discrepancy, input_column
from calib.inference.likelihoods.shapes import Shape, Unit

_FOR_CHOOSING, _FOR_FITTING = 250, 1000
"""The most points from which the unit is chosen, and from which the lengths are fitted. The size uses them all."""
_FEW = 400
"""With fewer points the lengths are uncertain, and their neighbours are averaged over."""


def shapes_over_inputs(trial: ErrorTrial, declared: Discrepancy) -> dict[Shape, float]:
    """The likeliest shape first, each with its prior probability."""
    rows = trial.places.rows
    places = np.column_stack([input_column(rows, name) for name in declared.inputs])
    for name, column in zip(declared.inputs, places.T, strict=True):
        if not np.ptp(column) > 0:
            cause = (
                f"the discrepancy's input {name!r} needs a number for every point, and more than one value"
            )
            raise InputError(
                cause, file=rows.data.source, remedy="Correct the column, or take it out of `inputs`."
            )
    # The same points are taken in any order of the rows.
    order = np.lexsort((rows.data.values, *places.T))[np.random.default_rng(0).permutation(len(places))]
    units: list[Unit] = ["absolute", "relative", "errors"]
    if "scale" in declared.model_fields_set or declared.size != AUTO:
        units = [declared.scale]
    starts = [
        Shape(
            "smooth",
            unit,
            shared=shared,
            inputs=tuple(zip(declared.inputs, (0.2 * np.ptp(places, axis=0)).tolist(), strict=True)),
            nugget=0.05,
        )
        for unit in units
        for shared in ((True, False) if trial.places.groups.any() else (True,))
    ]
    best = max(
        (_fitted(trial, start, order[:_FOR_CHOOSING], places) for start in starts), key=lambda pair: pair[0]
    )[1]
    if len(places) > _FOR_CHOOSING:
        best = _fitted(trial, best, order[:_FOR_FITTING], places)[1]
    if len(places) > _FEW:
        return {best: 1.0}
    neighbours = [
        replace(with_lengths(best, factor), nugget=nugget)
        for factor in (1, 0.4, 2.5)
        for nugget in dict.fromkeys((best.nugget, 0.01, 0.3))
    ]
    return dict.fromkeys(neighbours, 1 / len(neighbours))


def _fitted(trial: ErrorTrial, start: Shape, rows: Indices, places: Array) -> tuple[float, Shape]:
    """The log evidence of some `rows` at its peak, and the shape there."""
    regression, sizes = trial.regression.take(trial.rows[rows]), start.sizes(trial.places)[rows]
    spans, groups = np.ptp(places, axis=0), trial.places.groups[rows]
    squares = ((places[rows, None] - places[rows]) / spans).transpose(2, 0, 1) ** 2
    outer, count = np.outer(sizes, sizes) * (start.shared or groups[:, None] == groups), len(spans)
    typical = np.mean(regression.columns[:, -1] ** 2 + regression.covariance.diagonal()) / np.mean(sizes**2)

    def loss(logs: Array) -> tuple[float, Array]:
        scales, variance, nugget = (
            np.exp(-2 * logs[:count]),
            typical * np.exp(logs[-2]),
            special.expit(logs[-1]),
        )
        apart = np.sqrt(3 * np.tensordot(scales, squares, 1))
        falling = variance * outer * np.exp(-apart)
        smooth, own = (1 + apart) * falling, variance * sizes**2
        total = regression.covariance + (1 - nugget) * smooth + np.diag(nugget * own)
        factor = linalg.cholesky(total, lower=True, check_finite=False)
        inverse = lapack.dpotri(factor, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        weighted = inverse @ regression.columns
        known = regression.prior.updated(regression.columns.T @ weighted, -np.log(factor.diagonal()).sum())
        known = replace(known, bounds=known.bounds[:, :0])
        left = weighted @ np.append(-known.mean, 1)
        # Twice the derivative of the log evidence by the covariance.
        twice = np.outer(left, left) - inverse + weighted[:, :-1] @ known.covariance @ weighted[:, :-1].T
        by_smooth, by_own = np.sum(twice * smooth), twice.diagonal() @ own
        by_lengths = 3 * (1 - nugget) * scales * np.tensordot(squares, twice * falling, 2)
        slopes = np.r_[
            by_lengths,
            (1 - nugget) * by_smooth + nugget * by_own,
            nugget * (1 - nugget) * (by_own - by_smooth),
        ]
        return -float(known.log_integral) / len(rows), -0.5 * slopes / len(rows)

    first = np.r_[np.log([length for _, length in start.inputs] / spans), 0, special.logit(start.nugget)]
    bounds = [(np.log(0.005), np.log(5))] * count + [(-15, 12), (-14, 5)]
    best = optimize.minimize(
        loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5, "maxfun": 40}
    )
    lengths = (np.exp(best.x[:count]) * spans).tolist()
    inputs = tuple(zip((name for name, _ in start.inputs), lengths, strict=True))
    return -best.fun, replace(start, inputs=inputs, nugget=float(special.expit(best.x[-1])))
