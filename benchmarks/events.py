"""Speed and memory of the event analysis, and the coverage of its errors, on made-up events."""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

from calib.nuclear.flow.files import tally_files
from calib.nuclear.flow.observables import observables
from calib.nuclear.flow.settings import FlowSettings
from calib.nuclear.flow.summary import summarise

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/nuclear/events"))
from made_up import TRUTH, f14, make_event, tally_events

EVENTS, DISTINCT = 300, 30
TRIALS, TRIAL_EVENTS = 1000, 50


def seconds(*tasks: Callable[[], object], repeats: int = 5) -> list[float]:
    """The least CPU time of each. They take turns, so that a change in load hits them alike."""
    times = np.empty((repeats, len(tasks)))
    for repeat, index in np.ndindex(times.shape):
        start = time.process_time()
        tasks[index]()
        times[repeat, index] = time.process_time() - start
    return list(times.min(axis=0))


def peak_megabytes(task: Callable[[], object]) -> float:
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def speed(folder: Path) -> None:
    rng = np.random.default_rng(1)
    # Every event is in a class, so every event is clustered.
    events = [make_event(rng, impact=7.3 * rng.random() ** 0.5) for _ in range(DISTINCT)]
    text = f14(events) * (EVENTS // DISTINCT)
    small, large, bare = (folder / name for name in ("small.f14", "large.f14", "particles.txt"))
    small.write_text(text)
    large.write_text(text * 10)
    bare.write_text("".join(line for line in text.splitlines(True) if line.startswith("  0.15")))

    def analyse(path: Path) -> Callable[[], object]:
        return lambda: observables(tally_files([path], FlowSettings()))

    baseline, ours, tenfold, in_memory = seconds(
        lambda: np.loadtxt(bare), analyse(small), analyse(large), lambda: tally_events(events, FlowSettings())
    )
    print(f"numpy.loadtxt, particle lines alone  {1e3 * baseline / EVENTS:.2f} ms an event")
    print(f"reading, clustering and fits         {1e3 * ours / EVENTS:.2f} ms an event")
    print(f"  ratio (target: at most 3)          {ours / baseline:.2f}")
    print(f"clustering and counting alone        {1e3 * in_memory / DISTINCT:.2f} ms an event")
    print(f"time for ten times the events        {tenfold / ours:.1f} times")
    for count, path in (EVENTS, small), (10 * EVENTS, large):
        print(f"peak allocation, {count:>4} events         {peak_megabytes(analyse(path)):.2f} MB")


def coverage(v22: float) -> None:
    rng = np.random.default_rng(2)
    settings = FlowSettings(b0=((0, 1),), ut0=(0.4,), all_protons=True)
    truth = TRUTH | {"v22": v22} | dict.fromkeys(("v2n", "v2nq"), abs(TRUTH["v20"]) + abs(v22))
    pulls = []
    for _ in range(TRIALS):
        events = (make_event(rng, truth=truth, fluctuation=0.5) for _ in range(TRIAL_EVENTS))
        found = summarise(tally_events(events, settings), settings).numbers.select(list(truth))
        pulls.append(np.abs(found.values - list(truth.values())) / found.errors)
    print(f"\ntrue v22 = {v22}: share of {TRIALS} samples within one and two errors (nominal 0.683, 0.954)")
    for name, column in zip(truth, np.transpose(pulls), strict=True):
        print(f"  {name:<5} {np.mean(column < 1):.3f} {np.mean(column < 2):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        speed(Path(scratch))
    for true_v22 in 0.0, 0.1:
        coverage(true_v22)
