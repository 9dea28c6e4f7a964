"""The values that make up an emulator, as plain data and arrays. Only the listed classes can be built."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib.core.checks import Check
from calib.core.files import content_hash
from calib.core.runs import RunTable
from calib.emulation.gp.kernels import Hyperparameters
from calib.emulation.gp.processes import Processes
from calib.emulation.gp.scikit import ScikitProcesses, build_kernel, describe_kernel
from calib.emulation.gp.training import Form
from calib.emulation.networks.ensemble import Networks
from calib.emulation.networks.sampling import Sampling
from calib.emulation.scores import HeldOut
from calib.emulation.selection.blend import Blend
from calib.emulation.selection.choice import CheapRunsGain, Choice, Score
from calib.emulation.selection.cokriging import Link
from calib.emulation.selection.members import Block, Candidate, Member
from calib.emulation.selection.plugin import PluginCandidate, PluginMember
from calib.emulation.table import ScreenedRuns, UnitCube

# The stored format: each kind of value, its class, and the names of its parts. A class may rename a field by
# writing "stored=field" here. A new part needs a default. One marked "?" is left out where it is None, so that
# emulators without it keep their fingerprints.
_FORMAT: dict[str, tuple[Any, str]] = {
    "runs": (RunTable, "parameters observables inputs outputs errors labels source notices"),
    "notice": (Check, "name status message remedy"),
    "table": (ScreenedRuns, "runs suspect set_aside noiseless"),
    "cube": (UnitCube, "names low width"),
    "choice": (Choice, "summary candidates cheap?"),
    "cheap_runs_gain": (CheapRunsGain, "runs used observables correlation nrmse_without nrmse_with lacking"),
    "score": (Score, "name nrmse nlpd weight"),
    "blend": (Blend, "members weights gains correlation noise_correlation held_out scale?"),
    "held_out": (HeldOut, "mean emulator_sd noise_sd mahalanobis widening?"),
    "member": (Member, "candidate offset blocks floor white link?"),
    "link": (Link, "slope knee"),
    "candidate": (Candidate, "basis logged form components kernel weighted sampling? linked?"),
    "sampling": (Sampling, "seed chains steps"),
    "networks": (Networks, "first second last with_variance"),
    "form": (Form, "shape degree warp"),
    "block": (Block, "processes loading spread"),
    "processes": (Processes, "unit form hyper noise weights with_variance"),
    "hyperparameters": (Hyperparameters, "vector"),
    "scikit_processes": (ScikitProcesses, "unit kernels noise values with_variance"),
    "plugin_member": (PluginMember, "candidate runs"),
    "plugin_candidate": (PluginCandidate, "name options seed cube observables"),
}
_NAMES = {kind: name for name, (kind, _) in _FORMAT.items()}


def _fields_of(name: str) -> dict[str, str]:
    """From each stored name to the field that holds it."""
    parts = _FORMAT[name][1].replace("?", "").split()
    return {part.partition("=")[0]: part.rpartition("=")[2] for part in parts}


def to_record(value: Any, path: str, arrays: dict[str, NDArray[Any]]) -> Any:
    """Plain data for `value`. Its arrays are put into `arrays`, under names that start with `path`."""
    if isinstance(value, np.ndarray):
        arrays[path] = np.ascontiguousarray(value)
        return {"array": path}
    if type(value) in _NAMES:
        name = _NAMES[type(value)]
        parts = {
            stored: to_record(getattr(value, field), f"{path}.{stored}", arrays)
            for stored, field in _fields_of(name).items()
            if getattr(value, field) is not None or f"{field}?" not in _FORMAT[name][1]
        }
        return {"value": name, "fields": parts}
    if isinstance(value, tuple):
        return [to_record(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {"mapping": value}
    if value is None or isinstance(value, str | int | float):
        return value
    return value.item() if isinstance(value, np.generic) else {"kernel": describe_kernel(value)}


def from_record(record: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    match record:
        case {"array": name}:
            return arrays[name]
        case {"value": name, "fields": parts}:
            fields = _fields_of(name)
            return _FORMAT[name][0](**{fields[key]: from_record(part, arrays) for key, part in parts.items()})
        case {"mapping": mapping}:
            return mapping
        case {"kernel": described}:
            return build_kernel(described)
        case list():
            return tuple(from_record(item, arrays) for item in record)
    return record


def record_hash(value: Any) -> str:
    arrays: dict[str, NDArray[Any]] = {}
    return content_hash(to_record(value, "", arrays), *arrays.values())
