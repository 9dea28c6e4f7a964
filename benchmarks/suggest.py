"""What advice on further runs is worth: the runs that suggestions save, and the verdict `more_simulation`.

`runs_needed` simulates a Breit-Wigner resonance that interferes with a sloping background. The error of a posterior is
the largest Wasserstein distance of a marginal from the known one, in known standard deviations. Both designs climb one
ladder of sizes, and stop where the error is first within ACCURACY.

`forecast` simulates a damped oscillation. Each study has its own design, truth and data.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from harness import main, part, table
from scipy.stats import qmc, wasserstein_distance

import calib
from calib.core.arrays import Array, as_matrix, as_points
from calib.simulation.designs import latin_hypercube
from calib.simulation.spec import Range

BOX = {
    "mass": (-0.6, 0.6),
    "width": (0.6, 1.6),
    "strength": (0.6, 1.8),
    "phase": (0.0, 1.5),
    "slope": (-0.2, 0.2),
}
ENERGIES = np.linspace(-1.5, 1.5, 12)
OBSERVABLES = tuple(f"sigma_{index}" for index in range(len(ENERGIES)))
DATA_ERROR, RUN_ERROR = 0.04, 0.008
"""Both relative."""
ACCURACY = 0.2
LADDER = (20, 28, 40, 56, 80, 112, 160, 224, 320)
PRIORS = {name: calib.Uniform(*ends) for name, ends in BOX.items()}

TIMES = np.linspace(0.25, 2, 8)
HEIGHTS = tuple(f"y{index}" for index in range(len(TIMES)))
KINDS = {
    "Sound: 50 runs, each as noisy as the data": (30, 50, 0.03),
    "Starved: 12 runs, and data 15 times as precise": (4, 12, 0.002),
}
"""The number of studies, the runs in each, and the error of a run and of the data."""


def fit(priors, experiment, seed, ess):
    """The problem and its posterior."""
    calibration = calib.Study(parameters=priors, experiments=[experiment], seed=seed).calibration()
    settings = calib.SamplerSettings(ess=ess, evidence=False)
    return calibration, calib.sample(calibration.parameters, calibration.likelihood, settings, seed=seed)


def cross_section(inputs: Array) -> Array:
    mass, width, strength, phase, slope = inputs.T[:, :, None]
    resonance = strength * np.exp(1j * phase) * (width / 2) / (mass - ENERGIES - 0.5j * width)
    return np.asarray(0.5 + np.abs(resonance + 1 + slope * ENERGIES) ** 2)


def exact(mass: Array, width: Array, strength: Array, phase: Array, slope: Array) -> dict[str, Array]:
    return as_points(cross_section(np.column_stack([mass, width, strength, phase, slope])), OBSERVABLES)


class Problem:
    def __init__(self, seed: int, ladder: tuple[int, ...], ess: int) -> None:
        self.ladder, self.ess = ladder, ess
        self.seed, self.rng = seed, np.random.default_rng(seed)
        low, high = np.array(list(BOX.values())).T
        truth = cross_section(low + (high - low) * self.rng.uniform(0.1, 0.9, (1, len(BOX))))[0]
        measured = self.rng.normal(truth, DATA_ERROR * truth)
        self.data = calib.Data.from_errors(OBSERVABLES, measured, DATA_ERROR * truth)
        self.known = fit(PRIORS, calib.Experiment(exact, self.data), seed, 8 * ess)[1]

    def fit_runs(self, inputs: Array, outputs: Array):
        runs = calib.RunTable(tuple(BOX), OBSERVABLES, inputs, outputs, RUN_ERROR * outputs)
        return fit(PRIORS, calib.Experiment(calib.Runs(runs), self.data), self.seed, self.ess)

    def simulate(self, inputs: Array) -> Array:
        values = cross_section(inputs)
        return self.rng.normal(values, RUN_ERROR * values)

    def hypercube(self, runs: int) -> Array:
        ranges = {name: Range(low=low, high=high) for name, (low, high) in BOX.items()}
        return np.array([[point[name] for name in BOX] for point in latin_hypercube(ranges, runs, self.seed)])

    def error(self, posterior: calib.Posterior) -> float:
        known = self.known
        return max(wasserstein_distance(posterior[name], known[name]) / known[name].std() for name in BOX)

    def hypercube_errors(self) -> Iterator[float]:
        """A fresh, optimised hypercube of each size."""
        for runs in self.ladder:
            inputs = self.hypercube(runs)
            yield self.error(self.fit_runs(inputs, self.simulate(inputs))[1])

    def suggested_errors(self) -> Iterator[float]:
        """The smallest hypercube, and one suggested batch for each further rung."""
        inputs = self.hypercube(self.ladder[0])
        outputs = self.simulate(inputs)
        for count in np.diff(self.ladder).tolist():
            calibration, posterior = self.fit_runs(inputs, outputs)
            yield self.error(posterior)
            new = as_matrix(calib.next_runs(calibration, posterior, count, seed=self.seed).points, tuple(BOX))
            inputs, outputs = np.vstack([inputs, new]), np.vstack([outputs, self.simulate(new)])
        yield self.error(self.fit_runs(inputs, outputs)[1])

    def needed(self, errors: Iterator[float]) -> float:
        """The runs at which the error is first within ACCURACY, or infinity beyond the ladder."""
        return next(
            (runs for runs, error in zip(self.ladder, errors, strict=True) if error <= ACCURACY), np.inf
        )


@part()
def runs_needed(run):
    ladder, ess = run.size((LADDER, 1000), ((12, 14), 50))
    problems = (Problem(seed, ladder, ess) for seed in run.seeds(10, 1))
    suggested, hypercube = np.transpose(
        [[each.needed(each.suggested_errors()), each.needed(each.hypercube_errors())] for each in problems]
    )
    # A hypercube that fails on every rung counts as needing the last, which is against the suggestions.
    ratios = suggested / np.minimum(hypercube, ladder[-1])

    def row(label, values, form, beyond):
        middle, low, high = (
            format(value, form) if np.isfinite(value) else f"over {beyond}"
            for value in (np.median(values), values.min(), values.max())
        )
        return label, middle, f"{low} to {high}"

    rows = [
        row("Runs with suggestions", suggested, "g", ladder[-1]),
        row("Runs in a Latin hypercube", hypercube, "g", ladder[-1]),
        row("Their ratio, seed by seed", ratios, ".2f", 1),
    ]
    yield table(" | Median | Range", rows)


def damped(a: Array, b: Array, c: Array) -> Array:
    return np.asarray((1 + a) * np.exp(-b * TIMES[:, None]) * np.cos((1 + 2 * c) * TIMES[:, None])).T


def trial(seed, count, error, ess):
    """Whether it warns, and the forecast and true width with an exact model, over the emulated width."""
    rng, priors = np.random.default_rng(seed), dict.fromkeys("abc", calib.Uniform(0, 1))
    inputs = qmc.LatinHypercube(3, rng=rng).random(count)
    outputs = rng.normal(damped(*inputs.T), error)
    runs = calib.RunTable(tuple("abc"), HEIGHTS, inputs, outputs, np.full_like(outputs, error))
    data = calib.Data.from_errors(HEIGHTS, rng.normal(damped(*rng.random((3, 1)))[0], error), error)
    emulated = calib.Experiment(calib.Runs(runs), data, extrapolate=True)
    calibration, posterior = fit(priors, emulated, seed, ess)
    (advice,) = calib.more_simulation(calibration, posterior, seed=seed)
    direct = replace(emulated, model=lambda a, b, c: as_points(damped(a, b, c), HEIGHTS))
    name, known = advice.parameter, fit(priors, direct, seed, ess)[1]
    return advice.check.status == "warn", advice.exact.widths[name], known[name].std() / posterior[name].std()


@part()
def forecast(run):
    def row(kind):
        studies, *setup = KINDS[kind]
        warned, foreseen, true = np.transpose(
            [trial(seed, *setup, run.size(500, 50)) for seed in run.seeds(studies, 1)]
        )
        low, high = np.quantile(foreseen / true, [0.1, 0.9])
        widths = f"{np.median(foreseen):.2f}", f"{np.median(true):.2f}", f"{low:.2f} to {high:.2f}"
        return kind, f"{warned.sum():.0f} of {len(warned)}", *widths

    header = "Studies | Warnings | Median width: forecast | true | Forecast over true, central 80%"
    yield table(header, map(row, run.cases(KINDS)))


if __name__ == "__main__":
    main(globals())
