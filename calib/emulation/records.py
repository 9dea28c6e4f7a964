"""The values that make up an emulator, as plain data and arrays. Only the listed classes can be built."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib.core.checks import Check
from calib.core.files import content_hash
from calib.core.runs import RunTable
from calib.emulation.blend import Blend
from calib.emulation.kernels import Hyperparameters
from calib.emulation.members import Block, Candidate, Member
from calib.emulation.plugin import PluginCandidate, PluginMember
from calib.emulation.processes import Processes
from calib.emulation.scikit import ScikitProcesses, build_kernel, describe_kernel
from calib.emulation.scores import HeldOut
from calib.emulation.selection import Choice, Score
from calib.emulation.table import TableAccount, UnitCube
from calib.emulation.training import Form

# These names, and those of the classes' fields, are the stored format. A new field needs a default.
_CLASSES: dict[str, Any] = {
    "runs": RunTable,
    "notice": Check,
    "table": TableAccount,
    "cube": UnitCube,
    "choice": Choice,
    "score": Score,
    "blend": Blend,
    "held_out": HeldOut,
    "member": Member,
    "candidate": Candidate,
    "form": Form,
    "block": Block,
    "processes": Processes,
    "hyperparameters": Hyperparameters,
    "scikit_processes": ScikitProcesses,
    "plugin_member": PluginMember,
    "plugin_candidate": PluginCandidate,
}
_NAMES = {kind: name for name, kind in _CLASSES.items()}


def to_record(value: Any, path: str, arrays: dict[str, NDArray[Any]]) -> Any:
    """Plain data for `value`. Its arrays are put into `arrays`, under names that start with `path`."""
    if isinstance(value, np.ndarray):
        arrays[path] = np.ascontiguousarray(value)
        return {"array": path}
    if type(value) in _NAMES:
        parts = {
            each.name: to_record(getattr(value, each.name), f"{path}.{each.name}", arrays)
            for each in fields(value)
        }
        return {"value": _NAMES[type(value)], "fields": parts}
    if isinstance(value, tuple):
        return [to_record(each, f"{path}.{index}", arrays) for index, each in enumerate(value)]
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
            return _CLASSES[name](**{key: from_record(each, arrays) for key, each in parts.items()})
        case {"mapping": mapping}:
            return mapping
        case {"kernel": described}:
            return build_kernel(described)
        case list():
            return tuple(from_record(each, arrays) for each in record)
    return record


def record_hash(value: Any) -> str:
    arrays: dict[str, NDArray[Any]] = {}
    return content_hash(to_record(value, "", arrays), *arrays.values())
