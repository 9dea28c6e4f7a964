"""The default emulator on real run tables: held-out scores beside the recipe and surmise, transfer, and closure.

Every method sees the training runs, the same features and the held-out inputs. A held-out run is scored with its own
stated noise. surmise takes minutes on each large table: the variable CALIB_FITS names a folder that keeps finished fits,
so that an interrupted run can go on. Empty it when the code changes.
"""

import contextlib
import inspect
import io
import os
import pickle
import shutil
import tempfile
import tomllib
import warnings
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from harness import DATA, command_cost, main, part, rounded, seconds, table, timed
from recipe import fit_recipe

import calib
from calib.core.files import content_hash
from calib.core.prediction import Cotangent
from calib.emulation.scores import score

QHAT, PBPB, AUAU, IMQMD = "jetscape_qhat", "jetscape_pbpb", "jetscape_auau", "imqmd_spectra"


def viscosities(
    eta_over_s_T_kink_in_GeV,
    eta_over_s_low_T_slope_in_GeV,
    eta_over_s_high_T_slope_in_GeV,
    eta_over_s_at_kink,
    zeta_over_s_max,
    zeta_over_s_T_peak_in_GeV,
    zeta_over_s_width_in_GeV,
    zeta_over_s_lambda_asymm,
):
    """Shear and bulk viscosity at ten temperatures, which JETSCAPE's own emulator takes (arXiv:2011.01430)."""
    temperatures = np.linspace(0.135, 0.4, 10)[:, None]
    above = temperatures - eta_over_s_T_kink_in_GeV
    slope = np.where(above < 0, eta_over_s_low_T_slope_in_GeV, eta_over_s_high_T_slope_in_GeV)
    shear = np.maximum(0, eta_over_s_at_kink + slope * above)
    off = temperatures - zeta_over_s_T_peak_in_GeV
    width = zeta_over_s_width_in_GeV * (1 + zeta_over_s_lambda_asymm * np.sign(off))
    bulk = zeta_over_s_max / (1 + (off / width) ** 2)
    return {
        f"{name}{i}": row for name, rows in (("eta", shear), ("zeta", bulk)) for i, row in enumerate(rows)
    }


def jet_transport(A_plus_C, A_over_A_plus_C, B, D):
    """q-hat / T^3 of arXiv:2102.11337, up to a factor, at two energies and two temperatures in GeV."""
    a, c, scale = A_plus_C * A_over_A_plus_C, A_plus_C * (1 - A_over_A_plus_C), 0.2
    return {
        f"qhat_{e}_{t}": a * np.log(e / scale / B) / np.log(e / scale) ** 2
        + c * np.log(e / t / D) / np.log(e * t / scale**2) ** 2
        for e in (10, 100)
        for t in (0.2, 0.4)
    }


TABLES = {
    QHAT: SimpleNamespace(
        title="JETSCAPE jet quenching", parameters=5, features=jet_transport, tests=(), replaced=()
    ),
    PBPB: SimpleNamespace(
        title="JETSCAPE Pb+Pb", parameters=17, features=viscosities, tests=("test",), replaced=("eta", "zeta")
    ),
    AUAU: SimpleNamespace(
        title="JETSCAPE Au+Au",
        parameters=17,
        features=viscosities,
        tests=("test", "validation"),
        replaced=("eta", "zeta"),
    ),
    IMQMD: SimpleNamespace(title="ImQMD n/p spectra", parameters=4, features=None, tests=(), replaced=()),
}
"""`parameters` counts the leading columns. For the peers, features take the place of those that begin with `replaced`."""


def load(name, *files):
    paths = [DATA / name / f"{file}.csv" for file in files or ["runs"]]
    columns = pd.read_csv(paths[0], comment="#", nrows=0).columns
    return calib.read_runs(paths, list(columns[: TABLES[name].parameters]))


def splits(name, folds=5):
    """Pairs of training and held-out runs: the test runs, or the first `folds` of five."""
    runs = load(name)
    if tests := TABLES[name].tests:
        return [(runs, load(name, *tests))]
    order = np.random.default_rng(2024).permutation(len(runs))
    return [
        (runs.take(np.setdiff1d(order, order[fold::5])), runs.take(order[fold::5])) for fold in range(folds)
    ]


def kept(key, make):
    """What `make` returns, from the folder CALIB_FITS if that has it under this key."""
    if not (folder := os.environ.get("CALIB_FITS")):
        return make()
    if not (path := Path(folder, f"{key[0]}-{content_hash(*key)[:16]}")).is_file():
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def with_features(name, runs):
    """The table as a peer is given it."""
    function = TABLES[name].features
    taken = function.__code__.co_varnames[: function.__code__.co_argcount]
    columns = {
        key: values for key, values in runs.points.items() if not key.startswith(TABLES[name].replaced)
    }
    columns |= function(**{key: runs.points[key] for key in taken})
    return replace(runs, parameters=tuple(columns), inputs=np.column_stack(list(columns.values())))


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


def peers_of(run, name):
    """By label, the methods that suit a table."""
    small, found = not TABLES[name].tests, {"the recipe": recipe}
    if small:
        found["scikit-learn, one process per observable"] = recipe_by_observable
    methods = ["PCGP", *["PCGPwM"] * small, *["PCSK"] * (name == IMQMD)] if "surmise" in run.peers else []
    return found | {f"surmise {method}": partial(with_surmise, method) for method in methods}


def by_peer(label, method, name, featured, runs, test):
    """The mean and (co)variance at the held-out runs, and the fit's CPU seconds.

    A peer's variance holds the noise of an average training run. What a held-out run states beyond that is added.
    """
    if featured:
        runs, test = with_features(name, runs), with_features(name, test)

    def fit():
        predict, spent = timed(method, runs)
        return *predict(test), spent

    mean, covariance, spent = kept(("peer", label, runs.fingerprint, test.fingerprint), fit)
    if test.errors is not None:
        excess = np.maximum(0, test.errors**2 - np.mean(runs.errors**2, axis=0))
        covariance = covariance + (
            excess if covariance.ndim == 2 else excess[:, None] * np.eye(mean.shape[1])
        )
    return mean, covariance, spent, np.nan


def gradient_cost(emulator):
    """CPU milliseconds a point for the mean, the covariance and their gradient, in batches of 32."""
    points = emulator.runs.take(np.arange(32) % len(emulator.runs)).points

    def once():
        prediction, pullback = emulator.predict_with_pullback(points)
        pullback(Cotangent(prediction.mean, scale=prediction.mean))

    return 1e3 * np.median([timed(once)[1] for _ in range(30)]) / 32


def fitted(runs, features, cheap=None):
    """The default emulator and its CPU seconds. A `cheap` emulator is what `fit_emulator` would fit to its runs."""

    def fit():
        settings = calib.EmulatorSettings(features=features)
        return timed(calib.Emulator.chosen, runs, settings, 0, calib.Workers(1), cheap)

    return kept(("ours", runs.fingerprint, bool(features), cheap and cheap.fingerprint), fit)


def by_us(emulator, spent, test):
    """As `by_peer`, and a gradient's cost."""
    prediction, noise = emulator.predict(test.points), emulator.noise_of(test)
    covariance = (
        prediction.covariance.dense() + emulator.correlations[1] * noise[:, :, None] * noise[:, None, :]
    )
    return prediction.mean, covariance, spent, gradient_cost(emulator)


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


def accuracy_rows(run, name):
    whole, pairs, about = load(name), splits(name, folds := run.size(5, 1)), TABLES[name]
    title = (
        f"{about.title}: {len(whole.parameters)} parameters, {len(whole)} runs, {len(whole.observables)} "
        f"observables; {f'{len(pairs[0][1])} test runs' if about.tests else f'{folds} folds'}"
    )
    for features in dict.fromkeys((None, about.features)):
        for label, method in {"**nucalib**": None, **peers_of(run, name)}.items():
            found = [
                by_peer(label, method, name, features, runs, test)
                if method
                else by_us(*fitted(runs, features), test)
                for runs, test in pairs
            ]
            each = [figures(*pair, *made) for pair, made in zip(pairs, found, strict=True)]
            nrmse, _, coverage, nlpd, joint, spent, cost = np.mean(each, axis=0)
            distance = "" if np.isnan(joint) else "singular" if np.isinf(joint) else f"{joint:.2f}"
            scores = f"{nrmse:.3f}", f"{coverage:.3f}", f"{nlpd:z.2f}", distance
            costs = seconds(spent), "" if np.isnan(cost) else rounded(cost)
            yield title, label, "yes" if features else "", *scores, *costs
            title = ""


@part(needs_data=True, peers=("surmise",))
def accuracy(run):
    rows = (row for name in run.cases(TABLES, [IMQMD]) for row in accuracy_rows(run, name))
    yield table("table | method | features | nrmse | coverage95 | nlpd | joint | fit s | ms per point", rows)


@part(needs_data=True, slow=True)
def transfer(run):
    """Random subsets of the Au+Au runs, all scored in units of the whole table's spread."""
    ((whole, test),), source = splits(AUAU), load(PBPB)
    cheap = fitted(source.take(np.arange(run.size(len(source), 30))), viscosities)[0]

    def cell(count, features, cheap):
        subsets = [np.random.default_rng(seed).permutation(len(whole))[:count] for seed in run.seeds(8)]
        found = [by_us(*fitted(whole.take(rows), features, cheap), test) for rows in subsets]
        nrmse, _, coverage, *_ = np.mean([figures(whole, test, *each) for each in found], axis=0)
        return f"{nrmse:.3f} ({coverage:.3f})"

    ways = (None, None), (viscosities, None), (viscosities, cheap)
    rows = ((count, *(cell(count, *way) for way in ways)) for count in run.cases([25, 50, 100]))
    yield table("Au+Au runs | default | with features | with features and Pb+Pb", rows)


@part(needs_data=True, slow=True)
def closure(run):
    """The closure check of `calib validate`, with the default sampler, on the test runs alone."""
    name, workers = run.size(PBPB, QHAT), calib.Workers()
    study = calib.load_study(DATA / name / "study.toml")
    calibration = replace(
        study, experiments=[replace(study.experiments[0], model=fitted(load(name), None)[0])]
    ).calibration()
    (term,) = calibration.terms
    calibration = calibration.with_term(replace(term, test_runs=load(PBPB, "test") if name == PBPB else None))
    posterior = calib.sample(calibration.parameters, calibration.likelihood, seed=study.seed, workers=workers)
    found = calib.closure(calibration, posterior, workers=workers, run_fits=run.size(97, 2), prior_fits=0)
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


def study_with(features, folder, name, file):
    """A copy of a study and its tables in `folder`, in which every experiment has the `features`, if any."""
    for each in (QHAT, PBPB, AUAU):
        shutil.copytree(DATA / each, folder / each, copy_function=shutil.copyfile)
        (folder / each).chmod(0o700)
    path = folder / name / file
    if features:
        (path.parent / "features.py").write_text(f"import numpy as np\n\n\n{inspect.getsource(features)}")
        experiments = [
            f"experiments.{each}." for each in tomllib.loads(path.read_text()).get("experiments", ())
        ]
        with path.open("a") as study:
            for prefix in experiments or [""]:
                study.write(f'\n[{prefix}emulator]\nfeatures = "features.py:{features.__name__}"\n')
    return path


@part(needs_data=True, slow=True)
def joint(run):
    """`calib run` on one core, into an empty folder."""
    name, file = run.size((AUAU, "joint.toml"), (QHAT, "study.toml"))

    def cost(features):
        with tempfile.TemporaryDirectory() as folder:
            path = study_with(features, Path(folder), name, file)
            usage = command_cost("run", path, "--out", Path(folder, "out"), "--jobs", 1)[1]
        return usage.ru_utime + usage.ru_stime

    without, with_them = cost(None), cost(TABLES[name].features)
    yield (
        f"The study reaches its report in {without:.0f} CPU seconds without features and in {with_them:.0f} with them, "
        f"which is {with_them / without:.2f} times as long."
    )


if __name__ == "__main__":
    main(globals())
