"""How the default emulator's time and memory grow, on made-up smooth tables with 2% noise.

    python benchmarks/emulator_scale.py [RUNSxOBSERVABLES ...]

Each size is fitted on one core in a process of its own, so that the peak memory is its own.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from calib import RunTable, Workers, fit_emulator, validate_emulator
from calib.core.prediction import Cotangent

PARAMETERS, FEATURES = 8, 30
SIZES = ("250x50", "1000x50", "4000x50", "250x250", "250x1000")


def made_up(runs, observables, seed):
    model, rng = np.random.default_rng(0), np.random.default_rng(seed)
    waves, phases = model.normal(size=(PARAMETERS, FEATURES)), model.uniform(0, 6, FEATURES)
    mixing = model.normal(size=(FEATURES, observables)) * 0.8 ** np.arange(FEATURES)[:, None]
    inputs = rng.random((runs, PARAMETERS))
    outputs = 10 + np.sin(inputs @ waves + phases) @ mixing + 0.02 * rng.normal(size=(runs, observables))
    return RunTable(
        [f"x{i}" for i in range(PARAMETERS)], [f"y{j}" for j in range(observables)], inputs, outputs
    )


def measure(size):
    runs, observables = map(int, size.split("x"))
    with threadpool_limits(1):
        start = time.process_time()
        emulator = fit_emulator(made_up(runs, observables, 1), workers=Workers(1))
        seconds = time.process_time() - start
        test = made_up(128, observables, 2)
        validation = validate_emulator(emulator, test)
        start = time.process_time()
        for rows in np.arange(len(test)).reshape(-1, 32):
            prediction, pullback = emulator.predict_with_pullback(test.take(rows).points)
            pullback(Cotangent(prediction.mean))
        gradient = (time.process_time() - start) / len(test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    scores = validation.scores
    return f"{size:10} {seconds:9.0f} {peak:8.2f} {1e3 * gradient:12.2f} {scores.nrmse:6.3f} {scores.coverage95:6.3f}"


if __name__ == "__main__":
    print("size       fit CPU s  peak GB  gradient ms  nrmse  cov95")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(measure, sys.argv[1:] or SIZES):
            print(line, flush=True)
