"""Calls of a slow model for a confirmed posterior: `emulate = true` against PyVBMC.

Both have their default settings. PyVBMC is given the log-posterior, the prior's box as its hard bounds, the central 68% of
that as its plausible ones, and a random start within those. It takes no infinity, so a point without a likelihood gets the
lowest of the values so far. With CALIB_FITS set to a folder, each finished fit is kept there, and a stopped run resumes.
"""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
from harness import main, part, table, timed
from slow_models.problems import PROBLEMS, moments

import calib

PYVBMC = "pyvbmc"
SHIFT, WIDTH, WRONG = 0.2, 0.15, 0.5


def ours(problem, seed, most_calls=None):
    study = problem.study(partial(calib.Emulated, budget=most_calls))
    result = study.run(seed=seed, jobs=1)
    mean, sd = moments(np.column_stack([result.posterior[name] for name in problem.ranges]))
    calls, passed = result.summary()["model_calls"], result.status != "fail"
    return {"calls": calls, "mean": list(mean), "sd": list(sd), "passed": passed}


def theirs(problem, seed, most_calls=None):
    from pyvbmc import VBMC

    (low, high), lowest = problem.box, [-100.0]

    def log_posterior(x):
        if np.isfinite(value := problem.log_likelihood(np.ravel(x))):
            lowest[0] = min(lowest[0], value)
        return max(value, lowest[0]) - np.log(high - low).sum()

    inner = low + np.outer([0.16, 0.84], high - low)
    options = {"display": "off"} | ({"max_fun_evals": most_calls} if most_calls else {})
    start = np.random.default_rng(seed).uniform(*inner)
    posterior, results = VBMC(log_posterior, start, low, high, *inner, options=options, seed=seed).optimize()
    mean, sd = moments(posterior.sample(100_000)[0])
    return {
        "calls": int(results["func_count"]),
        "mean": list(mean),
        "sd": list(sd),
        "passed": bool(results["success_flag"]),
    }


def kept(method, name, seed, *arguments):
    """A fit, and its CPU seconds."""
    folder = os.environ.get("CALIB_FITS")
    path = Path(folder or "", f"{method.__name__}-{name.partition(',')[0]}-{seed}.json")
    if folder and path.is_file():
        return json.loads(path.read_text())
    fit, seconds = timed(method, PROBLEMS[name], seed, *arguments)
    fit["seconds"] = seconds
    if folder:
        path.write_text(json.dumps(fit))
    return fit


def judged(fits, exact):
    """For each fit: its calls, its worst mean in sds, its worst sd, whether it passed, and its seconds."""
    mean, sd = exact
    rows = [
        (
            fit["calls"],
            np.abs((fit["mean"] - mean) / sd).max(),
            np.abs(fit["sd"] / sd - 1).max(),
            fit["passed"],
            fit["seconds"],
        )
        for fit in fits
    ]
    return np.array(rows, dtype=float)


def accurate(fits):
    return int(np.sum((fits[:, 1] <= SHIFT) & (fits[:, 2] <= WIDTH)))


def cells(fits):
    calls = fits[:, 0]
    return (
        f"{np.median(calls):.0f} ({calls.min():.0f} to {calls.max():.0f})",
        f"{accurate(fits)} of {len(fits)}: {fits[:, 1].max():.2f}, {fits[:, 2].max():.0%}",
    )


@part(peers=(PYVBMC,), slow=True)
def calls(run):
    seeds, most_calls = run.seeds(5, 101), run.size(None, 30)
    found = {method: [] for method in (ours, theirs)[: 1 + (PYVBMC in run.peers)]}

    def row(name):
        exact, shown = PROBLEMS[name].exact(), []
        for method, fits in found.items():
            fits.append(judged([kept(method, name, seed, most_calls) for seed in seeds], exact))
            shown += cells(fits[-1])
        return name, len(PROBLEMS[name].ranges), *(*shown, "", "")[:4]

    header = "model | parameters | our calls | accurate: worst mean, sd | PyVBMC's calls | accurate: worst mean, sd"
    yield table(header, map(row, run.cases(PROBLEMS, ["decay chain"])))
    found = {method: np.vstack(fits) for method, fits in found.items()}

    def totals(method, fits):
        passed, ratios = fits[:, 3] > 0, found[ours][:, 0] / fits[:, 0]
        return (
            "nucalib" if method is ours else "PyVBMC",
            f"{accurate(fits)} of {len(fits)}",
            passed.sum(),
            np.sum(passed & (fits[:, 1] >= WRONG)),
            f"{np.median(fits[:, 4]):.0f}",
            "" if method is ours else f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
        )

    header = f"all fits | accurate | pass | pass, with a mean off by {WRONG} sd | median CPU s | our calls over theirs"
    yield table(header, [totals(*each) for each in found.items()])


if __name__ == "__main__":
    main(globals())
