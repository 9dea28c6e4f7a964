"""Time and peak memory of whole commands, as a user would type them, and how they grow with a study's size.

With --release, copy that version's `studies` and `simulations` into its folder too, since it may not read ours.
`joint` takes ten CPU minutes, and as long again for the release; `--only run` leaves out the validation.
The largest study of `growth` takes six minutes.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, RELEASE, ROOT, command_cost, main, megabytes, part, seconds, table

SMALL = ("fopi-400", "jetscape_qhat", "dense-matter", "2,000 measurements", "pressure", "saturation")
LINE = """import numpy as np

X = np.linspace(0, 1, 2000)
NAMES = [f"y{row}" for row in range(len(X))]


def predict(a, b, c, d, e):
    a, b, c, d, e = (np.reshape(each, (-1, 1)) for each in (a, b, c, d, e))
    return dict(zip(NAMES, (a + b * X**2 + c * np.exp(-0.5 * ((X - d / 10) / 0.1) ** 2) + e * np.cos(5 * X)).T))
"""
SIZES = ("6x0x300", "6x0x3000", "30x0x300", "60x0x300", "6x100x30", "6x100x300", "6x1000x30", "40x2000x1200")
"""The parameters, runs and observables of the made-up studies."""
MODEL = """import numpy as np

rng = np.random.default_rng(0)
WAVES = rng.normal(size=({parameters}, 2 * {parameters})) / {parameters} ** 0.5
MIXING = rng.normal(size=(2 * {parameters}, {observables})) / {parameters} ** 0.5


def outputs(x):
    return 10 + np.sin((x - 0.5) @ WAVES * 2) @ MIXING


def predict(**x):
    y = outputs(np.column_stack([x[f"x{{i}}"] for i in range({parameters})]))
    return {{f"y{{j}}": column for j, column in enumerate(y.T)}}
"""


def write_study(folder, parameters, runs, observables):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(source := MODEL.format(parameters=parameters, observables=observables))
    exec(source, model := {})
    rng, x = np.random.default_rng(1), np.linspace(0, 1, observables)
    inputs, names = [f"x{i}" for i in range(parameters)], [f"y{j}" for j in range(observables)]
    text = "[parameters]\n" + "".join(f'{n} = {{ prior = "uniform", low = 0, high = 1 }}\n' for n in inputs)
    covariance = 0.25 * np.eye(observables)
    if runs:
        design = (np.argsort(rng.random((runs, parameters)), axis=0) + 0.5) / runs
        table = np.hstack([design, model["outputs"](design) + 0.02 * rng.normal(size=(runs, observables))])
        pd.DataFrame(table, columns=inputs + names).to_csv(folder / "runs.csv", index=False)
        text += '[model]\nruns = "runs.csv"\n[data]\nfile = "data.csv"\n'
    else:
        covariance = (covariance + 0.25 * np.exp(-np.abs(x[:, None] - x) / 0.1)) / 2
        pd.DataFrame(covariance, names, names).to_csv(folder / "covariance.csv", float_format="%.6g")
        text += '[model]\nfunction = "model.py:predict"\n[data]\nfile = "data.csv"\ncovariance = "covariance.csv"\n'
    truth = rng.uniform(0.3, 0.7, (1, parameters))
    (folder / "truth.json").write_text(json.dumps(dict(zip(inputs, truth[0], strict=True))))
    values = model["outputs"](truth)[0] + np.linalg.cholesky(covariance) @ rng.normal(size=observables)
    data = pd.DataFrame({"observable": names, "value": values, "error": 0.5, "x": x})
    data.to_csv(folder / "data.csv", index=False)
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


def cost_of(command, study, *options, source=None):
    """Wall seconds, peak megabytes and summary.json, in a fresh folder so that no fitted emulator is reused."""
    with tempfile.TemporaryDirectory() as out:
        wall, usage = command_cost(command, study, "--out", out, *options, source=source)
        return wall, megabytes(usage), json.loads(Path(out, "summary.json").read_text())


def write_misfit(folder):
    """A function of 5 parameters, and 2,000 measurements that it misses by a wave of twice their errors."""
    (folder / "model.py").write_text(LINE)
    exec(LINE, model := {})
    values = np.ravel(list(model["predict"](4, 3, 2, 6, 1).values())) + 0.2 * np.sin(31 * model["X"] ** 1.5)
    values = np.random.default_rng(2).normal(values, 0.1)
    pd.DataFrame({"observable": model["NAMES"], "value": values, "error": 0.1, "x": model["X"]}).to_csv(
        folder / "data.csv", index=False
    )
    priors = "".join(f"{name} = {{ low = 0, high = 10 }}\n" for name in "abcde")
    (folder / "study.toml").write_text(
        f'[parameters]\n{priors}[model]\nfunction = "model.py:predict"\n[data]\nfile = "data.csv"\n'
    )
    return folder / "study.toml"


def times_of(command, name, source):
    """CPU seconds with all workers, wall seconds until the result is printed and until the end, and peak megabytes."""
    own, printed = (source or ROOT) / "studies" / name / "study.toml", []
    with tempfile.TemporaryDirectory() as folder:
        study = (
            write_misfit(Path(folder)) if "measurements" in name else own if own.is_file() else DATA / name
        )
        start = time.perf_counter()

        def hear(line):
            printed.extend([time.perf_counter() - start] * line.startswith("Status:"))

        study = study / "study.toml" if study.is_dir() else study
        wall, usage = command_cost(command, study, "--out", Path(folder, "out"), source=source, hear=hear)
    return usage.ru_utime + usage.ru_stime, printed[0], wall, megabytes(usage)


def beside_the_release(run, label, command, name):
    cpu, printed, wall, peak = times_of(command, name, None)
    if RELEASE in run.peers:
        their_cpu, _, their_wall, _ = times_of(command, name, run.release)
        print(
            f"{label} over the release's {their_cpu:.1f} CPU s and {their_wall:.1f} s: CPU {cpu / their_cpu:.2f}, "
            f"to the result {printed / their_wall:.2f}, in all {wall / their_wall:.2f}"
        )
    return label, *map(seconds, (cpu, printed, wall)), f"{round(peak, -1):,.0f}"


COLUMNS = "CPU s | s to the result | s in all | MB"


@part(needs_data=True, peers=(RELEASE,), slow=True)
def whole(run):
    rows = (
        beside_the_release(run, name if " " in name else f"`{name}`", "run", name)
        for name in run.cases(SMALL, ["pressure"])
    )
    yield table(f"`calib run` | {COLUMNS}", rows)
    yield f"`calib --help` answers in {min(command_cost('--help')[0] for _ in range(3)):.2f} s."


@part(needs_data=True, peers=(RELEASE,), slow=True)
def joint(run):
    name = run.size("jetscape_auau/joint.toml", "pressure")
    rows = (
        beside_the_release(run, f"`calib {command}`", command, name)
        for command in run.cases(["run", "validate"])
    )
    yield table(f"joint Pb+Pb and Au+Au | {COLUMNS}", rows)


def growth_row(size):
    parameters, runs, observables = map(int, size.split("x"))
    with tempfile.TemporaryDirectory() as folder:
        _, peak, summary = cost_of(
            "run", write_study(Path(folder), parameters, runs, observables), "--jobs", 1
        )
        truth = json.loads(Path(folder, "truth.json").read_text())
    spent, found = summary["cpu_seconds"], summary["parameters"]
    emulate, sample, check = (spent[stage] for stage in ("emulate", "sample", "check"))
    pulls = [(found[name]["mean"] - value) / found[name]["sd"] for name, value in truth.items()]
    return (
        parameters,
        f"{runs:,}" if runs else "none",
        f"{observables:,}",
        seconds(emulate) if runs else "",
        *map(seconds, (sample, check, spent["total"] - emulate - sample - check)),
        f"{round(peak, -1):,.0f}",
        f"{np.sqrt(np.mean(np.square(pulls))):.1f}",
    )


@part()
def growth(run):
    header = "parameters | runs | observables | emulator | sampling | checks | rest | MB | miss"
    yield table(header, map(growth_row, run.cases(SIZES, ["1x0x3"])))


if __name__ == "__main__":
    main(globals())
