"""The state of a run on disk. Each write replaces the file whole, so a reader never disturbs the writer."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError, listing
from calib.core.files import content_hash
from calib.core.posterior import Posterior, Quantity
from calib.formats.stored.store import StoreGroup, open_store, write_store
from calib.inference.sampling.proposals.mixtures import NormalMixture, Proposal
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.samplers.chains import Kernel
from calib.inference.sampling.samplers.moves import Hamiltonian
from calib.inference.sampling.samplers.stage import Draws, Stage
from calib.inference.sampling.search.peaks import Peaks
from calib.inference.sampling.settings import SamplerSettings
from calib.inference.sampling.standin.regression import Regression
from calib.inference.sampling.standin.squares import Squares
from calib.inference.sampling.target import Examples, Sample, Target
from calib.inference.sampling.verdict import as_posterior, quantities
from calib.runtime.dependencies import collected_so_far, collecting, current_hash

_KIND, _VERSION = "checkpoint", 1
_PROBED_DRAWS = 32


@dataclass(frozen=True)
class SamplerState:
    """All that a run needs to go on. Each round's random numbers follow from the seed and `rounds`."""

    stage: Stage | Draws
    peaks: Peaks
    rounds: int
    evaluations: int
    preface: str = ""
    """Why the run began again, if it did."""


def _stored_types(*roots: type) -> Iterator[type]:
    """With every subclass, so that a new stage or kernel can be stored without an entry here."""
    for root in roots:
        yield root
        yield from _stored_types(*root.__subclasses__())


_VALUES = (
    SamplerState,
    Draws,
    Sample,
    Peaks,
    Reparametrisation,
    NormalMixture,
    Proposal,
    Hamiltonian,
    Examples,
    Regression,
    Squares,
    Stage,
    Kernel,
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    target: Target
    settings: SamplerSettings
    seed: int

    def save(self, state: SamplerState) -> None:
        stage, parameters = state.stage, self.target.parameters
        shown = (
            stage
            if isinstance(stage, Draws)
            else stage.so_far(self.settings, np.random.default_rng(self.seed))
        )
        described = {name: asdict(quantity) for name, quantity in quantities(parameters).items()}
        draws = shown.chains.values.reshape(-1, len(parameters.names))
        points = np.vstack([self._points(), draws[:: -(-len(draws) // _PROBED_DRAWS) or 1]])
        with collecting():
            probe, files = self._probe(points), collected_so_far()
        group = StoreGroup(
            {"probe": probe, "probed": points},
            {
                "files": {os.path.relpath(file, self._folder): sha256 for file, sha256 in files.items()},
                "inputs": self._inputs(),
                "quantities": described,
                "evaluations": state.evaluations,
                "finished": shown is stage,
            },
            {"state": _encode(state), "shown": _encode(shown)},
        )
        write_store(self.path, _KIND, _VERSION, group)

    def load(self) -> SamplerState | None:
        """The state to go on from, if there is one. An unfinished run of other inputs is never overwritten."""
        if not self.path.exists():
            return None
        with open_store(self.path, _KIND, _VERSION) as stored:
            inputs, probe = dict(stored.metadata["inputs"]), stored.arrays["probe"]
            changed = [name for name, key in self._inputs().items() if inputs.get(name) != key]
            changed += [
                Path(name).name
                for name, sha256 in stored.metadata.get("files", {}).items()
                if current_hash(Path(os.path.normpath(self._folder / name))) != sha256
            ]
            points = stored.arrays.get("probed", self._points())
            state: SamplerState | None = None if changed else _decode(stored.groups["state"])
            finished = stored.metadata.get("finished")
        if not changed and not np.allclose(probe, self._probe(points), rtol=1e-8, atol=1e-8):
            changed = ["the values that the model or likelihood gives"]
        if not changed:
            return state
        if finished:
            return None
        raise InputError(
            f"holds an unfinished run whose inputs have changed since: {listing(changed)}",
            file=self.path,
            remedy="Restore them to resume it. To start afresh, pass --restart or delete this file.",
        )

    @property
    def _folder(self) -> Path:
        return self.path.absolute().parent

    def _inputs(self) -> dict[str, str]:
        parameters = self.target.parameters
        return {
            "the parameters or their priors": content_hash(
                parameters.names, parameters.fixed, self._points()
            ),
            "the data, model or likelihood": self.target.likelihood.fingerprint,
            "the sampler's settings": self.settings.model_dump_json(),
            "the seed": str(self.seed),
            "the version of nucalib": version("nucalib"),
        }

    def _points(self) -> Array:
        """Draws identify the priors by their effect, so a new label or unit does not count as a change."""
        parameters = self.target.parameters
        return parameters.draw(32, np.random.default_rng(0)).astype(np.float32).astype(float)

    def _probe(self, points: Array) -> Array:
        """Catches what no hash sees, such as a table that a script or compiled code has read."""
        return Target(self.target.parameters, self.target.likelihood).evaluate(points).log_likelihood


def read_checkpoint(path: str | Path) -> Posterior:
    """The draws so far of the run whose checkpoint is at `path`, marked as not converged."""
    with open_store(path, _KIND, _VERSION) as stored:
        shown = Draws(**_fields(stored.groups["shown"]))
        described = {name: Quantity(**quantity) for name, quantity in stored.metadata["quantities"].items()}
        message = ": ".join(filter(None, ["Read from a checkpoint, before the final checks", shown.problem]))
        return as_posterior(shown, described, False, f"{message}.", stored.metadata["evaluations"])


def _encode(value: Any) -> StoreGroup:
    parts: Mapping[str, Any]
    if isinstance(value, tuple):
        parts = {str(index): item for index, item in enumerate(value)}
    else:
        parts = {part.name: getattr(value, part.name) for part in fields(value)}
    arrays = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
    plain = {name: part for name, part in parts.items() if part is None or np.isscalar(part)}
    groups = {name: _encode(part) for name, part in parts.items() if name not in arrays | plain}
    return StoreGroup(arrays, {"type": type(value).__name__, "fields": plain}, groups)


def _fields(group: StoreGroup) -> dict[str, Any]:
    nested = {name: _decode(child) for name, child in group.groups.items()}
    return {**group.arrays, **group.metadata["fields"], **nested}


def _decode(group: StoreGroup) -> Any:
    if group.metadata["type"] == "tuple":
        return tuple(_fields(group).values())
    return {kind.__name__: kind for kind in _stored_types(*_VALUES)}[group.metadata["type"]](**_fields(group))
