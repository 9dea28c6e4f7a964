"""The default emulator on real run tables: held-out scores beside the recipe, surmise and a release, and closure.

Every method sees the training runs and the held-out inputs, and nothing else: not even the held-out runs' errors.
surmise's PCGP takes minutes on jetscape_pbpb.
"""

import contextlib
import io
import warnings
from dataclasses import astuple
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from harness import DATA, RELEASE, in_new_process, main, part, rounded, seconds, table, timed
from recipe import fit_recipe

import calib
from calib.emulation.scores import score

PBPB = "jetscape_pbpb"
TABLES = {
    "jetscape_qhat": ("JETSCAPE jet quenching", 5, ("PCGP", "PCGPwM")),
    PBPB: ("JETSCAPE Pb+Pb", 17, ("PCGP",)),
    "imqmd_spectra": ("ImQMD n/p spectra", 4, ("PCGP", "PCGPwM", "PCSK")),
}
"""Each table's title, the number of its leading columns that are parameters, and surmise's methods that suit it."""


def load(name, file="runs.csv"):
    columns = pd.read_csv(DATA / name / file, comment="#", nrows=0).columns
    return calib.read_runs(DATA / name / file, list(columns[: TABLES[name][1]]))


def splits(name, folds):
    """Pairs of training and held-out runs: the test runs, or the first `folds` of five."""
    runs = load(name)
    if name == PBPB:
        return [(runs, load(name, "test.csv"))]
    order = np.random.default_rng(2024).permutation(len(runs))
    return [
        (runs.take(np.setdiff1d(order, order[fold::5])), runs.take(order[fold::5])) for fold in range(folds)
    ]


def gradient_cost(emulator):
    """CPU milliseconds a point for the mean, the covariance and their gradient, in batches of 32."""
    points = emulator.runs.take(np.arange(32)).points

    def once():
        prediction, pullback = emulator.predict_with_pullback(points)
        pullback(SimpleNamespace(mean=prediction.mean, scale=prediction.mean))

    return 1e3 * np.median([timed(once)[1] for _ in range(30)]) / 32


def ours(runs):
    emulator = calib.fit_emulator(runs, workers=calib.Workers(1))

    def predict(test):
        covariance = emulator.predict(test.points).covariance.dense()
        noise = emulator.run_noise(test.points)
        covariance += emulator.blend.noise_correlation * noise[:, :, None] * noise[:, None, :]
        return emulator.predict(test.points).mean, covariance

    predict.emulator = emulator
    return predict


def recipe(runs):
    fitted = fit_recipe(runs.inputs, runs.outputs, runs.inputs.min(axis=0), runs.inputs.max(axis=0))

    def predict(test):
        mean, variances = fitted.predict(test.inputs)
        return mean, fitted.covariance(variances)

    return predict


def recipe_by_observable(runs):
    low, high = runs.inputs.min(axis=0), runs.inputs.max(axis=0)
    fits = [fit_recipe(runs.inputs, column[:, None], low, high) for column in runs.outputs.T]

    def predict(test):
        parts = [(each, *each.predict(test.inputs)) for each in fits]
        variances = np.column_stack([each.covariance(variance)[:, 0, 0] for each, _, variance in parts])
        return np.hstack([mean for _, mean, _ in parts]), variances[:, :, None] * np.eye(len(fits))

    return predict


def with_surmise(method, runs):
    import surmise
    from surmise.emulation import emulator

    surmise.set_RNG(np.random.default_rng(0))
    index = np.arange(len(runs.observables))[:, None]
    options = {"simsd": runs.errors.T, "numpcs": 12} if method == "PCSK" else {}
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        fitted = emulator(index, runs.inputs.copy(), runs.outputs.T.copy(), method=method, args=options)

    def predict(test):
        prediction = fitted.predict(index, test.inputs.copy())
        return prediction.mean().T, prediction.var().T

    return predict


def predictions(method, name, folds):
    """For each split: the mean and (co)variance at the held-out runs, the fit's CPU seconds, and a gradient's cost."""
    # The first fit pays for imports.
    method(load("imqmd_spectra").take(np.arange(20)))
    found = []
    for runs, test in splits(name, folds):
        predict, spent = timed(method, runs)
        cost = gradient_cost(predict.emulator) if hasattr(predict, "emulator") else np.nan
        found.append((*predict(test), spent, cost))
    return found


def figures(runs, test, mean, covariance, *costs):
    """nrmse, 68% and 95% coverage, nlpd, the mean squared Mahalanobis distance an observable, and the costs."""
    sd = np.sqrt(covariance if covariance.ndim == 2 else np.einsum("pii->pi", covariance))
    pulls, joint = (test.outputs - mean) / sd, np.nan
    if covariance.ndim == 3:
        correlation, joint = covariance / sd[:, :, None] / sd[:, None, :], np.inf
        # With fewer runs than observables, the recipe's covariance is singular.
        if np.linalg.eigvalsh(correlation).min() > 1e-10:
            joint = np.mean(pulls * np.linalg.solve(correlation, pulls[:, :, None])[:, :, 0])
    return *astuple(score(test.outputs - mean, sd, np.nanstd(runs.outputs, axis=0))), joint, *costs


def methods(run, name):
    """By label, what gives each method's `predictions`."""
    found = {"**nucalib**": partial(predictions, ours)}
    if RELEASE in run.peers:
        found["the release"] = partial(in_new_process, predictions, ours, source=run.release)
    found["the recipe"] = partial(predictions, recipe)
    if name != PBPB:
        found["scikit-learn, one process per observable"] = partial(predictions, recipe_by_observable)
    for method in TABLES[name][2] if "surmise" in run.peers else ():
        found[f"surmise {method}"] = partial(predictions, partial(with_surmise, method))
    return found


def accuracy_rows(run, name):
    whole, pairs = load(name), splits(name, folds := run.size(5, 1))
    title = (
        f"{TABLES[name][0]}: {len(whole.parameters)} parameters, {len(whole)} runs, {len(whole.observables)} "
        f"observables; {f'{len(pairs[0][1])} test runs' if name == PBPB else f'{folds} folds'}"
    )
    for label, predict in methods(run, name).items():
        each = [figures(*pair, *found) for pair, found in zip(pairs, predict(name, folds), strict=True)]
        nrmse, _, coverage, nlpd, joint, spent, cost = np.mean(each, axis=0)
        distance = "" if np.isnan(joint) else "singular" if np.isinf(joint) else f"{joint:.2f}"
        scores = f"{nrmse:.3f}", f"{coverage:.3f}", f"{nlpd:z.2f}", distance
        yield title, label, *scores, seconds(spent), "" if np.isnan(cost) else rounded(cost)
        title = ""


@part(needs_data=True, peers=(RELEASE, "surmise"))
def accuracy(run):
    rows = (row for name in run.cases(TABLES, ["imqmd_spectra"]) for row in accuracy_rows(run, name))
    yield table("table | method | nrmse | coverage95 | nlpd | joint | fit s | ms per point", rows)


@part(needs_data=True, slow=True)
def closure(run):
    """The closure check of `calib validate`, with the default sampler, on the test runs alone."""
    study, workers = calib.load_study(DATA / run.size(PBPB, "jetscape_qhat") / "study.toml"), calib.Workers()
    calibration = study.calibration()
    posterior = calib.sample(calibration.parameters, calibration.likelihood, seed=study.seed, workers=workers)
    found = calib.closure(calibration, posterior, workers=workers, run_fits=run.size(32, 2), prior_fits=0)
    (fits,) = found.from_runs

    def held(level):
        # The parameters of one run miss together.
        by_run = 100 * fits.covered(level)[:, :-1].mean(axis=1)
        return f"{by_run.mean():.1f} ± {by_run.std() / np.sqrt(len(fits)):.1f}%"

    covered = fits.covered(0.95)
    row = (
        covered[:, :-1].size,
        held(0.68),
        held(0.95),
        f"{covered[:, -1].sum()} of {len(fits)}",
        found.check.status,
    )
    yield table(
        "cases | in the 68% interval | in the 95% interval | runs in the joint 95% region | verdict", [row]
    )


if __name__ == "__main__":
    main(globals())
