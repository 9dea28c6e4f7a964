"""Whether intervals hold the truth, on studies that are made as experimenters make them.

No data come from the package. Errors are computed from the measured values and printed with two digits. Every model is
nonlinear, and every fourth study goes through an emulator of noisy runs. Thresholds were set on seeds from 1,000 on.
"""

import time
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from harness import main, part, seconds, table
from scipy import optimize, stats
from scipy.stats import qmc

import calib

BOX = {"a": (0.4, 1.6), "b": (0.4, 1.6)}
MODELS = {
    "decay": lambda x, a, b: a * np.exp(-4 * b * x),
    "crossing": lambda x, a, b: a * np.cos(3 * b * x) * np.exp(-x),
    "rise": lambda x, a, b: a * np.exp(0.7 * b * x),
}
HELD = 6


@dataclass(frozen=True)
class Kind:
    """One way to make a study. Functions take the x, the model's values and a generator."""

    model: str = "decay"
    points: int = 50
    groups: int = 1
    own: object = 0.05
    """The independent error: a share of the measured value, or a function."""
    shared: dict = field(default_factory=dict)
    """By label: a function of x that is a share of the value, with True, or a size, with False."""
    misfit: object = None
    as_matrix: bool = False
    dof: float | None = None


def constant(size):
    return lambda x, *_: np.full(len(x), size)


def wave(x, rng, turns=(1.5, 3.5)):
    return np.sin(2 * np.pi * (rng.uniform(*turns) * x + rng.random()))


def smooth(x, rng, length=0.3):
    """A draw from a Gaussian process of unit variance."""
    return np.sqrt(2 / 40) * np.cos(
        np.outer(x, rng.normal(0, 1 / length, 40)) + rng.uniform(0, 2 * np.pi, 40)
    ).sum(axis=1)


def bend(x, rng):
    return rng.choice([-1, 1]) * rng.uniform(0.03, 0.1) * (1 - 4 * (x - 0.5) ** 2 - 2 / 3) * 1.5


def each_group(x):
    """The group of each point, where every group's x rises from zero."""
    return np.cumsum(np.r_[0, np.diff(x) < 0])


def in_one_group(x, rng):
    return (each_group(x) == 0) * (rng.normal(0, 0.06) + 0.05 * smooth(x, rng))


def on_two_points(x, rng):
    return 0.1 * rng.normal(size=len(x)) * np.isin(range(len(x)), rng.choice(len(x), 2))


TEN = {"norm": (constant(0.1), True)}
LINE = {"model": "rise", "points": 24, "own": constant(0.01)}
UNEVEN = LINE | {"own": lambda x: 0.002 * 50**x}
SOUND = {
    "errors of 5%": Kind(),
    "constant errors": Kind(**LINE),
    "a shared 10%": Kind(shared=TEN),
    "the same, with errors of 0.5%": Kind(own=0.005, shared=TEN),
    "the same, crossing zero": Kind("crossing", own=constant(0.02), shared=TEN),
    "the same, in six groups of five": Kind(points=5, groups=6, shared=TEN),
    "the same, with Student-t errors": Kind(points=16, shared=TEN, dof=4),
    "a shared 5 to 15%, smooth in x": Kind(shared={"norm": (lambda x, _: 0.05 + 0.1 * x, True)}),
    "a shared 7 to 13%, ragged": Kind(
        shared={"norm": (lambda x, rng: rng.uniform(0.07, 0.13, len(x)), True)}
    ),
    "a shared constant offset": Kind("rise", shared={"offset": (constant(0.15), False)}),
    "a shared smooth background": Kind(shared={"offset": (lambda x, _: 0.1 * np.exp(-3 * x), False)}),
    "a matrix with a shared 10%": Kind(shared=TEN, as_matrix=True),
    "a matrix with that and an offset": Kind(
        shared=TEN | {"offset": (constant(0.02), False)}, as_matrix=True
    ),
}
MISFITS = {
    "errors of 5%, scatter of 15%": Kind(misfit=lambda x, y, rng: 0.15 * y * rng.normal(size=len(x))),
    "errors of 5%, a wiggle of 15%": Kind(misfit=lambda x, y, rng: 0.15 * y * wave(x, rng, (3, 6))),
    "errors of 5%, a smooth misfit": Kind(misfit=lambda x, y, rng: 0.15 * y * smooth(x, rng)),
    "a shared 10%, and a wiggle": Kind(shared=TEN, misfit=lambda x, y, rng: 0.15 * y * wave(x, rng, (3, 6))),
    "constant errors, a wiggle": Kind(
        own=constant(0.01), misfit=lambda x, y, rng: 0.04 * wave(x, rng, (3, 6))
    ),
    "a bend": Kind(**LINE, misfit=lambda x, y, rng: bend(x, rng)),
    "the same bend in 8 groups": Kind(
        **LINE | {"points": 10}, groups=8, misfit=lambda x, y, rng: bend(x, rng)
    ),
    "a wave, errors spanning 1:50": Kind(**UNEVEN, misfit=lambda x, y, rng: 0.03 * wave(x, rng)),
    "a smooth curve, errors spanning 1:50": Kind(**UNEVEN, misfit=lambda x, y, rng: 0.03 * smooth(x, rng)),
    "growing as x⁴": Kind(
        **LINE, misfit=lambda x, y, rng: rng.choice([-1, 1]) * rng.uniform(0.1, 0.3) * x**4
    ),
    "one bad group of 4": Kind(
        **LINE | {"points": 10}, groups=4, misfit=lambda x, y, rng: in_one_group(x, rng)
    ),
    "an undeclared normalisation in each of 4 groups": Kind(
        **LINE | {"points": 10}, groups=4, misfit=lambda x, y, rng: y * rng.normal(0, 0.03, 4)[each_group(x)]
    ),
    "scatter": Kind(**LINE, misfit=lambda x, y, rng: rng.normal(0, 0.04, len(x))),
    "scatter of 2 errors on 12 points": Kind(
        **LINE | {"points": 12}, misfit=lambda x, y, rng: rng.normal(0, 0.02, len(x))
    ),
    "a wave of 100 errors": Kind(
        **LINE | {"own": constant(3e-4)}, misfit=lambda x, y, rng: 0.03 * wave(x, rng)
    ),
    "a step": Kind(**LINE, misfit=lambda x, y, rng: 0.04 * np.sign(x - rng.uniform(0.25, 0.75))),
    "a bump": Kind(**LINE, misfit=lambda x, y, rng: 0.08 * np.exp(-(((x - rng.random()) / 0.08) ** 2))),
    "two outliers": Kind(**LINE, misfit=lambda x, y, rng: on_two_points(x, rng)),
}
KINDS = SOUND | MISFITS


def printed(values):
    return np.array([float(f"{value:.2g}") for value in values])


def layout(kind):
    """Each point's name, x and group. Some that lie between the fitted ones of the first group are held out."""
    grid = np.linspace(0, 1, kind.points)
    first = np.sort(np.r_[grid, (np.arange(HELD) + 0.47) / HELD])
    x = np.concatenate([first, *[grid] * (kind.groups - 1)])
    return [f"{'y' if value in grid else 'held'}{row}" for row, value in enumerate(x)], x, each_group(x)


class Emulated:
    """An emulator without its runs, so that the checks which would fit it again are spared."""

    def __init__(self, emulator):
        self.parameters, self.observables = emulator.parameters, emulator.observables
        self.predict, self.predict_with_pullback = emulator.predict, emulator.predict_with_pullback


@cache
def emulator_of(model, points, groups):
    names, x, _ = layout(Kind(model, points, groups))
    rng = np.random.default_rng(0)
    inputs = qmc.scale(qmc.LatinHypercube(2, rng=rng).random(40), *np.transpose(list(BOX.values())))
    true = MODELS[model](x, *inputs.T[:, :, None])
    errors = 0.004 * np.abs(true).mean(axis=0) * np.ones_like(true)
    runs = calib.RunTable(tuple(BOX), tuple(names), inputs, rng.normal(true, errors), errors)
    return Emulated(calib.fit_emulator(runs, calib.EmulatorSettings(basis="components", kernel="matern52")))


def made_up(name, seed):
    """The model, the data, the true parameters and the true held-out values of one study."""
    kind, rng = KINDS[name], np.random.default_rng([seed, *name.encode()])
    (names, x, groups), truth = layout(kind), dict(zip(BOX, rng.uniform(0.8, 1.2, 2), strict=True))
    true = MODELS[kind.model](x, **truth)
    true = true + (kind.misfit(x, true, rng) if kind.misfit else 0)
    noise = rng.standard_t(kind.dof, len(x)) if kind.dof else rng.normal(size=len(x))
    values, sizes = true + noise * (kind.own(x) if callable(kind.own) else kind.own * true), {}
    for label, (size, relative) in kind.shared.items():
        sizes[label] = size(x, rng)
        values = values + rng.normal(size=kind.groups)[groups] * sizes[label] * (values if relative else 1)
    errors = {"stat": kind.own(x) if callable(kind.own) else kind.own * np.abs(values)}
    errors |= {
        label: sizes[label] * (values if relative else 1) for label, (_, relative) in kind.shared.items()
    }
    data = calib.Data.from_errors(
        names,
        values,
        errors if kind.as_matrix else {label: printed(sizes) for label, sizes in errors.items()},
        groups=[f"g{group}" for group in groups],
        x=x,
        correlations=dict.fromkeys(kind.shared, calib.Correlation()),
    )
    if kind.as_matrix:
        data = calib.Data(data.observables, data.values, data.covariance, data.groups, x)

    def function(a, b):
        return dict(zip(names, MODELS[kind.model](x[:, None], a, b), strict=True))

    model = emulator_of(kind.model, kind.points, kind.groups) if seed % 4 == 3 else function
    return (
        model,
        data,
        truth,
        {name: value for name, value in zip(names, true, strict=True) if "held" in name},
    )


def visible(name, data):
    """Whether the misfit raises the least χ² beyond p = 0.01. If not, other values of the parameters mimic it."""
    fitted = data.select([each for each in data.observables if "held" not in each])
    white, model = np.linalg.inv(np.linalg.cholesky(fitted.covariance)), MODELS[KINDS[name].model]
    best = optimize.least_squares(lambda point: white @ (fitted.values - model(fitted.x, *point)), [1, 1])
    return stats.chi2.sf(2 * best.cost, len(fitted) - 2) < 0.01


def outcome(name, seed, compared=True):
    """Of one study: the share of parameters in their 95% interval, each one's pull, the width over that with the
    declared errors, the share of held-out true values in theirs, whether it fails, and whether χ² shows a misfit.
    """
    model, data, truth, held = made_up(name, seed)

    def run(discrepancy):
        experiment = calib.Experiment(model, data, ["held*"], discrepancy=discrepancy, dof=KINDS[name].dof)
        priors = {parameter: calib.Uniform(*ends) for parameter, ends in BOX.items()}
        return calib.Study(
            parameters=priors, experiments=[experiment], sampler=calib.SamplerSettings(ess=400)
        ).run(seed=seed, jobs=1)

    result = run(None)
    draws, predictions = (
        np.array([result.posterior[parameter] for parameter in truth]),
        result.summary()["predictions"],
    )
    ranks = np.mean(draws < np.array([*truth.values()])[:, None], axis=1)
    width = 1.0
    if compared and len(result.posterior.names) > len(truth):
        declared = run(calib.Discrepancy(size=0)).posterior
        width = np.mean(draws.std(axis=1) / [declared[parameter].std() for parameter in truth])
    inside = [
        abs(predictions[each]["mean"] - value) < 1.96 * predictions[each]["sd"]
        for each, value in held.items()
    ]
    pulls = (draws.mean(axis=1) - [*truth.values()]) / draws.std(axis=1)
    covered = np.mean(np.abs(ranks - 0.5) < 0.475)
    return covered, *pulls, width, np.mean(inside), result.status == "fail", visible(name, data)


def outcomes(names, seeds, compared):
    return {name: np.array([outcome(name, seed, compared) for seed in seeds]) for name in names}


def rows_of(found, widths):
    for name, each in (found | {"all": np.vstack(list(found.values()))}).items():
        covered, *biases, width, predicted, failed, seen = each.mean(axis=0)
        error = each[:, 1].std() / np.sqrt(len(each))
        figures = [
            f"{biases[0]:+z.2f}, {biases[1]:+z.2f} (± {error:.2f})".replace("-", "−"),
            f"{width:.2f}",
        ]
        if not widths:
            figures = [f"{seen:.0%}", f"{each[each[:, -1] > 0, 0].mean():.1%}" if seen else "–"]
        yield name, len(each), f"{covered:.1%}", *figures, f"{predicted:.1%}", f"{failed:.1%}"


def measured(run, kinds, header, widths):
    return table(header, rows_of(outcomes(run.cases(kinds), run.seeds(40), widths), widths))


@part()
def sound(run):
    header = "errors | studies | 95% intervals hold | bias of a, b in sd | width over the declared | predictions hold | fail"
    yield measured(run, SOUND, header, True)


@part()
def misfits(run):
    header = "misfit | studies | 95% intervals hold | χ² shows it | they hold there | predictions hold | fail"
    yield measured(run, MISFITS, header, False)


def shifts(x, groups, rng):
    return rng.normal(size=groups.max() + 1)[groups]


def curves(x, groups, rng):
    return np.concatenate([smooth(x[groups == group], rng, 0.7) for group in np.unique(groups)])


AMPLITUDES = {
    "a smooth 20% in each of 3 groups": (3, False, 0.2, curves),
    "a shift of 20% in each of 6 groups": (6, False, 0.2, shifts),
    "a smooth 10% in each of 4 experiments": (4, True, 0.1, curves),
    "a shift of 10% in one of 4 experiments": (4, True, 0.1, lambda *given: shifts(*given) * (given[1] == 0)),
    **{f"the same in each of {count}": (count, True, 0.1, shifts) for count in (4, 3, 2)},
    "none, in 4 experiments": (4, True, 0.0, shifts),
}
"""The sets of data, whether each is an experiment, and the size and the form of the model's relative miss."""


def amplitude_outcome(name, seed, coefficients=8, points=16):
    """Whether the amplitude's 95% interval holds, its pull, its relative sd, and whether the study fails."""
    (count, apart, size, miss), rng = AMPLITUDES[name], np.random.default_rng([seed, *name.encode()])
    x, groups = np.tile(np.linspace(0, 1, points), count), np.repeat(np.arange(count), points)
    names, waves = (
        np.char.add("y", np.arange(len(x)).astype(str)),
        np.arange(1, coefficients + 1)[:, None] * x,
    )
    priors = {"A": calib.Uniform(10, 300)} | {
        f"c{index}": calib.Uniform(-1, 1) for index in range(coefficients)
    }

    def model(A, **shape):
        exponent = np.transpose([shape[each] for each in list(priors)[1:]]) @ np.cos(np.pi * waves)
        return dict(zip(names.tolist(), A * np.exp(exponent).T, strict=True))

    truth = dict(zip(priors, np.r_[rng.uniform(70, 130), rng.uniform(-0.3, 0.3, coefficients)], strict=True))
    values = np.array(list(model(**truth).values())) * (1 + size * miss(x, groups, rng))
    values *= rng.normal(1, 0.02, len(x))
    data = pd.DataFrame(
        {"observable": names, "value": values, "error": printed(0.02 * abs(values)), "x": x, "group": groups}
    )
    parts = dict(list(data.groupby("group"))) if apart else {0: data}
    experiments = [calib.Experiment(model, each, name=f"e{key}") for key, each in parts.items()]
    result = calib.Study(
        parameters=priors, experiments=experiments, sampler=calib.SamplerSettings(ess=400)
    ).run(seed=seed, jobs=1)
    draws = result.posterior["A"]
    covered = abs(np.mean(draws < truth["A"]) - 0.5) < 0.475
    return (
        covered,
        (draws.mean() - truth["A"]) / draws.std(),
        draws.std() / truth["A"],
        result.status == "fail",
    )


@part()
def amplitudes(run):
    def row(name):
        covered, pulls, widths, failed = np.transpose(
            [amplitude_outcome(name, seed) for seed in run.seeds(40)]
        )
        pull = f"{np.median(pulls):+z.1f}".replace("-", "−")
        return (
            name,
            len(pulls),
            f"{covered.mean():.0%}",
            pull,
            f"{np.median(widths):.1%}",
            f"{failed.mean():.0%}",
        )

    header = "undeclared miss | studies | 95% intervals hold | median pull | median sd | fail"
    yield table(header, map(row, run.cases(AMPLITUDES)))


def liquid_drop(Z, N, volume, surface, coulomb, symmetry):
    A = N + Z
    return volume * A - surface * A ** (2 / 3) - coulomb * Z**2 / A ** (1 / 3) - symmetry * (N - Z) ** 2 / A


def mass_table(count, rng):
    """Made-up binding energies along the valley of stability: a liquid drop with shells, deformation and pairing."""
    Z, N = np.mgrid[8:111, 8:171].reshape(2, -1)
    valley = np.abs(N - Z * (1 + Z / 165)) / (3 + Z / 9)
    chosen = rng.permutation(np.argsort(valley)[:count])
    Z, N = Z[chosen], N[chosen]
    shells = sum(
        4 * np.exp(-np.abs(each[:, None] - [20, 28, 50, 82, 126]) / 4).sum(axis=1) for each in (Z, N)
    )
    deformed = 1.5 * np.sin(N / 7 + rng.uniform(0, 7)) * np.sin(Z / 5 + rng.uniform(0, 7))
    pairing = 3 / np.sqrt(N + Z) * ((-1.0) ** N + (-1.0) ** Z)
    true = liquid_drop(Z, N, 15.7, 17.8, 0.71, 23.5) + shells - 4 + deformed + pairing
    errors = printed(np.exp(rng.uniform(np.log(0.002), np.log(0.2), count)))
    names = [f"Z{z}N{n}" for z, n in zip(Z, N, strict=True)]
    return pd.DataFrame(
        {"observable": names, "value": rng.normal(true, errors), "error": errors, "Z": Z, "N": N}
    ), true


def mass_row(seed, fitted, further):
    nuclei, true = mass_table(fitted + further, np.random.default_rng(seed))

    def model(volume, surface, coulomb, symmetry):
        energies = liquid_drop(
            *nuclei[["Z", "N"]].to_numpy().T[:, :, None], volume, surface, coulomb, symmetry
        )
        return dict(zip(nuclei.observable, energies, strict=True))

    ends = {"volume": (14, 18), "surface": (12, 24), "coulomb": (0.5, 0.9), "symmetry": (18, 30)}
    experiment = calib.Experiment(
        model,
        nuclei[:fitted],
        predict=nuclei[fitted:][["observable", "Z", "N"]],
        discrepancy=calib.Discrepancy(inputs=["N", "Z"]),
    )
    start, priors = time.perf_counter(), {name: calib.Uniform(*each) for name, each in ends.items()}
    result = calib.Study(parameters=priors, experiments=[experiment]).run(seed=seed)
    took, found = time.perf_counter() - start, pd.DataFrame(result.summary()["predictions"]).T[fitted:]
    misses, bare = ((found[key] - true[fitted:]).astype(float) for key in ("mean", "model_mean"))
    rms = (f"{np.sqrt(np.mean(each**2)):.2f}" for each in (bare, misses))
    return seed, f"{np.mean(misses.abs() < 1.96 * found.sd):.1%}", *rms, seconds(took)


@part()
def masses(run):
    rows = (mass_row(seed, *run.size((2000, 300), (60, 20))) for seed in run.seeds(3))
    yield table(
        "seed | 95% intervals hold the truth | rms miss of the bare model (MeV) | of the prediction | seconds",
        rows,
    )


if __name__ == "__main__":
    main(globals())
