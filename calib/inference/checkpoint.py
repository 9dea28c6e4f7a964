"""The state of a run on disk. Each write replaces the file whole, so a reader never disturbs the writer."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError, listing
from calib.core.files import content_hash
from calib.core.posterior import Evidence, Posterior, Quantity
from calib.formats.stored.codec import Arrays, Codec
from calib.formats.stored.store import Stored, StoreGroup, open_store, write_store
from calib.inference.identity import Identity
from calib.inference.normal_mixture import NormalMixture
from calib.inference.sampling.audit.tails import Cover, Tail
from calib.inference.sampling.effort import Effort
from calib.inference.sampling.proposals.mixtures import Proposal
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.samplers.chains import Kernel
from calib.inference.sampling.samplers.moves import Hamiltonian
from calib.inference.sampling.samplers.stage import Draws, Stage
from calib.inference.sampling.samplers.weighting import Source
from calib.inference.sampling.search.peaks import Peaks
from calib.inference.sampling.settings import SamplerSettings
from calib.inference.sampling.standin.regression import Regression
from calib.inference.sampling.standin.source import Learnt
from calib.inference.sampling.standin.squares import Squares
from calib.inference.sampling.target import Examples, Sample, Target
from calib.inference.sampling.verdict import as_posterior, quantities
from calib.runtime.dependencies import collected_so_far, collecting, current_hash

_KIND, _VERSION = "checkpoint", 2
_PROBED_DRAWS = 32


@dataclass(frozen=True)
class SamplerState:
    """All that a run needs to go on. Each round's random numbers follow from the seed and `rounds`."""

    stage: Stage | Draws
    effort: Effort
    peaks: Peaks
    rounds: int
    evaluations: int
    preface: str = ""
    """Why the run began again, if it did."""


def _stored_types(*roots: type) -> Iterator[type]:
    """The `roots` with every subclass, so that a new stage or kernel can be stored without an entry here."""
    for root in roots:
        yield root
        yield from _stored_types(*root.__subclasses__())


_VALUES = (
    Identity,
    SamplerState,
    Effort,
    Draws,
    Evidence,
    Sample,
    Peaks,
    Reparametrisation,
    NormalMixture,
    Proposal,
    Cover,
    Tail,
    Hamiltonian,
    Examples,
    Regression,
    Squares,
    Learnt,
    Source,
    Stage,
    Kernel,
)


def _codec() -> Codec:
    return Codec.of_values(*(kind for kind in _stored_types(*_VALUES) if hasattr(kind, "__match_args__")))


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
            identity = Identity.of(parameters, self.target.likelihood, points, self._aspects())
            files = {
                os.path.relpath(file, self._folder): sha256 for file, sha256 in collected_so_far().items()
            }
        values = {
            "identity": replace(identity, aspects={**identity.aspects, **files}),
            "state": state,
            "shown": shown,
        }
        arrays: Arrays = {}
        metadata = {name: _codec().encode(value, name, arrays) for name, value in values.items()} | {
            "files": list(files),
            "quantities": described,
            "evaluations": state.evaluations,
            "finished": shown is stage,
        }
        write_store(self.path, _KIND, _VERSION, StoreGroup(arrays, metadata))

    def load(self) -> SamplerState | None:
        """The state to go on from, if there is one. An unfinished run of other inputs is never overwritten."""
        if not self.path.exists():
            return None
        with open_store(self.path, _KIND, _VERSION) as stored:
            _require_this_version(stored)
            identity = _codec().decode(stored.metadata["identity"], stored.arrays)
            files = {
                name: current_hash(Path(os.path.normpath(self._folder / name)))
                for name in stored.metadata["files"]
            }
            changed = [Path(name).name for name in identity.changed_aspects(self._aspects() | files)]
            state: SamplerState | None = (
                None if changed else _codec().decode(stored.metadata["state"], stored.arrays)
            )
            finished = stored.metadata["finished"]
        changed = changed or identity.changed_densities(self.target.parameters, self.target.likelihood)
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

    def _aspects(self) -> dict[str, str]:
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
        """The draws that identify the priors by their effect, so that a new label or unit does not count as a change."""
        parameters = self.target.parameters
        return parameters.draw(32, np.random.default_rng(0)).astype(np.float32).astype(float)


def _require_this_version(stored: Stored) -> None:
    if stored.version != _VERSION:
        remedy = "Finish the run with that release. To start afresh, pass --restart or delete this file."
        raise InputError("is the checkpoint of an earlier release", remedy=remedy)


def read_checkpoint(path: str | Path) -> Posterior:
    """Look at a run that is unfinished, without disturbing it.

    Args:
        path: Its checkpoint file.

    Returns:
        The draws so far, marked as not converged.
    """
    with open_store(path, _KIND, _VERSION) as stored:
        _require_this_version(stored)
        shown = _codec().decode(stored.metadata["shown"], stored.arrays)
        described = {name: Quantity(**quantity) for name, quantity in stored.metadata["quantities"].items()}
        message = ": ".join(filter(None, ["Read from a checkpoint, before the final checks", shown.problem]))
        return as_posterior(shown, described, False, f"{message}.", stored.metadata["evaluations"])
