"""Held-out scores and costs of the default emulator, beside the recipe, surmise and an earlier release.

    python benchmarks/emulator.py [--alone] [--release FOLDER] [TABLE ...]

Every method sees the training runs and the held-out inputs, and nothing else: not even the held-out
runs' errors. surmise's PCGP takes minutes on jetscape_pbpb; --alone leaves the peers out. FOLDER is a
checkout of the release. Ours may use every core, and the CPU time is that of all together.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import time
import warnings
from dataclasses import astuple
from functools import partial
from types import SimpleNamespace

import numpy as np
from emulator_tables import PARAMETERS, five_folds, joined, load
from recipe import fit_recipe
from threadpoolctl import threadpool_limits

from calib import Workers, fit_emulator
from calib.emulation.scores import score
from calib.runtime.parallel import cpu_seconds


def gradient_cost(emulator):
    """CPU milliseconds a point for the mean, the covariance and their gradient, in batches of 32."""
    points, times = emulator.runs.take(np.arange(32)).points, []
    for _ in range(30):
        start = time.process_time()
        prediction, pullback = emulator.predict_with_pullback(points)
        pullback(SimpleNamespace(mean=prediction.mean, scale=prediction.mean))
        times.append(time.process_time() - start)
    return 1e3 * np.median(times) / 32


def ours(runs):
    emulator = fit_emulator(runs)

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


def measure(method, runs, test):
    """nrmse, 68% and 95% coverage, nlpd, mean squared Mahalanobis distance an observable, and the costs."""
    start = np.array([cpu_seconds(), time.perf_counter()])
    predict = method(runs)
    seconds = [cpu_seconds(), time.perf_counter()] - start
    cost = gradient_cost(predict.emulator) if hasattr(predict, "emulator") else np.nan
    mean, covariance = predict(test)
    sd = np.sqrt(covariance if covariance.ndim == 2 else np.einsum("pii->pi", covariance))
    pulls, joint = (test.outputs - mean) / sd, np.nan
    if covariance.ndim == 3:
        correlation = covariance / sd[:, :, None] / sd[:, None, :]
        # With fewer runs than observables, the recipe's covariance is singular.
        if np.linalg.eigvalsh(correlation).min() > 1e-10:
            joint = np.mean(pulls * np.linalg.solve(correlation, pulls[:, :, None])[:, :, 0])
    return *astuple(score(test.outputs - mean, sd, np.nanstd(runs.outputs, axis=0))), joint, *seconds, cost


def peers(name):
    surmise = {f"surmise {method}": partial(with_surmise, method) for method in ("PCGP", "PCGPwM", "PCSK")}
    if name == "jetscape_pbpb":
        return {"the recipe": recipe, "surmise PCGP": surmise["surmise PCGP"]}
    if name == "jetscape_qhat":
        del surmise["surmise PCSK"]
    return {"the recipe": recipe, "one scikit-learn GP an observable": recipe_by_observable} | surmise


def report(name, arguments):
    runs = load(name)
    splits = [(runs, load(name, "test.csv"))] if name == "jetscape_pbpb" else five_folds(runs)
    if arguments.label == "nucalib":
        print(f"\n{name:36} nrmse  cov68  cov95    nlpd  joint  fit CPU s  wall s  gradient ms")
    for label, method in ({arguments.label: ours} | ({} if arguments.alone else peers(name))).items():
        figures = np.mean([measure(method, *split) for split in splits], axis=0)
        line = "{:36} {:.3f}  {:.3f}  {:.3f}  {:6.3f}  {:5.2f}  {:9.1f} {:7.1f} {:12.3f}"
        print(line.format(label, *figures), flush=True)
        if arguments.rejected and method is ours and name == "jetscape_pbpb":
            report_rejected(*splits[0], figures[0])
    if arguments.release:
        command = [sys.executable, __file__, "--alone", "--label", "the release", name]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": arguments.release}, check=True)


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
    parser.add_argument(
        "--rejected", action="store_true", help="also train with the runs that JETSCAPE rejected"
    )
    parser.add_argument("--release")
    parser.add_argument("--label", default="nucalib", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        # The first fit pays for imports.
        fit_emulator(load("imqmd_spectra").take(np.arange(10)))
        for table in arguments.tables:
            report(table, arguments)
