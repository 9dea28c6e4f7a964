"""Named observables from a tally, with jackknife errors and covariance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from calib.core.arrays import Array, positions
from calib.core.errors import InputError, did_you_mean
from calib.core.simulator import Estimate
from calib.nuclear.events.event import Collision, Event
from calib.nuclear.flow.names import column, ut0_column
from calib.nuclear.flow.settings import FlowSettings
from calib.nuclear.flow.tally import Tallier, Tally, require_same_settings


@dataclass(frozen=True, eq=False)
class Observables:
    """Named values with their errors. Too few protons make a value NaN, and too few events an error."""

    names: tuple[str, ...]
    values: Array
    deviations: Array
    """The scaled change on leaving each block out, shaped (block, name)."""

    @property
    def errors(self) -> Array:
        errors = np.sqrt((self.deviations**2).sum(axis=0))
        return np.where(np.isnan(self.values), np.nan, errors)

    @property
    def covariance(self) -> Array:
        return self.deviations.T @ self.deviations

    def __getitem__(self, name: str) -> Estimate:
        return self._take([name]).estimates()[name]

    def select(self, patterns: Sequence[str]) -> "Observables":
        """The observables that match the names or patterns, in the patterns' order."""
        return self._take(matching(patterns, self.names))

    def estimates(self) -> dict[str, Estimate]:
        return {
            name: Estimate(float(value), float(error))
            for name, value, error in zip(self.names, self.values, self.errors, strict=True)
        }

    def _take(self, names: Sequence[str]) -> "Observables":
        chosen = positions(names, self.names)
        return Observables(tuple(names), self.values[chosen], self.deviations[:, chosen])


def matching(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        if not (matches := [name for name in names if fnmatchcase(name, pattern)]):
            raise InputError(f"no flow observable matches {pattern!r}", remedy=did_you_mean(pattern, names))
        found += matches
    return list(dict.fromkeys(found))


def observables(tally: Tally, settings: FlowSettings | None = None) -> Observables:
    """Every observable in every class and cut. Without `settings`, the fits are the default ones."""
    settings = settings or FlowSettings(**tally.settings.model_dump())
    require_same_settings(tally.settings, settings)
    names, values, deviations = [], [], []
    for index in range(len(settings.b0)):
        occupied = tally.counts[:, index, 0] > 0
        blocks = int(occupied.sum())
        for name, samples in _samples(tally, index, settings):
            deviation = np.zeros(len(occupied))
            if blocks > 1:
                left_out = samples[1:][occupied]
                deviation[occupied] = (left_out - left_out.mean()) * np.sqrt((blocks - 1) / blocks)
            else:
                deviation[:] = np.nan
            names.append(name)
            values.append(samples[0])
            deviations.append(deviation)
    return Observables(tuple(names), np.array(values), np.array(deviations).T)


def observable_names(settings: FlowSettings) -> tuple[str, ...]:
    """The observables' names, known before any event is read, so that a misspelt name is caught early."""
    tallier = Tallier(settings)
    nothing = np.empty((0, 3))
    tallier.add(Event(Collision(1), 0, nothing, nothing, np.empty(0, dtype=bool)))
    return observables(tallier.tally(), settings).names


def _samples(tally: Tally, index: int, settings: FlowSettings) -> Iterator[tuple[str, Array]]:
    """Each observable of one class: first from all blocks, then with each block left out."""
    b0 = settings.b0[index]
    counts, flow, stopping, midrapidity = (
        _leave_out(sums[:, index]) for sums in (tally.counts, tally.flow, tally.stopping, tally.midrapidity)
    )
    for cut, ut0 in enumerate(settings.ut0):
        weight, first, second = flow[:, cut].swapaxes(0, 1)
        for quantity, samples in _coefficients(weight, first, second, settings).items():
            yield column(quantity, b0, ut0), samples
        for quantity, sums in ("v1", first), ("v2", second):
            for y0, samples in zip(settings.y0, _ratio(sums, weight).T, strict=True):
                yield column(quantity, b0, ut0, y0), samples
        forward = settings.y0 > 0
        for quantity, folded in ("v1f", first - first[:, ::-1]), ("v2f", second + second[:, ::-1]):
            means = _ratio(folded, weight + weight[:, ::-1])[:, forward]
            for y0, samples in zip(settings.y0[forward], means.T, strict=True):
                yield column(quantity, b0, ut0, y0), samples
    for ut0, samples in zip(
        settings.ut0_centres, _ratio(midrapidity[:, 1], midrapidity[:, 0]).T, strict=True
    ):
        yield ut0_column(b0, ut0), samples
    variance = _ratio(stopping[:, 1], stopping[:, 0])
    transverse = variance[:, : len(settings.vartl_axes)].mean(axis=1)
    yield column("vartl", b0), _ratio(transverse, variance[:, 2])
    yield column("multiplicity", b0), _ratio(counts[:, 3], counts[:, 2])


def _leave_out(sums: Array) -> Array:
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - sums])


def _ratio(above: Array, below: Array) -> Array:
    return above / np.where(below > 0, below, np.nan)


def _coefficients(weight: Array, first: Array, second: Array, settings: FlowSettings) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for label, sums, powers, reach in (
        ("v1{}", first, range(1, settings.v1_order + 1, 2), settings.fit_range),
        ("v1{}l", first, range(1, 2), settings.fit_range),
        ("v2{}", second, range(0, settings.v2_order + 1, 2), settings.fit_range),
        ("v2{}q", second, range(0, 3, 2), settings.quadratic_range),
    ):
        inside = np.abs(settings.y0) < reach
        fitted = _fit(settings.y0[inside], weight[:, inside], sums[:, inside], powers)
        found |= {label.format(power): samples for power, samples in zip(powers, fitted.T, strict=True)}
    for form in "", "q":
        # The signs stay those of the whole sample. Resampling the absolute values themselves would fold
        # the samples about zero, and shrink the error just where a coefficient is least certain.
        parts = found[f"v20{form}"], found[f"v22{form}"]
        found[f"v2n{form}"] = np.sum([np.copysign(1, part[0]) * part for part in parts], axis=0)
    return found


def _fit(y0: Array, weight: Array, sums: Array, powers: range) -> Array:
    """Least squares on the bin means, weighted by the bin counts, for each row."""
    basis = y0[:, None] ** np.array(powers)
    # The terms are all even or all odd, so a bin and its mirror image fix only one of them.
    determined = np.count_nonzero(weight + weight[:, ::-1] > 0, axis=1) >= 2 * len(powers)
    normal = np.einsum("rb,bi,bj->rij", weight[determined], basis, basis)
    fitted = np.full((len(weight), len(powers)), np.nan)
    fitted[determined] = np.linalg.solve(normal, (sums[determined] @ basis)[..., None])[..., 0]
    return fitted
