"""Time and peak memory of whole commands, as a user would type them, and how they grow with a study's size.

With --release, copy that version's `studies` and `simulations` into its folder too, since it may not read ours.
The largest study of `growth` takes six minutes.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, RELEASE, ROOT, command_cost, main, megabytes, part, seconds, table

STUDIES = {
    "pressure": ("validate", RELEASE),
    "saturation": ("validate", RELEASE),
    "fopi-250": (),
    "fopi-400": ("validate",),
    "dense-matter": (),
    "jetscape_qhat": ("validate", RELEASE),
    "jetscape_pbpb": ("validate", RELEASE),
}
"""What is timed for each study, besides `calib run`."""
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


def study_file(name, source=ROOT):
    own = source / "studies" / name / "study.toml"
    return own if own.is_file() else DATA / name / "study.toml"


@part(needs_data=True, peers=(RELEASE,), slow=True)
def whole(run):
    stages = {}  # Each version's CPU seconds by stage, on the last study.

    def row(name):
        stages.clear()
        wall, peak, summary = cost_of("run", study_file(name))
        stages["nucalib"], validated, released = summary["cpu_seconds"], "", ""
        if "validate" in STUDIES[name]:
            validated = f"{seconds(cost_of('validate', study_file(name))[0])} s"
        if RELEASE in STUDIES[name] and RELEASE in run.peers:
            theirs, _, summary = cost_of("run", study_file(name, run.release), source=run.release)
            stages["the release"], released = summary["cpu_seconds"], f"{seconds(theirs)} s"
        return f"`{name}`", f"{seconds(wall)} s, {round(peak, -1):,.0f} MB", validated, released

    names = run.cases(STUDIES)
    yield table("study | `calib run` | `calib validate` | `calib run` of the release", map(row, names))
    rows = [
        (f"`{names[-1]}`, {version}", seconds(spent["sample"]), seconds(spent["check"]))
        for version, spent in stages.items()
    ]
    yield table("CPU seconds in `calib run` | sampling | checks", rows)
    yield f"`calib --help` answers in {min(command_cost('--help')[0] for _ in range(3)):.2f} s."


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
