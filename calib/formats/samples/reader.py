"""The one reader of samples, for priors, outside results and figures."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import InputError, listing
from calib.formats.samples.chains import MISFIT, read_chains
from calib.formats.samples.drift import drifting_share
from calib.formats.tables.reader import TableSource, TextTable

SampleSource: TypeAlias = "TableSource | Sequence[TableSource]"
_BOOKKEEPING = ("", "Unnamed: 0", MISFIT)


@dataclass(frozen=True, eq=False)
class PublishedSamples:
    """Published samples, and how to read them.

    Args:
        source: A file, a DataFrame or a mapping from names to columns; or a list of them, one for each chain.
        weights: The column of weights: by default `weight` or `weights`, if there is one; "" for none.
        log_weights: The column of the weights' natural logarithms, in place of `weights`.
        skip: The share of each chain's first rows to drop as burn-in.
        columns: The names of the columns, for a source that has none.
    """

    source: SampleSource
    _: KW_ONLY
    weights: str | None = None
    log_weights: str | None = None
    skip: float | None = None
    columns: Sequence[str] | None = None

    @property
    def sources(self) -> list[TableSource]:
        return list(self.source) if isinstance(self.source, list | tuple) else [self.source]


@dataclass(frozen=True, eq=False)
class WeightedRows:
    names: tuple[str, ...]
    draws: Array
    shares: Array
    source: str
    unused: tuple[str, ...]
    """The table's other columns."""
    notices: tuple[Check, ...]


def open_samples(samples: PublishedSamples) -> "SampleTable":
    """Read the files, and drop their burn-in."""
    skip, sources = samples.skip or 0, samples.sources
    if not 0 <= skip < 1:
        raise InputError(f"skip is {skip:g}", remedy="Give the share of the rows to drop, such as 0.3.")
    if samples.weights and samples.log_weights:
        raise InputError("both weights and log_weights are given", remedy="Keep one.")
    if not sources:
        raise InputError("the list of files is empty", remedy="Name at least one.")
    paths = [Path(source).resolve() for source in sources if isinstance(source, str | PathLike)]
    if twice := [path.name for path in paths if paths.count(path) > 1]:
        raise InputError(f"{twice[0]} is listed twice", remedy="List each file once.")
    chains = [chain for source in sources for chain in read_chains(source, samples.columns)]
    for chain in chains:
        if odd := {*chain.names} ^ {*chains[0].names}:
            raise InputError(
                f"differs from {Path(chains[0].source).name} in the columns {listing(map(repr, sorted(odd)))}",
                file=chain.source,
                remedy="The files of one result must have the same columns.",
            )
    kept = [chain.take(range(int(skip * len(chain)), len(chain))) if skip else chain for chain in chains]
    return SampleTable(kept, samples)


@dataclass(frozen=True, eq=False)
class SampleTable:
    """The `chains` of some samples, without their burn-in."""

    chains: Sequence[TextTable]
    declared: PublishedSamples

    @property
    def names(self) -> tuple[str, ...]:
        return self.chains[0].names

    @property
    def source(self) -> str:
        return self.chains[0].source

    @property
    def quantities(self) -> list[str]:
        """The columns of numbers, besides weights and an index."""
        return [
            name for name in self.chains[0].numeric_names if name not in (*_BOOKKEEPING, self._weights(()))
        ]

    def rows(self, columns: Sequence[str]) -> WeightedRows:
        """Some `columns`, with each row's share of the weight. A drift along the rows must have been declared."""
        names = tuple(dict.fromkeys(columns))
        draws, column = [chain.finite(names) for chain in self.chains], self._weights(names)
        weights = self._weight_values(column)
        unused = tuple(name for name in self.names if name not in (*_BOOKKEEPING, *names, column))
        notices = [
            Check(
                "inputs",
                "warn",
                f"{Path(self.source).name}: the label of {name} begins with {unit}, and its numbers are taken as written.",
                "Use the same scale in the study.",
            )
            for name in names
            if (unit := self.chains[0].units.get(name, "")).startswith("10^")
        ]
        if drift := drifting_share(draws, weights):
            notices.append(self._drift(names[drift[0]], drift[1], unused))
        shares = np.concatenate(weights)
        return WeightedRows(
            names, np.vstack(draws), shares / math.fsum(shares), self.source, unused, tuple(notices)
        )

    def _drift(self, name: str, share: float, unused: Sequence[str]) -> Check:
        given = self.declared
        cause = (
            f"{name} drifts along the rows{' that skip leaves' if given.skip else ''}: "
            f"the first {max(share, 0.01):.0%} lie far from the bulk or have another width"
        )
        remedy = (
            f"If that is a chain's burn-in, {'raise `skip`' if given.skip else 'drop it, as with skip = 0.3'}. "
            "If these are nested samples, name the column of their `weights` or `log_weights`"
            + (f" (unused: {listing(unused, 12)})." if unused else ".")
        )
        if given.weights is None and given.log_weights is None and given.skip != 0:
            remedy += " If they are a posterior's draws that were only sorted, set skip = 0."
            raise InputError(cause, file=self.source, remedy=remedy)
        return Check(
            "inputs", "warn", f"{Path(self.source).name}: {cause}. They are used as declared.", remedy
        )

    def _weights(self, used: Sequence[str]) -> str:
        """The column of weights, or "" for none. One that only looks like weights must be declared."""
        if (given := self.declared.log_weights or self.declared.weights) is not None:
            return given
        likely = [
            name
            for name in self.names
            if name not in used and ("weight" in name.lower() or name.lower() in ("w", "wt", "logw", "logwt"))
        ]
        if len(likely) > 1 or (likely and likely[0].lower() not in ("weight", "weights")):
            raise InputError(
                f"{listing(map(repr, likely))} may hold the samples' weights",
                file=self.source,
                remedy='Name the column as `weights` or `log_weights`, or set weights = "" if the rows count equally.',
            )
        return likely[0] if likely else ""

    def _weight_values(self, name: str) -> list[Array]:
        if not name:
            return [np.ones(len(chain)) for chain in self.chains]
        if self.declared.log_weights:
            logs = [chain.numbers(name) for chain in self.chains]
            for chain, own in zip(self.chains, logs, strict=True):
                chain.refuse(
                    ~(own < np.inf), name, "the value is missing or infinite", "Correct or remove the row."
                )
            top = max(np.max(own, initial=-1e300) for own in logs)
            weights = [np.exp(own - top) for own in logs]
        else:
            weights = [chain.finite([name])[:, 0] for chain in self.chains]
            for chain, own in zip(self.chains, weights, strict=True):
                chain.refuse(own < 0, name, "the weight is negative", "Name logarithms as `log_weights`.")
        if not any(own.any() for own in weights):
            raise InputError(f"every weight in {name!r} is zero", file=self.source)
        return weights
