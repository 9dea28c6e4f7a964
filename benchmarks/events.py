"""Speed and memory of the event analysis, and the coverage of its errors, on made-up events."""

import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from harness import ROOT, main, part, table, timed

from calib.nuclear.flow.files import tally_files
from calib.nuclear.flow.observables import observables
from calib.nuclear.flow.settings import FlowSettings
from calib.nuclear.flow.summary import summarise

sys.path.append(str(ROOT / "tests"))
from nuclear.events.made_up import TRUTH, f14, make_event, tally_events


def least_seconds(tasks, repeats):
    """The least CPU time of each. They take turns, so that a change in load hits them alike."""
    return np.min([[timed(task)[1] for task in tasks] for _ in range(repeats)], axis=0)


def peak_megabytes(task):
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def analyse(path):
    return observables(tally_files([path], FlowSettings()))


@part()
def speed(run):
    rng, (count, distinct) = np.random.default_rng(1), run.size((300, 30), (4, 4))
    # Every event is in a class, so every event is clustered.
    events = [make_event(rng, impact=7.3 * rng.random() ** 0.5) for _ in range(distinct)]
    text = f14(events) * (count // distinct)
    with tempfile.TemporaryDirectory() as folder:
        small, large, bare = (Path(folder, name) for name in ("small.f14", "large.f14", "particles.txt"))
        small.write_text(text)
        large.write_text(text * 10)
        bare.write_text("".join(line for line in text.splitlines(True) if line.startswith("  0.15")))
        files = partial(analyse, small), partial(analyse, large)
        tasks = partial(np.loadtxt, bare), *files, lambda: tally_events(events, FlowSettings())
        baseline, ours, tenfold, in_memory = 1e3 * least_seconds(tasks, run.size(5, 1))
        few, many = map(peak_megabytes, files)
    rows = {
        "`numpy.loadtxt` on an f14 file's particle lines alone": f"{baseline / count:.2f} ms per event",
        "reading the file, clustering, counting and fitting": (
            f"{ours / count:.2f} ms per event, or {ours / baseline:.1f} times that"
        ),
        "clustering and counting alone": f"{in_memory / distinct:.2f} ms per event",
        f"{10 * count:,} events against {count}": (
            f"{tenfold / ours:.1f} times the time; peak allocation {many:.1f} MB against {few:.1f}"
        ),
    }
    yield table(" | ", rows.items())


def covered(v22, samples, events):
    """For each observable, the shares of the samples with the truth within one error and within two."""
    rng = np.random.default_rng(2)
    settings = FlowSettings(b0=((0, 1),), ut0=(0.4,), all_protons=True)
    truth = TRUTH | {"v22": v22} | dict.fromkeys(("v2n", "v2nq"), abs(TRUTH["v20"]) + abs(v22))
    pulls = []
    for _ in range(samples):
        sample = (make_event(rng, truth=truth, fluctuation=0.5) for _ in range(events))
        found = summarise(tally_events(sample, settings), settings).numbers.select(list(truth))
        pulls.append(np.abs(found.values - list(truth.values())) / found.errors)
    return dict(zip(truth, np.mean(np.array(pulls)[:, :, None] < [1, 2], axis=0), strict=True))


@part()
def coverage(run):
    flat, curved = (covered(v22, run.size(1000, 2), 50) for v22 in (0.0, 0.1))
    names = [name for name in flat if name != "v2n"]
    one, two = np.transpose([shares[name] for shares in (flat, curved) for name in names])
    rows = [(", ".join(names), f"{one.min():.2f}–{one.max():.2f}", f"{two.min():.3f}–{two.max():.3f}")]
    for label, shares in ("v2n, v22 = 0", flat), ("v2n, v22 = 0.1, which is well within its error", curved):
        rows.append((label, f"{shares['v2n'][0]:.2f}", f"{shares['v2n'][1]:.3f}"))
    yield table(" | one error (nominal 0.683) | two errors (nominal 0.954)", rows)


if __name__ == "__main__":
    main(globals())
