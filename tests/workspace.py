"""A small study in a folder, which tests edit and run."""

import json
import textwrap

import numpy as np
import pandas as pd
from scipy.stats import qmc

TIMES = (1, 2, 3, 4, 5, 6)
STUDY = """
seed = 1
[parameters]
a = { prior = "uniform", low = 0, high = 2 }
b = { prior = "uniform", low = -1, high = 1 }
[model]
function = "model.py:predict"
[data]
file = "data.csv"
"""


class Workspace:
    """A straight line a + b t, measured at a = 1, b = 0.2 with errors of 0.1 and no noise."""

    def __init__(self, folder, cli):
        self.folder, self.cli, self.out = folder, cli, folder / "out"
        self.study = folder / "study.toml"
        self.write("study.toml", STUDY)
        self.write("model.py", f"def predict(a, b):\n    return {{f'y_{{t}}': a + b * t for t in {TIMES}}}\n")
        self.measure(1 + 0.2 * np.array(TIMES))

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def edit(self, old, new, name="study.toml"):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def add(self, text):
        self.write("study.toml", self.study.read_text(encoding="utf-8") + textwrap.dedent(text) + "\n")

    def measure(self, values):
        table = pd.DataFrame({"observable": [f"y_{t}" for t in TIMES], "value": values, "error": 0.1})
        table.to_csv(self.folder / "data.csv", index=False)

    def use_runs(self, change=lambda table: table):
        a, b = qmc.scale(qmc.LatinHypercube(2, rng=1).random(30), [0, -1], [2, 1]).T
        table = pd.DataFrame({"a": a, "b": b} | {f"y_{t}": a + b * t for t in TIMES})
        change(table).to_csv(self.folder / "runs.csv", index=False)
        self.edit('function = "model.py:predict"', 'runs = "runs.csv"')

    def run(self, *options):
        return self.cli("run", self.study, "--out", self.out, *options)

    def result(self, variant=""):
        import calib

        return calib.load_study(self.study, variant).run(jobs=1)

    def verdicts(self):
        return {check.name: check for check in self.result().checks}

    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    def exact(self, rows=slice(None), error=0.1):
        """The mean and covariance of least squares, which the wide priors leave alone."""
        design = np.column_stack([np.ones(len(TIMES)), TIMES])[rows]
        return np.array([1, 0.2]), error**2 * np.linalg.inv(design.T @ design)
