"""Small studies with a known truth, made as an experimenter would make them, and written as a user would write them.

Nothing here uses more than the public names, and no data come from the package's own `simulate`.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

import calib

KINDS = ("function", "solver", "emulator")
FEATURES = ("limit", "shared", "constraint", "misfit", "student")
BOX = {"A": (40.0, 160.0), "k": (0.5, 1.5)}
SHARED = 0.1
POINTS = 20

MODEL = """\
import numpy as np

ROWS = {rows!r}


def predict(**given):
    amplitude = given[{A!r}] / {unit_of_A!r}
    decay = {{name: amplitude * size * np.exp(-given[{k!r}] * x) for name, (x, size, _) in ROWS.items()}}
    return {{name: value * (given.get("norm", 1) if ROWS[name][2] else 1) for name, value in decay.items()}}


def features(**given):
    return {{f"at_{{x}}": given[{A!r}] * np.exp(-given[{k!r}] * x) for x in (0, 1, 3)}}


def allowed(**given):
    return given[{A!r}] / {unit_of_A!r} < {ceiling!r} * given[{k!r}]
"""


def printed(values):
    """With two digits, as errors are published."""
    return np.array([float(f"{value:.2g}") for value in values])


@dataclass(frozen=True, eq=False)
class Problem:
    """A decay A size exp(-k x), measured in two groups. A law is a pair of problems that must give one answer."""

    kind: str
    features: frozenset
    rows: pd.DataFrame
    """The columns of the data file, then `size`, and the `experiment` and `file` that each row goes into."""
    design: pd.DataFrame
    """Each run's A and k, and the `wobble` that scales all of its outputs, as a simulator's noise does."""
    truth: dict
    names: dict = field(default_factory=lambda: {"A": "A", "k": "k"})
    unit_of_A: float = 1.0
    unit_of_y: float = 1.0
    backwards: bool = False
    """Whether parameters, columns, files and experiments are listed in the opposite order."""
    priors: dict = field(default_factory=dict)
    """Entries that join or replace those of the box."""
    tables: dict = field(default_factory=dict)
    """Further tables of the study file."""
    files: dict = field(default_factory=dict)
    """Further CSV files, by name."""
    unused: dict = field(default_factory=dict)
    """The x of observables that the model gives and nothing uses."""
    discrepancy: dict | None = None

    @classmethod
    def make(cls, kind, features, seed):
        rng = np.random.default_rng([seed, KINDS.index(kind)])
        truth = {"A": rng.uniform(85, 115), "k": rng.uniform(0.85, 1.15)}
        x, group = np.tile(np.linspace(0, 3, POINTS // 2), 2), np.repeat(["soft", "hard"], POINTS // 2)
        size = np.where(group == "soft", 1.0, 0.2)
        true = truth["A"] * size * np.exp(-truth["k"] * x)
        if "misfit" in features:
            true *= 1 + 0.2 * np.sin(6 * x + rng.uniform(0, 2 * np.pi, 2).repeat(POINTS // 2))
        noise = rng.standard_t(4, POINTS) if "student" in features else rng.standard_normal(POINTS)
        value = true * (1 + 0.04 * noise) * (1 + SHARED * rng.normal() * ("shared" in features))
        rows = pd.DataFrame(
            {"observable": [f"{name}_{index}" for index, name in enumerate(group)], "value": value}
        ).assign(
            error_stat=printed(0.04 * value), limit="", group=group, x=x, size=size, experiment="", file=0
        )
        if "shared" in features:
            rows["error_norm"] = f"{SHARED:.0%}"
        if "limit" in features:
            rows.loc[[0, POINTS - 1], "limit"] = "upper"
        rows.loc[[3, POINTS - 4], "observable"] = ["held_soft", "held_hard"]
        unit = qmc.LatinHypercube(2, rng=rng).random(24)
        design = pd.DataFrame(qmc.scale(unit, *np.transpose(list(BOX.values()))), columns=list(BOX))
        design["wobble"] = 1 + 0.03 * rng.standard_normal(len(design))
        return cls(kind, frozenset(features), rows, design, truth)

    def but(self, **changes):
        return replace(self, **changes)

    def with_row(self, **row):
        """One more measurement, of a further observable."""
        usual = self.rows.iloc[1].to_dict() | {"limit": "", "x": 1.1}
        return self.but(rows=pd.DataFrame([*self.rows.to_dict("records"), usual | row]))

    def _ordered(self, items):
        return list(items)[:: -1 if self.backwards else 1]

    def _outputs(self):
        """Each observable's x and size, and whether a parameter `norm` scales it."""
        fitted = ~self.rows.observable.str.contains("held")
        rows = zip(self.rows.observable, self.rows.x, self.rows["size"], fitted, strict=True)
        outputs = {name: (float(x), float(size * self.unit_of_y), scaled) for name, x, size, scaled in rows}
        return outputs | {name: (x, self.unit_of_y, False) for name, x in self.unused.items()}

    def runs(self):
        A, k, wobble = (self.design[name] for name in ("A", "k", "wobble"))
        columns = {self.names["A"]: A * self.unit_of_A, self.names["k"]: k}
        columns |= {
            name: A * size * np.exp(-k * x) * wobble for name, (x, size, _) in self._outputs().items()
        }
        return pd.DataFrame(dict(self._ordered(columns.items())))

    def measurements(self, rows):
        table = rows.drop(columns=["size", "experiment", "file"])
        for column in table.select_dtypes("number").columns.drop("x"):
            table[column] = table[column] * self.unit_of_y
        return table[self._ordered(table.columns)]

    def parameters(self):
        (low, high), scale = BOX["A"], self.unit_of_A
        box = {
            self.names["A"]: {"low": low * scale, "high": high * scale},
            self.names["k"]: dict(zip(("low", "high"), BOX["k"], strict=True)),
        }
        return dict(self._ordered((box | self.priors).items()))

    def write(self, folder: Path) -> Path:
        """The study file, with all that it names."""
        folder.mkdir(parents=True, exist_ok=True)
        ceiling = 1.02 * self.truth["A"] / self.truth["k"]
        code = MODEL.format(rows=self._outputs(), unit_of_A=self.unit_of_A, ceiling=ceiling, **self.names)
        (folder / "model.py").write_text(code)
        model = {"function": "model.py:predict", "vectorised": self.kind == "function"}
        if self.kind == "emulated":
            model = {"function": "model.py:predict", "emulate": True}
        if self.kind == "emulator":
            self.runs().to_csv(folder / "runs.csv", index=False)
            model = {"runs": "runs.csv", "extrapolate": True}
            if "external" in self.tables:
                model["observables"] = ["*"]
        experiments = {}
        for name, rows in self._ordered(self.rows.groupby("experiment")):
            files = []
            for number, part in self._ordered(rows.groupby("file")):
                files.append(f"data-{name}{number}.csv")
                self.measurements(part).to_csv(folder / files[-1], index=False)
            data = {
                "file": files,
                "hold_out": ["*held*"] if rows.observable.str.contains("held").any() else [],
            }
            if "error_norm" in rows:
                data["correlations"] = {"norm": {"strength": 1, "within": "study" if name else "all"}}
            if "student" in self.features:
                data |= {"distribution": "student", "dof": 4}
            experiments[name] = {"model": model, "data": data}
            if "featured" in self.features:
                experiments[name]["emulator"] = {"features": "model.py:features"}
            if self.discrepancy:
                experiments[name]["discrepancy"] = self.discrepancy
        for name, table in self.files.items():
            table.to_csv(folder / name, index=False)
        content = {"parameters": self.parameters(), "sampler": {"ess": 1000}, **self.tables}
        content |= experiments.get("", {"experiments": experiments})
        if "constraint" in self.features:
            content["prior"] = {"constraint": "model.py:allowed"}
        (folder / "study.toml").write_text(
            "".join(f"{key} = {_toml(value)}\n" for key, value in content.items())
        )
        return folder / "study.toml"

    def scripted(self, folder: Path):
        """The same study of one experiment, built in Python from tables in memory."""
        functions = {}
        exec(self.write(folder).with_name("model.py").read_text(), functions)
        model = {
            "function": functions["predict"],
            "solver": calib.Pointwise(functions["predict"]),
            "emulator": calib.Runs(self.runs()),
        }[self.kind]
        rows, errors = self.rows, {"stat": self.rows.error_stat}
        if "shared" in self.features:
            errors["norm"] = SHARED * rows.value
        data = calib.Data.from_errors(
            list(rows.observable),
            rows.value,
            errors,
            groups=list(rows.group),
            x=rows.x,
            correlations={"norm": calib.Correlation(within="all")} if "norm" in errors else {},
            limits={name: side for name, side in zip(rows.observable, rows.limit, strict=True) if side},
        )
        dof = 4 if "student" in self.features else None
        return calib.Study(
            parameters={name: calib.Uniform(**ends) for name, ends in self.parameters().items()},
            experiments=[calib.Experiment(model, data, hold_out=["*held*"], extrapolate=True, dof=dof)],
            constraint=functions["allowed"] if "constraint" in self.features else None,
            sampler=calib.SamplerSettings(ess=1000),
        )


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


@dataclass(frozen=True)
class Answer:
    """All that a law speaks of, in the names and units of the problem as it was made."""

    parameters: dict
    """The mean and sd of each."""
    predictions: dict
    """The same of the held-out observables."""
    evidence: float
    verdicts: dict

    @classmethod
    def of(cls, problem, summary):
        def moments(entry, unit):
            return entry["mean"] / unit, entry["sd"] / unit

        units = {"A": problem.unit_of_A, "k": 1}
        verdicts = {}
        for check in summary["checks"]:
            verdicts[check["name"]] = max(verdicts.get(check["name"], 0), SEVERITY[check["status"]])
        fitted = ~problem.rows.observable.str.contains("held") & (problem.rows.limit == "")
        return cls(
            {
                name: moments(summary["parameters"][given], units[name])
                for name, given in problem.names.items()
            },
            {
                name[name.index("held") :]: moments(entry, problem.unit_of_y)
                for name, entry in summary["predictions"].items()
                # Every experiment predicts it, each with a model error of its own. The one that measures it counts.
                if "held" in name and entry["role"] == "held_out"
            },
            summary["evidence"]["log"] + fitted.sum() * np.log(problem.unit_of_y),
            verdicts,
        )

    def differences(self, other, *, shift=0.2, width=0.12, evidence=0.25, offset=0.0, verdict=0):
        """The defaults are four sampling errors of a difference, at an effective sample size of 1,000.

        `offset` is what the other's evidence should exceed this one's by. Verdicts may differ by `verdict` steps.
        """
        ours, theirs = self.parameters | self.predictions, other.parameters | other.predictions
        found = [
            f"{name} is {mean:.4g} ± {sd:.2g} against {theirs[name][0]:.4g} ± {theirs[name][1]:.2g}"
            for name, (mean, sd) in ours.items()
            if abs(theirs[name][0] - mean) > shift * sd or abs(np.log(theirs[name][1] / sd)) > width
        ]
        if abs(other.evidence - offset - self.evidence) > evidence:
            found.append(f"ln Z is {self.evidence:.2f} against {other.evidence - offset:.2f}")
        # Each kind of model has checks of its own, which the other cannot answer.
        both = self.verdicts.keys() & other.verdicts.keys()
        worst = [max(answer.verdicts[name] for name in both) for answer in (self, other)]
        if abs(worst[0] - worst[1]) > verdict or (2 in self.verdicts.values()) != (
            2 in other.verdicts.values()
        ):
            found.append(f"the verdicts are {self.concerns} against {other.concerns}")
        return found

    @property
    def concerns(self):
        return {name: severity for name, severity in self.verdicts.items() if severity}


SEVERITY = {"pass": 0, "warn": 1, "fail": 2}
