"""The speed targets, in one run, with a release and the peers beside us and default settings for all.

    python benchmarks/targets.py --release FOLDER [--seeds N]

FOLDER holds the other version: pip install --no-deps --target FOLDER ITS_SOURCE. It takes about half an hour, and
needs an idle machine.
"""

import argparse
import json
import tempfile
from pathlib import Path

import commands
import frugal
import numpy as np
import sampler
from threadpoolctl import threadpool_limits

from calib import SamplerSettings, load_study, sample
from calib.study.base import Context

STUDY = commands.STUDIES["jetscape_pbpb"]
EXACT_ESS, NAUTILUS_CALLS = 10_000, 50_000


def whole_commands(folder, release):
    walls, summaries = {}, {}
    for name, command, source in (
        ("release", "run", release),
        ("run", "run", None),
        ("validate", "validate", None),
    ):
        walls[name], megabytes = commands.timed(command, STUDY, "--out", folder / name, source=source)
        summaries[name] = json.loads((folder / name / "summary.json").read_text())
        print(
            f"{name}: {walls[name]:.0f} s, {megabytes:.0f} MB; {commands.described(summaries[name])}",
            flush=True,
        )
    yield "calib run / the release's", walls["run"] / walls["release"], "<=", 0.35
    yield "calib validate / the release's run", walls["validate"] / walls["release"], "<=", 3


def sampling(cache, seeds):
    baseline = sampler.rate(
        "recipe", *sampler.timed(sampler.run_recipe, sampler.Problem.read(STUDY), sampler.STEPS)
    )
    own, rates, posteriors = load_study(STUDY).calibration(Context(1, cache=cache)), [], []
    for seed in range(seeds):
        posterior, seconds = sampler.timed(sample, own.parameters, own.likelihood, seed=seed)
        rates.append(
            sampler.rate(f"seed {seed}", posterior.chains, seconds) * posterior.diagnostics.converged
        )
        posteriors.append(posterior)
    yield "ESS per CPU second / the recipe's, median", np.median(rates) / baseline, ">=", 50
    yield "ESS per CPU second / the recipe's, least", min(rates) / baseline, ">=", 50
    settings = SamplerSettings(kind="hmc", ess=EXACT_ESS)
    exact, seconds = sampler.timed(sample, own.parameters, own.likelihood, settings, seed=seeds)
    sampler.rate("exact", exact.chains, seconds)
    assert exact.diagnostics.converged, exact.diagnostics.message
    print(f"  ln Z: {[str(each.evidence) for each in posteriors]}, exact chains {exact.evidence}")
    shifts, widths = np.transpose([sampler.differences(each.draws, exact.draws) for each in posteriors])
    yield "worst mean against exact chains, in sds", shifts.max(), "<=", 0.06
    yield "worst sd against exact chains", widths.max(), "<=", 0.06


def calls(seeds):
    for size in frugal.SIZES:
        ours, theirs = frugal.measure(size, seeds, NAUTILUS_CALLS)
        yield f"most calls in {size} dimensions / nautilus's", ours / theirs, "<=", 0.5
        if size == 8:
            yield "most calls in 8 dimensions", ours, "<=", 14_999


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--release", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    if not STUDY.is_file():
        raise SystemExit("skipped: the reference data folder ../shared is absent")
    with tempfile.TemporaryDirectory() as temporary, threadpool_limits(1):
        folder = Path(temporary)
        rows = [
            *whole_commands(folder, given.release),
            *sampling(folder / "run" / "cache", given.seeds),
            *calls(given.seeds),
        ]
    for label, value, relation, target in rows:
        met = value <= target if relation == "<=" else value >= target
        print(f"{label:45}{value:10.5g}  {relation} {target:<7g} {'met' if met else 'MISSED'}")
