"""Which runs and batches a campaign file asks for. A point that is stored keeps its number for good."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from calib.core.errors import InputError
from calib.core.simulator import Batch
from calib.simulation import designs
from calib.simulation.folder import State, StoredRun, digest
from calib.simulation.points import read_points
from calib.simulation.seeds import MOST_BATCHES, MOST_RUNS, batch_seed, run_seed
from calib.simulation.spec import Campaign, Point, Range


@dataclass(frozen=True)
class PlannedRun:
    number: int
    test: bool
    parameters: Point
    seed: int
    batches: int

    @property
    def name(self) -> str:
        return f"{'test' if self.test else 'run'}-{self.number:05d}"

    @property
    def table(self) -> str:
        return "test.csv" if self.test else "runs.csv"


@dataclass(frozen=True)
class BatchJob:
    """One batch of one run."""

    run: PlannedRun
    index: int
    batch: Batch
    stamp: str
    """A hash of all that the simulator is given."""
    record: str
    """The name of the file that holds its result."""


def plan_runs(campaign: Campaign, state: State, added: Sequence[Point]) -> tuple[State, list[PlannedRun]]:
    """The state with any new points appended, and the runs that belong in the tables."""
    existing = [run.point for run in state.runs if not run.added]
    # Added points follow the design even when it is drawn afresh, as they would on a first start.
    stored, carried = (list(state.runs), []) if existing else ([], [run.point for run in state.runs])
    design = _design(campaign, existing)
    chosen = set(_include(stored, design, added=False))
    _include(stored, carried, added=True)
    _include(stored, added, added=True)
    if len(stored) > MOST_RUNS:
        raise InputError(f"a campaign holds at most {MOST_RUNS} runs, not {len(stored)}", file=campaign.file)

    tests, count = list(state.tests), campaign.design.test_runs
    if count > len(tests):
        points = designs.random_points(_test_box(campaign, design), count, campaign.seed)
        tests += [StoredRun(point=point) for point in points[len(tests) :]]

    size = state.events_per_batch
    events = campaign.design.events
    batches = {
        False: batch_count(campaign, events, size),
        True: batch_count(campaign, campaign.design.test_events or events, size),
    }
    selected = [(index + 1, False, run) for index, run in enumerate(stored) if run.added or index in chosen]
    selected += [(index + 1, True, run) for index, run in enumerate(tests[:count])]
    runs = [
        PlannedRun(
            number,
            test,
            campaign.complete(run.point),
            run_seed(campaign.seed, number, test=test),
            batches[test],
        )
        for number, test, run in selected
    ]
    return state.model_copy(update={"runs": tuple(stored), "tests": tuple(tests)}), runs


def jobs_of(run: PlannedRun, state: State) -> list[BatchJob]:
    size = state.events_per_batch
    jobs = []
    for index in range(run.batches):
        batch = Batch(run.parameters, batch_seed(run.seed, index), size)
        values = {name: float(value) for name, value in run.parameters.items()}
        stamp = digest(state.key, values, batch.seed, size)
        jobs.append(
            BatchJob(run, index, batch, stamp, f"{run.name}.{index}.{digest(stamp, state.reading)}.npz")
        )
    return jobs


def first_batches(campaign: Campaign, state: State) -> list[BatchJob]:
    """The first batch of every run that the folder knows, even of those that are no longer in the design."""
    return [
        jobs_of(PlannedRun(number, test, campaign.complete(run.point), seed, 1), state)[0]
        for test, runs in ((False, state.runs), (True, state.tests))
        for number, run in enumerate(runs, 1)
        for seed in [run_seed(campaign.seed, number, test=test)]
    ]


def batch_of(record: str) -> str:
    """The part of a record's name that says which batch it is."""
    return record.rsplit(".", 2)[0]


def batch_count(campaign: Campaign, events: int | None, size: int | None) -> int:
    if events is None or size is None:
        return 1
    count, rest = divmod(events, size)
    if rest:
        raise InputError(
            f"{events} events are not a whole number of batches of {size}",
            file=campaign.file,
            place="design",
            remedy=f"Ask for a multiple of {size}, such as {(count + 1) * size}.",
        )
    if count > MOST_BATCHES:
        raise InputError(
            f"a run holds at most {MOST_BATCHES} batches, not {count}",
            file=campaign.file,
            place="design",
            remedy="Raise events_per_batch.",
        )
    return count


def _design(campaign: Campaign, existing: list[Point]) -> list[Point]:
    design = campaign.design
    if design.kind == "grid":
        return designs.grid(campaign.varied)
    if design.kind == "table":
        # Without a file, all points are added ones.
        return read_points(campaign.here / design.file, campaign) if design.file else []
    assert design.runs
    if design.runs <= len(existing):
        return existing[: design.runs]
    extend = designs.latin_hypercube if design.kind == "lhs" else designs.sobol
    return existing + extend(campaign.varied, design.runs, campaign.seed, existing)


def _include(stored: list[StoredRun], points: Sequence[Point], *, added: bool) -> list[int]:
    """Where each point stands in `stored`, after appending the new ones. A repeated point is a replicate."""
    free: defaultdict[frozenset[tuple[str, float]], list[int]] = defaultdict(list)
    for index, run in reversed(list(enumerate(stored))):
        if run.added == added:
            free[frozenset(run.point.items())].append(index)
    places = []
    for point in points:
        matches = free[frozenset(point.items())]
        if not matches:
            matches.append(len(stored))
            stored.append(StoredRun(point=point, added=added))
        places.append(matches.pop())
    return places


def _test_box(campaign: Campaign, design: Sequence[Point]) -> Mapping[str, Range]:
    """The ranges of the test points, which fall between a grid's or a table's values, where an emulator is least sure."""
    if campaign.design.kind in ("lhs", "sobol"):
        return campaign.varied
    box = {}
    for name, axis in campaign.varied.items():
        column = [point[name] for point in design]
        low, high = axis.bounds or (min(column), max(column))
        box[name] = Range(low=low, high=high, log=axis.log) if low < high else Range(values=[low])
    return box
