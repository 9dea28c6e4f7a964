"""CPU time to read a tiny result file and a large run table, beside pandas.read_csv on the same files."""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from calib import read_runs
from calib.formats.measurements.points import read_values
from calib.formats.tables.reader import write_csv


def seconds(read: Callable[[], object], number: int) -> float:
    return min(timeit.repeat(read, timer=time.process_time, number=number, repeat=3)) / number


def compare(title: str, path: Path, read: Callable[[Path], object], number: int) -> None:
    ours, theirs = seconds(lambda: read(path), number), seconds(lambda: pd.read_csv(path), number)
    print(f"{title}: {1e3 * ours:.3g} ms; pandas {1e3 * theirs:.3g} ms; ratio {ours / theirs:.2g}")


def main() -> None:
    rng = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as folder:
        tiny, large = Path(folder, "result.csv"), Path(folder, "runs.csv")
        write_csv(tiny, {"observable": list("abcde"), "value": rng.random(5), "error": rng.random(5)})
        compare("5 observables of one run", tiny, read_values, 200)
        names = [f"y{number}{ending}" for number in range(250) for ending in ("", "_error")]
        write_csv(large, {name: rng.random(1000) for name in ["a", "b", *names]})
        compare("1,000 runs of 502 columns", large, lambda path: read_runs(path, ["a", "b"]), 1)


if __name__ == "__main__":
    main()
