"""A study is bound once."""

import io
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import calib


def test_each_file_is_read_once(line, monkeypatch):
    """The table serves two experiments, a range, `inputs` and the figure options, each of which needs it."""
    line.use_runs()
    rng = np.random.default_rng(0)
    pd.DataFrame({"b": rng.uniform(-0.5, 0.5, 2000)}).to_csv(line.folder / "prior.csv", index=False)
    pd.DataFrame({"a": rng.normal(1, 0.2, 2000)}).to_csv(line.folder / "theirs.csv", index=False)
    runs = calib.Runs("runs.csv", folder=line.folder)
    study = calib.Study(
        parameters={"a": calib.DesignRange(), "b": calib.FromSamples(line.folder / "prior.csv")},
        experiments=[
            calib.Experiment(runs, line.folder / "data.csv", ignore=["y_1", "y_2", "y_3"]),
            calib.Experiment(
                runs, line.folder / "data.csv", ignore=["y_4", "y_5", "y_6"], inputs=lambda b: {"b": b / 2}
            ),
        ],
        external=[calib.External(line.folder / "theirs.csv")],
        report=calib.ReportSettings(corner={"parameters": ["a"]}),
        sampler=calib.SamplerSettings(ess=100),
    )
    opened, real = Counter(), io.open

    def counted(file, *arguments, **keywords):
        opened.update([Path(file).name] if str(file).endswith(".csv") else [])
        return real(file, *arguments, **keywords)

    monkeypatch.setattr(io, "open", counted)
    study.run(jobs=1)
    assert opened == dict.fromkeys(["runs.csv", "data.csv", "prior.csv", "theirs.csv"], 1)


def test_the_next_operation_sees_an_edited_file(line):
    study = calib.Study(
        parameters={"a": calib.Uniform(0, 9)},
        experiments=[
            calib.Experiment(lambda a: {f"y_{t}": a for t in range(1, 7)}, line.folder / "data.csv")
        ],
    )
    for value in (2, 7):
        line.measure([value] * 6)
        assert abs(study.run(jobs=1).posterior["a"].mean() - value) < 0.01
