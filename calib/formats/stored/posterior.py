"""The stored posterior, laid out so that ArviZ opens it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from calib.core.arrays import Array, Indices
from calib.core.posterior import Diagnostics, Evidence, Posterior, Quantity
from calib.formats.stored.store import StoreGroup, open_store, write_store

VERSION = 1
_AXES = ("chain", "draw")
# ArviZ takes anything called log_likelihood to be one value a data point.
_TOTAL, _PRIOR = "total_log_likelihood", "total_log_prior"


@dataclass(frozen=True, eq=False)
class Observations:
    """The fitted measurements, and arrays shaped (chain, draw, measurement) at the `draws` of each chain."""

    names: Sequence[str]
    values: Array
    draws: Indices
    log_likelihood: Array
    replicates: Array

    def groups(self) -> dict[str, StoreGroup]:
        along: dict[str, Sequence[Any]] = {"draw": self.draws.tolist(), "observable": self.names}
        parts = {
            "log_likelihood": self.log_likelihood,
            "posterior_predictive": self.replicates,
            "observed_data": self.values,
        }
        return {
            name: StoreGroup(
                {"y": array}, along, dimensions=(*_AXES, "observable")[-array.ndim :], coordinates=along
            )
            for name, array in parts.items()
        }


def save_posterior(posterior: Posterior, path: str | Path, observations: Observations | None = None) -> None:
    """Store a posterior as a netCDF file, which ArviZ can open too.

    Args:
        posterior: The draws, with their diagnostics and evidence.
        path: The file to write.
        observations: The measurements' log-likelihoods and replicates, which let ArviZ compare with the data.
    """
    draws = {name: posterior.chains[:, :, column] for column, name in enumerate(posterior.names)}
    groups = {"posterior": StoreGroup(draws, dimensions=_AXES)}
    logs = {_TOTAL: posterior.log_likelihood, _PRIOR: posterior.log_prior}
    if stats := {name: values for name, values in logs.items() if values is not None}:
        groups["sample_stats"] = StoreGroup(stats, dimensions=_AXES)
    groups |= observations.groups() if observations else {}
    known = posterior.diagnostics
    metadata = {
        "diagnostics": vars(replace(known, ess=dict(known.ess), r_hat=dict(known.r_hat))),
        "evidence": posterior.evidence,
        "sampled": posterior.sampled,
        "quantities": {name: vars(quantity) for name, quantity in posterior.quantities.items()},
    }
    write_store(path, "posterior", VERSION, StoreGroup(metadata=metadata, groups=groups))


def load_observations(path: str | Path) -> Observations | None:
    with open_store(path, "posterior", VERSION) as stored:
        if "log_likelihood" not in stored.groups:
            return None
        logs, replicates, values = (
            stored.groups[name].arrays["y"]
            for name in ("log_likelihood", "posterior_predictive", "observed_data")
        )
        along = stored.groups["log_likelihood"].metadata
        return Observations(along["observable"], values, np.array(along["draw"]), logs, replicates)


def load_posterior(path: str | Path) -> Posterior:
    """Read a posterior that this or any earlier release stored.

    Args:
        path: The netCDF file.

    Returns:
        The draws, with their diagnostics and evidence.
    """
    described = TypeAdapter(
        tuple[Diagnostics, Evidence | None, dict[str, Quantity], tuple[str, ...]],
        config=ConfigDict(title="its description"),
    )
    with open_store(path, "posterior", VERSION) as stored:
        draws = stored.groups["posterior"].arrays
        chains = np.stack(list(draws.values()), axis=-1)
        stats = stored.groups["sample_stats"].arrays if "sample_stats" in stored.groups else {}
        if chains.ndim != 3 or any(values.shape != chains.shape[:2] for values in stats.values()):
            raise ValueError("its draws are not shaped (chain, draw)")
        metadata = {"sampled": (), **stored.metadata}
        diagnostics, evidence, quantities, sampled = described.validate_python(
            [metadata[key] for key in ("diagnostics", "evidence", "quantities", "sampled")]
        )
        total, prior = stats.get(_TOTAL), stats.get(_PRIOR)
        return Posterior(tuple(draws), chains, diagnostics, total, evidence, quantities, prior, sampled)
