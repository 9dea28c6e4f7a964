"""The transport model's speed, stability, conservation laws, collision rate, and convergence in step and end time."""

import sys
import tempfile
import tomllib

import numpy as np
from harness import RELEASE, ROOT, in_new_process, main, part, seconds, table, timed

import calib
from calib.core.simulator import Batch
from calib.nuclear.flow.names import FOPI_TABLE_1
from calib.nuclear.flow.observables import observables
from calib.nuclear.flow.tally import Tallier
from calib.nuclear.qmd import lanes
from calib.nuclear.qmd.cascade import DONE, INELASTIC
from calib.nuclear.qmd.simulator import QmdSimulator

sys.path.append(str(ROOT / "tests"))
from nuclear.qmd.reference import CORNERS, box_rates, hamiltonian, lone_gold

BOLTZMANN_RATES = {0: 111.4, 5: 115.4}
"""The relativistic Boltzmann equation's collisions per fm/c in the box, by the temperature in MeV."""
POINT = {"K0": 240, "m_star": 0.75, "F": 0.8}
COLUMNS = [name.replace("v11_", "v11l_").replace("v20_", "v20q_") for name in FOPI_TABLE_1]
"""The precise estimators, which the studies fit."""


def milliseconds_an_event(events, library_functions=False):
    """With b0 < 0.55, including the initial nuclei, the spanning tree and the tally."""
    if library_functions:
        lanes.emit_exp2 = lambda builder, x: lanes.call_llvm(builder, "exp2", x)
        lanes.emit_log2 = lambda builder, x: lanes.call_llvm(builder, "log2", x)
    simulator, point = QmdSimulator(energy=0.4), POINT | {"m_star": 0.8}
    simulator.run(Batch(point, 1, 1))
    return 1e3 * timed(simulator.run, Batch(point, 2, events))[1] / events


@part(peers=(RELEASE,), slow=True)
def speed(run):
    sources = {"nucalib": ROOT} | ({"the release": run.release} if RELEASE in run.peers else {})
    # In turns, because the speed of a shared machine drifts.
    turns = [
        [
            in_new_process(milliseconds_an_event, run.size(100, 2), source=source)
            for source in sources.values()
        ]
        for _ in range(run.size(5, 1))
    ]
    times = dict(zip(sources, np.median(turns, axis=0), strict=True))
    if theirs := times.pop("the release", None):
        print(f"Over the release: {times['nucalib'] / theirs:.2f}")
    # These kernels are compiled anew, so they get a cache of their own.
    with tempfile.TemporaryDirectory() as cache:
        times["with the C library's exp and log"] = in_new_process(
            milliseconds_an_event, run.size(40, 2), True, NUMBA_CACHE_DIR=cache
        )
    yield table(" | CPU ms per event", [(label, seconds(spent)) for label, spent in times.items()])


def conservation(K0, m_star, events, rng):
    """The largest changes of the energy per nucleon and of the momentum in Au+Au, and the inelastic share."""
    simulator = QmdSimulator(energy=0.4)
    transport = simulator.transport({"K0": K0, "m_star": m_star, "F": 1})
    system, changes, counts = transport.system, [], np.zeros_like(transport.agenda.counts)

    def conserved():
        return np.array([hamiltonian(system, transport.interaction) / 394, *system.momentum.sum(axis=0)])

    for b0, _ in simulator.impacts(events, rng):
        transport.prepare(b0 * transport.collision.b_max, rng)
        before = conserved()
        transport.advance(transport.steps, rng)
        changes.append(np.abs(conserved() - before))
        counts += transport.agenda.counts
    energy, *momentum = np.max(changes, axis=0)
    return f"{energy:.2f}", f"{max(momentum):.3f}", f"{counts[INELASTIC] / counts[DONE]:.1%}"


@part()
def stability(run):
    alone, colliding = np.random.default_rng(1), np.random.default_rng(1)

    def row(corner):
        size, radius = lone_gold(*corner, run.size(100, 1), alone).mean(axis=0).T
        kept = f"{size[-1] / 197:.1%}", f"{radius[1]:.2f}", f"{radius.max():.2f}"
        return ", ".join(map(str, corner)), *kept, *conservation(*corner, run.size(25, 1), colliding)

    yield table(
        r"K0, m\* | nucleons kept | radius at 10 fm/c (fm) | largest radius (fm) | "
        "largest change of energy (MeV per nucleon) | of momentum (MeV/c) | inelastic collisions",
        map(row, run.cases(CORNERS)),
    )


@part()
def box(run):
    rng = np.random.default_rng(1)

    def row(temperature):
        rates = [box_rates(temperature, rng) for _ in range(run.size(60, 2))]
        blocked = [box_rates(temperature, rng, blocking=True) for _ in range(run.size(5, 1))]
        free = f"{np.mean(rates):.1f} ± {np.std(rates, ddof=1) / np.sqrt(len(rates)):.1f}"
        return f"{temperature} MeV", free, BOLTZMANN_RATES[temperature], f"{np.mean(blocked):.0f}"

    header = "temperature | no blocking, 60 boxes | relativistic Boltzmann rate | with blocking, 5 boxes"
    yield table(header, map(row, run.cases(BOLTZMANN_RATES)))


def default_and_longer(simulator, events):
    """The same events at both times, so that the difference is precise."""
    transport, rng = simulator.transport(POINT), np.random.default_rng(1)
    stages = [(steps, Tallier(simulator.settings)) for steps in (transport.steps, np.full(40, 2.5))]
    for b0, weight in simulator.impacts(events, rng):
        b = b0 * transport.collision.b_max
        transport.prepare(b, rng)
        for steps, tallier in stages:
            transport.advance(steps, rng)
            tallier.add(transport.snapshot(b, weight))
    return [observables(tallier.tally()).select(COLUMNS) for _, tallier in stages]


def shifts(campaign, events):
    """A row for each change. Each observable's own shift goes to stderr."""
    options = tomllib.loads((ROOT / "simulations" / campaign / "campaign.toml").read_text())["simulator"]
    del options["kind"]
    default, longer = default_and_longer(QmdSimulator(**options), events)
    tally = QmdSimulator(**options, step=0.5).tally(POINT, events, 2, calib.Workers(1))
    halved, run_errors = observables(tally).select(COLUMNS), default.errors * np.sqrt(events / 2000)
    for change, changed, error in (
        ("half the step", halved, np.hypot(halved.errors, default.errors)),
        ("300 fm/c", longer, np.linalg.norm(longer.deviations - default.deviations, axis=0)),
    ):
        shift = changed.values - default.values
        for name, size, own in zip(default.names, shift, error, strict=True):
            print(f"{campaign}, {change}: {name} {size:+.4f} ± {own:.4f}", file=sys.stderr)
        figures = np.abs(shift / run_errors).max(), np.abs(shift / error).max(), np.sum((shift / error) ** 2)
        yield options["energy"], change, *(f"{figure:.1f}" for figure in figures)


@part()
def convergence(run):
    rows = [row for name in run.cases(["qmd-250", "qmd-400"]) for row in shifts(name, run.size(8000, 40))]
    yield table(
        "GeV/nucleon | change | largest shift, in errors of 2,000 events | largest shift, in its own error | "
        "χ² of 11 shifts",
        rows[::2] + rows[1::2],
    )


if __name__ == "__main__":
    main(globals())
