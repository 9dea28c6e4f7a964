"""The pictures that explain a method's idea. Each shows what nucalib makes of a small example."""

from collections.abc import Callable
from pathlib import Path

import emcee
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from scipy.stats import norm, qmc

import calib
from calib.report.style import BLUE, GREY, INK, ORANGE, SETTINGS

ROOT = Path(__file__).resolve().parent.parent


def emulator(figure: Figure) -> None:
    def simulator(x: np.ndarray) -> np.ndarray:
        return np.sin(7 * x) * np.exp(-x) + x

    x, grid = np.array([0, 0.06, 0.13, 0.2, 0.27, 0.34, 0.41, 0.8, 0.9, 1]), np.linspace(0, 1, 200)
    y = np.random.default_rng(1).normal(simulator(x), 0.04)
    fitted = calib.fit_emulator(calib.read_runs({"x": x, "y": y, "y_error": np.full(len(x), 0.04)}, ["x"]))
    found = fitted.predict({"x": grid})
    mean, half = found["y"], 1.96 * found.sd[:, 0]
    axes = figure.subplots()
    axes.plot(grid, simulator(grid), "--", color=INK, lw=1, label="the simulator's true mean")
    axes.plot(grid, mean, color=BLUE, label="the emulator")
    axes.fill_between(grid, mean - half, mean + half, color=BLUE, alpha=0.2, lw=0, label="its 95% interval")
    axes.errorbar(x, y, 0.04, fmt="o", ms=4, color=ORANGE, label="noisy runs")
    axes.set(xlabel="parameter", ylabel="observable")
    figure.legend(loc="outside right center")


def sampler(figure: Figure) -> None:
    def log_likelihood(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        ridge = norm.logpdf(a, 0, 1) + norm.logpdf(b, a**2 / 2 - 2, 0.25)
        return np.logaddexp(
            np.log(0.9) + ridge, np.log(0.1) + norm.logpdf(a, 0, 0.12) + norm.logpdf(b, 3.5, 0.12)
        )

    ensemble = emcee.EnsembleSampler(32, 2, lambda points: log_likelihood(*points.T), vectorize=True)
    start = np.random.default_rng(0).normal([0, -2], 0.01, (32, 2))
    ensemble.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), 1000)
    box = {name: calib.Uniform(-5, 5) for name in "ab"}
    posterior = calib.Study(parameters=box, log_likelihood=log_likelihood).run().posterior
    found = {
        "emcee, 32 walkers and 1,000 steps": ensemble.get_chain(discard=200, flat=True),
        "the default sampler": np.column_stack([posterior["a"], posterior["b"]]),
    }
    row = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (title, draws) in zip(row, found.items(), strict=True):
        axes.plot(*draws[:: len(draws) // 4000].T, ".", ms=2, color=BLUE, alpha=0.4)
        share = np.mean(np.hypot(draws[:, 0], draws[:, 1] - 3.5) < 0.7)
        axes.text(0, 4.2, f"{share:.0%} of the draws; the truth is 10%", ha="center", fontsize=8)
        axes.set(title=title, xlabel="a", xlim=(-4, 4), ylim=(-3, 5))
    row[0].set_ylabel("b")


def model_error(figure: Figure) -> None:
    def line(x: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b * x

    x = np.linspace(0, 1, 20)
    names, truth = [f"y{row}" for row in range(len(x))], {"a": 1.0, "b": 2.0}
    y = np.random.default_rng(0).normal(line(x, 1, 2) + 0.25 * np.sin(13 * x), 0.04)
    data = calib.read_data({"observable": names, "value": y, "error": np.full(len(x), 0.04), "x": x})
    results = {
        label: calib.Study(
            parameters={"a": calib.Uniform(0, 2), "b": calib.Uniform(0, 4)},
            experiments=[
                calib.Experiment(
                    lambda a, b: dict(zip(names, line(x[:, None], a, b), strict=True)), data, **given
                )
            ],
            curves={"line": calib.Curve(line, x, label="a + b x", x_label="x")},
        ).run()
        for label, given in {
            "with a model error": {},
            "declared errors alone": {"discrepancy": calib.Discrepancy(size=0)},
        }.items()
    }
    left, right = figure.subfigures(1, 2)
    axes = left.subplots()
    calib.bands(results, prior=False, legend=False, axes=axes)
    axes.errorbar(x, y, 0.04, fmt="o", ms=3, color=INK)
    calib.corner(results, ["a", "b"], truths=truth, prior=False, figure=right)


def suggest(figure: Figure) -> None:
    a, b = qmc.LatinHypercube(2, rng=1, optimization="random-cd").random(16).T
    runs = {"a": a, "b": b, "y1": np.exp(2 * a) * np.cos(2 * b), "y2": np.sin(3 * a + 2 * b**2)}
    data = calib.Data.from_errors(["y1", "y2"], [1.4, 0.7], [0.08, 0.15])
    study = calib.Study(
        parameters={"a": calib.Uniform(0, 1), "b": calib.Uniform(0, 1)},
        experiments=[calib.Experiment(calib.Runs(runs), data)],
    )
    found = calib.suggest(study, 8)
    axes = figure.subplots()
    axes.plot(
        found.draws["a"], found.draws["b"], ".", ms=3, color=BLUE, alpha=0.3, label="the first posterior"
    )
    axes.plot(a, b, "o", color=GREY, label="the first design")
    axes.plot(found.points["a"], found.points["b"], "D", color=ORANGE, mec=INK, label="suggested runs")
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="first parameter", ylabel="second parameter", aspect=1)
    figure.legend(loc="outside right center")


def priors(figure: Figure) -> None:
    rng = np.random.default_rng(0)
    normal = {"S0": calib.Normal(32, 2), "L": calib.Normal(60, 20)}
    s0 = rng.normal(32, 2, 3000)
    theirs = {"S0": s0, "L": rng.normal(45 + 2.5 * (s0 - 32) ** 2, 6)}
    studies = {
        "correlated": calib.Study(parameters=normal, correlations=[("S0", "L", 0.7)]),
        "with a constraint": calib.Study(parameters=normal, constraint=lambda S0, L: 6 * (S0 - 21) > L),
        "fitted to samples": calib.Study(parameters={name: calib.FromSamples(theirs) for name in normal}),
    }
    row = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, (title, study) in zip(row, studies.items(), strict=True):
        axes.plot(*study.calibration().parameters.draw(3000, rng).T, ".", ms=2, color=BLUE, alpha=0.4)
        axes.set(title=title, xlabel="$S_0$ (MeV)", xlim=(25, 39), ylim=(0, 130))
    row[0].set_ylabel("$L$ (MeV)")


def mixture(figure: Figure) -> None:
    rng = np.random.default_rng(0)
    found = calib.load_study(ROOT / "studies/saturation/study.toml", "box").mixture
    axes = figure.subplots()
    points = np.concatenate([estimate.draw(1, rng) for estimate in found.constraints])
    axes.plot(*points.T, "o", ms=4, color=INK, label=f"{len(points)} Skyrme functionals")
    axes.fill(*found.at_means.predictive.ellipse(0.95).T, color=BLUE, alpha=0.2, label="the next one, at 95%")
    axes.plot(*found.at_means.population_mean.ellipse(0.95).T, color=ORANGE, label="their population's mean")
    axes.set(xlabel="$n_0$ (fm⁻³)", ylabel="$E_0$ (MeV)")
    figure.legend(loc="outside right center")


def collision(figure: Figure) -> None:
    from calib.nuclear.qmd.simulator import QmdSimulator

    rng = np.random.default_rng(1)
    transport = QmdSimulator(energy=0.4).transport({"K0": 240, "m_star": 0.8, "F": 0.8})
    transport.prepare(6.0, rng)
    row, times = figure.subplots(1, 3, sharey=True), [0, 20, 50]
    for axes, time, steps in zip(row, times, np.diff(times, prepend=0), strict=True):
        if steps:
            transport.advance(np.ones(steps), rng)
        event = transport.snapshot(6.0)
        colours = np.where(event.momentum[:, 2] > 0, BLUE, ORANGE)
        axes.scatter(event.position[:, 2], event.position[:, 0], s=9, c=colours, alpha=0.7, lw=0)
        axes.set(title=f"{time} fm/c", xlabel="z (fm)", xlim=(-24, 24), ylim=(-24, 24), aspect=1)
    row[0].set_ylabel("x (fm)")


SKETCHES: dict[str, tuple[Callable[[Figure], None], tuple[float, float]]] = {
    "images/emulator.png": (emulator, (7, 2.8)),
    "images/sampler.png": (sampler, (7, 3)),
    "images/model-error.png": (model_error, (7.5, 3.4)),
    "images/suggest.png": (suggest, (5.6, 3.4)),
    "images/priors.png": (priors, (7, 2.6)),
    "images/mixture.png": (mixture, (6.5, 3.2)),
    "images/collision.png": (collision, (7, 2.7)),
}


def draw(name: str, folder: Path) -> None:
    sketch, size = SKETCHES[name]
    with rc_context(SETTINGS):
        figure = Figure(size, layout="constrained")
        sketch(figure)
        figure.savefig(folder / name, dpi=130)
