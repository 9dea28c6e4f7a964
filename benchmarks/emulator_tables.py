"""The real run tables of the emulator benchmarks, read in place from ../shared/data."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from calib import read_runs
from calib.formats.tables.reader import read_table

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
PARAMETERS = {"jetscape_qhat": 5, "jetscape_pbpb": 17, "imqmd_spectra": 4}


def load(name, file="runs.csv"):
    path = DATA / name / file
    if not path.is_file():
        sys.exit(f"This benchmark needs {path}.")
    return read_runs(path, read_table(path).names[: PARAMETERS[name]])


def joined(first, second):
    arrays = {
        part: np.vstack([getattr(first, part), getattr(second, part)])
        for part in ("inputs", "outputs", "errors")
    }
    return replace(first, **arrays, labels=first.labels + tuple(f"added {label}" for label in second.labels))


def five_folds(runs):
    order = np.random.default_rng(2024).permutation(len(runs))
    return [(runs.take(np.setdiff1d(order, order[fold::5])), runs.take(order[fold::5])) for fold in range(5)]
