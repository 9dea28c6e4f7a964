"""The default emulator on made-up tables, whose truth is known: under noise, with cheap runs, and as tables grow."""

from itertools import product

import numpy as np
from harness import in_new_process, main, own_peak_megabytes, part, rounded, table, timed
from scipy.stats import qmc

import calib
from calib.core.prediction import Cotangent

GRID = np.array(list(product(np.linspace(0, 1, 6), np.linspace(0, 1, 6), np.linspace(0, 1, 7))))
NOISY_GRIDS = {
    "gentle": {},
    "wavy": {"frequency": 2.5},
    "faint": {"signal": 0.25},
    "clustered": {"extra": 60, "shared": 0.3},
    "rough errors": {"batches": 10},
    "components": {"basis": "auto"},
}
PARAMETERS = 8
"""The number of parameters in the tables of `cheap_runs` and `size`."""
SIZES = ("250x50", "1000x50", "4000x50", "250x250", "250x1000")
"""The runs and observables of the tables of `size`."""


def run_table(inputs, outputs, errors=None):
    parameters, observables = (
        tuple(f"{letter}{index}" for index in range(values.shape[1]))
        for letter, values in (("x", inputs), ("y", outputs))
    )
    return calib.RunTable(parameters, observables, inputs, outputs, errors)


def fitted(runs, settings=None, cheap_runs=None):
    return calib.fit_emulator(runs, settings, cheap_runs=cheap_runs, workers=calib.Workers(1))


def noisy_grid(
    rng, observables, signal=0.7, frequency=1.0, extra=0, shared=0.0, batches=None, basis="observables"
):
    """Runs with signals of up to `signal` times the noise, the settings to fit them with, and the true function."""
    waves, phases = frequency * rng.normal(size=(3, 8)), rng.uniform(0, 2 * np.pi, 8)
    mixing = rng.normal(size=(8, observables))
    mixing *= (
        signal * rng.uniform(0.4, 1.3, observables) / (np.cos(GRID @ waves + phases) @ mixing).std(axis=0)
    )

    def truth(x):
        return np.cos(x @ waves + phases) @ mixing

    x = np.vstack([GRID, rng.normal([0.3, 0.7, 0.6], 0.1, (extra, 3)).clip(0, 1)])
    errors = np.tile(0.8 + 0.4 * x[:, :1], observables)
    scatter = np.sqrt(1 - shared) * rng.normal(size=errors.shape) + np.sqrt(shared) * rng.normal(
        size=(len(x), 1)
    )
    outputs = truth(x) + errors * scatter
    if batches:
        errors = errors * np.sqrt(rng.chisquare(batches - 1, errors.shape) / (batches - 1))
    return run_table(x, outputs, errors), calib.EmulatorSettings(basis=basis), truth


def stated_over_true(case, seed, observables):
    """The root mean square of the stated error over that of the true one, on 300 points of the box."""
    rng = np.random.default_rng(seed)
    runs, settings, truth = noisy_grid(rng, observables, **NOISY_GRIDS[case])
    x = rng.random((300, 3))
    prediction = fitted(runs, settings).predict(dict(zip(runs.parameters, x.T, strict=True)))
    return np.sqrt(np.mean(prediction.sd**2) / np.mean((prediction.mean - truth(x)) ** 2))


@part()
def noise(run):
    cases, seeds = run.cases(NOISY_GRIDS), run.seeds(20)
    ratios = [stated_over_true(case, seed, run.size(12, 1)) for case in cases for seed in seeds]
    yield f"The stated error is {min(ratios):.2f} to {max(ratios):.2f} times the true one."


def simulators(rng, observables, features=12):
    """Two functions of one family, whose observables have unit variance and no correlation with the other's."""
    waves = rng.normal(size=(2, PARAMETERS, features)) * 2 * 0.8 ** np.arange(PARAMETERS)[:, None]
    phases = rng.uniform(0, 2 * np.pi, (2, 1, features))
    mixing = rng.normal(size=(2, features, observables)) * 0.8 ** np.arange(features)[:, None]

    def raw(x):
        return np.sin(x @ waves + phases) @ mixing

    sample = raw(rng.random((5000, PARAMETERS)))
    mean, sd = sample.mean(axis=1, keepdims=True), sample.std(axis=1, keepdims=True)
    overlap = np.mean(np.prod((sample - mean) / sd, axis=0), axis=0)

    def pair(x):
        first, second = (raw(x) - mean) / sd
        return first, (second - overlap * first) / np.sqrt(1 - overlap**2)

    return pair


def cheap_gains(seed, correlations, observables, counts):
    """For each correlation: the change of the error against each table alone, coverage, and whether cheap runs were used.

    The cheap simulator is the expensive one plus a bias that is just as hard to emulate. `counts` are the expensive
    runs, the cheap ones, and the expensive ones that cost as much as both.
    """
    pair, (few, cheap, same_cost) = simulators(np.random.default_rng(seed), observables), counts

    def runs(count, correlation=1.0):
        x = qmc.LatinHypercube(PARAMETERS, rng=np.random.default_rng([seed, count])).random(count)
        return run_table(x, np.tensordot([correlation, np.sqrt(1 - correlation**2)], pair(x), 1))

    def judged(count, cheap_runs=None):
        emulator, test = fitted(runs(count), cheap_runs=cheap_runs), runs(1000)
        error = np.sqrt(np.mean((emulator.predict(test.points).mean - test.outputs) ** 2, axis=0)).mean()
        return error, calib.validate_emulator(emulator, test).scores.coverage95, emulator.blend.linked

    alone = np.array([judged(count)[0] for count in (few, same_cost)])
    both = [judged(few, runs(cheap, correlation)) for correlation in correlations]
    return [(*(error / alone - 1), *rest) for error, *rest in both]


def span(values, form):
    """The range of the values, with the end nearer to zero first."""
    return " to ".join(format(end, form) for end in sorted((min(values), max(values)), key=abs))


@part()
def cheap_runs(run):
    correlations, sizes = run.cases([0.96, 0]), run.size((6, (45, 300, 60)), (1, (12, 20, 13)))
    found = np.transpose([cheap_gains(seed, correlations, *sizes) for seed in run.seeds(4)], (1, 2, 0))
    rows = [
        (
            correlation,
            span(alone, "+.0%") if used.any() else "the same emulator",
            span(more, "+.0%"),
            span(held, ".2f"),
        )
        for correlation, (alone, more, held, used) in zip(correlations, found, strict=True)
    ]
    yield table("correlation | error against the 45 alone | against 60 | coverage95", rows)


def smooth_table(runs, observables, seed, features=30):
    """Smooth observables with 2% noise. The seed sets the points and the noise, and not the function."""
    model, rng = np.random.default_rng(0), np.random.default_rng(seed)
    waves, phases = model.normal(size=(PARAMETERS, features)), model.uniform(0, 6, features)
    mixing = model.normal(size=(features, observables)) * 0.8 ** np.arange(features)[:, None]
    inputs = rng.random((runs, PARAMETERS))
    outputs = 10 + np.sin(inputs @ waves + phases) @ mixing + 0.02 * rng.normal(size=(runs, observables))
    return run_table(inputs, outputs)


def costs(runs, observables):
    """The fit's CPU seconds, the process's peak megabytes, a gradient's milliseconds a point, and the scores."""
    (emulator, spent), test = (
        timed(fitted, smooth_table(runs, observables, 1)),
        smooth_table(128, observables, 2),
    )
    scores = calib.validate_emulator(emulator, test).scores

    def gradients():
        for rows in np.arange(len(test)).reshape(-1, 32):
            prediction, pullback = emulator.predict_with_pullback(test.take(rows).points)
            pullback(Cotangent(prediction.mean))

    gradient = 1e3 * timed(gradients)[1] / len(test)
    return spent, own_peak_megabytes(), gradient, scores


@part()
def size(run):
    coverages = []

    def row(case):
        runs, observables = map(int, case.split("x"))
        # In a process of its own, so that the peak memory is its own.
        spent, peak, gradient, scores = in_new_process(costs, runs, observables)
        coverages.append(scores.coverage95)
        cost = f"{spent:.0f}", f"{peak * 1024 / 1e6:.2f}", rounded(gradient)
        return f"{runs:,}", f"{observables:,}", *cost, f"{scores.nrmse:.3f}"

    yield table(
        "runs | observables | fit s | peak GB | ms per point | nrmse", map(row, run.cases(SIZES, ["12x1"]))
    )
    yield f"`coverage95` is {span(coverages, '.2f')} in all."


if __name__ == "__main__":
    main(globals())
