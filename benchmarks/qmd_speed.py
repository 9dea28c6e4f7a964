"""CPU time of a Au+Au event, against the same kernels with the C library's exp and log, and on two cores.

With `--against FOLDER`, only against the nucalib whose sources lie there.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from calib import Workers
from calib.core.simulator import Batch
from calib.nuclear.qmd import lanes
from calib.nuclear.qmd.simulator import QmdSimulator

POINT = {"K0": 240, "m_star": 0.8, "F": 0.8}
SIMULATOR = QmdSimulator(energy=0.4)


def milliseconds_an_event(events: int) -> float:
    """With b0 < 0.55, including the initial nuclei, the spanning tree and the tally."""
    SIMULATOR.run(Batch(POINT, 1, 1))
    start = time.process_time()
    SIMULATOR.run(Batch(POINT, 2, events))
    return 1e3 * (time.process_time() - start) / events


def with_library_functions() -> float:
    """In a process and a cache of its own, because the kernels are compiled anew."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--library"]
        return float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))


def against(folder: str) -> None:
    """In turns, because the speed of a shared machine drifts."""
    command, here = [sys.executable, __file__, "--alone"], str(Path(__file__).resolve().parent.parent)
    turns = [
        [
            float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))
            for path in (here, folder)
        ]
        for _ in range(5)
    ]
    ours, theirs = np.median(turns, axis=0)
    print(
        f"CPU time an event          {ours:6.1f} ms, against {theirs:.1f} ms (medians of {len(turns)} turns)"
    )


def wall_seconds(jobs: int) -> float:
    SIMULATOR.tally(POINT, 200, 1, Workers(jobs))
    start = time.perf_counter()
    SIMULATOR.tally(POINT, 1000, 2, Workers(jobs))
    return time.perf_counter() - start


def main() -> None:
    if "--library" in sys.argv:
        lanes.emit_exp2 = lambda builder, x: lanes.call_llvm(builder, "exp2", x)
        lanes.emit_log2 = lambda builder, x: lanes.call_llvm(builder, "log2", x)
        print(milliseconds_an_event(40))
        return
    if "--alone" in sys.argv:
        print(milliseconds_an_event(100))
        return
    if "--against" in sys.argv:
        against(sys.argv[sys.argv.index("--against") + 1])
        return
    fast, library = milliseconds_an_event(300), with_library_functions()
    print(f"CPU time an event          {fast:6.1f} ms")
    print(f"with library exp and log   {library:6.1f} ms, {library / fast:.1f} times as long")
    if "--one-core" not in sys.argv:
        print(f"two cores against one      {wall_seconds(1) / wall_seconds(2):6.2f} times")


if __name__ == "__main__":
    main()
