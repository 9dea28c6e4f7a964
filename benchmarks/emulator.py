"""Held-out scores and fitting time of the default emulator, beside the recipe and surmise.

    python benchmarks/emulator.py [--alone] [TABLE ...]

Every method sees the training runs and the held-out inputs, and nothing else: not even the held-out
runs' errors. surmise's PCGP takes minutes on jetscape_pbpb; --alone leaves the peers out.
"""

import argparse
import contextlib
import io
import time
import warnings
from dataclasses import astuple
from functools import partial

import numpy as np
from emulator_tables import PARAMETERS, five_folds, joined, load
from recipe import fit_recipe
from threadpoolctl import threadpool_limits

from calib.core.parallel import Workers
from calib.emulation.fit import fit_emulator
from calib.emulation.scores import score


def ours(runs):
    emulator = fit_emulator(runs, workers=Workers(1))

    def predict(test):
        covariance = emulator.predict(test.points).covariance.dense()
        noise = emulator.run_noise(test.points)
        covariance += emulator.blend.noise_correlation * noise[:, :, None] * noise[:, None, :]
        return emulator.predict(test.points).mean, covariance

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


def measure(method, runs, test):
    """nrmse, 68% and 95% coverage, nlpd, mean squared Mahalanobis distance an observable, CPU seconds."""
    start = time.process_time()
    predict = method(runs)
    seconds = time.process_time() - start
    mean, covariance = predict(test)
    sd = np.sqrt(covariance if covariance.ndim == 2 else np.einsum("pii->pi", covariance))
    pulls, joint = (test.outputs - mean) / sd, np.nan
    if covariance.ndim == 3:
        correlation = covariance / sd[:, :, None] / sd[:, None, :]
        # With fewer runs than observables, the recipe's covariance is singular.
        if np.linalg.eigvalsh(correlation).min() > 1e-10:
            joint = np.mean(pulls * np.linalg.solve(correlation, pulls[:, :, None])[:, :, 0])
    return *astuple(score(test.outputs - mean, sd, np.nanstd(runs.outputs, axis=0))), joint, seconds


def peers(name):
    surmise = {f"surmise {method}": partial(with_surmise, method) for method in ("PCGP", "PCGPwM", "PCSK")}
    if name == "jetscape_pbpb":
        return {"the recipe": recipe, "surmise PCGP": surmise["surmise PCGP"]}
    if name == "jetscape_qhat":
        del surmise["surmise PCSK"]
    return {"the recipe": recipe, "one scikit-learn GP an observable": recipe_by_observable} | surmise


def report(name, alone):
    runs = load(name)
    splits = [(runs, load(name, "test.csv"))] if name == "jetscape_pbpb" else five_folds(runs)
    print(f"\n{name:36} nrmse  cov68  cov95    nlpd  joint  fit CPU s")
    for label, method in ({"nucalib": ours} | ({} if alone else peers(name))).items():
        figures = np.mean([measure(method, *split) for split in splits], axis=0)
        print("{:36} {:.3f}  {:.3f}  {:.3f}  {:6.3f}  {:5.2f}  {:9.1f}".format(label, *figures), flush=True)
        if label == "nucalib" and name == "jetscape_pbpb":
            report_rejected(*splits[0], figures[0])


def report_rejected(runs, test, clean):
    emulator = fit_emulator(joined(runs, load("jetscape_pbpb", "rejected_runs.csv")), workers=Workers(1))
    residuals = (test.outputs - emulator.predict(test.points).mean) / runs.outputs.std(axis=0)
    nrmse = np.sqrt(np.mean(residuals**2, axis=0)).mean()
    suspects = len(emulator.table.suspect_rows)
    print(
        f"{'  with rejected_runs.csv':36} {nrmse:.3f}  ({nrmse / clean - 1:+.1%}; {suspects} runs set aside)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(PARAMETERS))
    parser.add_argument("--alone", action="store_true")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for table in arguments.tables:
            report(table, arguments.alone)
