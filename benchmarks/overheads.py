"""What nucalib costs beyond the physics: a campaign's bookkeeping, and reading tables."""

import resource
import subprocess
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command_cost, main, part, rounded, table

import calib
from calib.formats.measurements.points import read_values

PROGRAM = 'printf "observable,value,error\\ny,%s,0.1\\nz,%s,0.1\\n" "$1" "$2" > result.csv\n'
FUNCTION = 'def run(a, seed):\n    return {"y": a, "y_error": 0.1, "z": seed, "z_error": 0.1}\n'
SIMULATORS = {
    "program": 'command = ["sh", "{here}/sim.sh", "{a}", "{seed}"]\ntimeout = 60',
    "function": 'function = "model.py:run"',
}


def campaign_seconds(folder, simulator, runs):
    """The CPU time of `calib simulate`, with that of the processes that it starts."""
    file = folder / f"{simulator}.toml"
    file.write_text(
        f'[parameters]\na = {{ low = 0, high = 1 }}\n[design]\nkind = "sobol"\nruns = {runs}\n'
        f"[simulator]\n{SIMULATORS[simulator]}\n"
    )
    usage = command_cost("simulate", file, "--out", folder / simulator, "--jobs", 1)[1]
    return usage.ru_utime + usage.ru_stime


def program_seconds(folder, runs):
    """The CPU time of starting the program directly."""

    def cpu():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = cpu()
    for _ in range(runs):
        subprocess.run(["sh", "sim.sh", "0.5", "1"], cwd=folder, check=True)
    return cpu() - start


@part()
def campaign(run):
    few, many = run.size((1000, 10_000), (2, 4))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "sim.sh").write_text(PROGRAM)
        (folder / "model.py").write_text(FUNCTION)
        program = campaign_seconds(folder, "program", few) - program_seconds(folder, few)
        function, resuming = (campaign_seconds(folder, "function", many) for _ in range(2))
    rows = {
        f"Overhead on a program, beyond starting it directly ({few:,} runs)": f"{1e3 * program / few:.1f} ms per run",
        f"Overhead on a Python function ({many:,} runs)": f"{1e3 * function / many:.1f} ms per run",
        f"Resuming {many:,} finished runs, tables included": f"{resuming:.1f} s",
    }
    yield table(" | CPU time", rows.items())


def beside_pandas(path, read, number):
    ours, theirs = (
        min(timeit.repeat(partial(each, path), timer=time.process_time, number=number, repeat=3)) / number
        for each in (read, pd.read_csv)
    )
    return f"{rounded(1e3 * ours)} ms", f"{rounded(1e3 * theirs)} ms", f"{ours / theirs:.1f}"


@part()
def reading(run):
    rng, runs = np.random.default_rng(1), run.size(1000, 5)
    names = ["a", "b", *(f"y{index}{end}" for index in range(run.size(250, 2)) for end in ("", "_error"))]
    with tempfile.TemporaryDirectory() as folder:
        tiny, large = Path(folder, "result.csv"), Path(folder, "runs.csv")
        result = {"observable": list("abcde"), "value": rng.random(5), "error": rng.random(5)}
        pd.DataFrame(result).to_csv(tiny, index=False)
        pd.DataFrame({name: rng.random(runs) for name in names}).to_csv(large, index=False)
        one = beside_pandas(tiny, read_values, run.size(200, 10))
        many = beside_pandas(large, lambda path: calib.read_runs(path, ["a", "b"]), 1)
    rows = [("one run's result, 5 observables", *one), (f"{runs:,} runs of {len(names)} columns", *many)]
    yield table("File | nucalib | pandas | Ratio", rows)


if __name__ == "__main__":
    main(globals())
