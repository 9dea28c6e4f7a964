"""How `calib run` grows with each size of a study: CPU seconds by stage, and peak memory.

    python benchmarks/scaling.py [PARAMETERSxRUNSxOBSERVABLES ...] [--keep FOLDER]

40x2000x1200, the largest that the docs quote, takes six minutes and is run only if it is named.

The studies are made up: a smooth model, and data with 5% errors. With no runs the model is a function, and the data
have a full covariance matrix. Each runs on one core, in a process of its own. `miss` is the root mean square
distance of the true parameters from the posterior's means, in standard deviations: about 1 if it is honest.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import timed

SIZES = ("6x100x30", "6x1000x30", "6x100x300", "6x0x300", "6x0x3000", "30x0x300", "60x0x300")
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


def measure(size, folder):
    study = write_study(folder / size, *map(int, size.split("x")))
    megabytes = timed("run", study, "--out", study.parent / "out", "--jobs", 1)[1]
    summary = json.loads((study.parent / "out" / "summary.json").read_text())
    seconds = summary["cpu_seconds"]
    stages = [seconds.get(stage, 0) for stage in ("emulate", "sample", "check")]
    times = "".join(f"{each:9.1f}" for each in (*stages, seconds["total"] - sum(stages), seconds["total"]))
    truth, found = json.loads((study.parent / "truth.json").read_text()), summary["parameters"]
    miss = np.sqrt(
        np.mean([((found[n]["mean"] - value) / found[n]["sd"]) ** 2 for n, value in truth.items()])
    )
    return f"{size:14}{times}{megabytes:9.0f}{miss:7.2f}  {summary['status']}, {summary['sampler']}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sizes", nargs="*", default=SIZES)
    parser.add_argument("--keep", type=Path, help="a folder for the studies and their reports")
    given = parser.parse_args()
    print("size            emulate   sample    check     rest    total       MB   miss")
    with tempfile.TemporaryDirectory() as temporary:
        for size in given.sizes:
            print(measure(size, given.keep or Path(temporary)), flush=True)
