"""The values that make up an emulator, as plain data and arrays. Only the listed classes can be built."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from calib.core.checks import Check
from calib.core.files import content_hash
from calib.core.runs import RunTable
from calib.emulation.design import UnitCube
from calib.emulation.features import Features
from calib.emulation.gp.kernels import Hyperparameters
from calib.emulation.gp.processes import Processes
from calib.emulation.gp.scikit import ScikitProcesses, build_kernel, describe_kernel
from calib.emulation.gp.training import Form
from calib.emulation.networks.ensemble import Networks
from calib.emulation.networks.sampling import Sampling
from calib.emulation.scores import HeldOut
from calib.emulation.selection.blend import Blend, Rival
from calib.emulation.selection.choice import CheapRunsGain, Choice, Score
from calib.emulation.selection.cokriging import Link
from calib.emulation.selection.members import Block, Candidate, Member
from calib.emulation.selection.plugin import PluginCandidate, PluginMember
from calib.emulation.table import ScreenedRuns
from calib.formats.stored.codec import Arrays, Codec

_FORMAT: dict[str, tuple[Any, str]] = {
    "runs": (RunTable, "parameters observables inputs outputs errors labels source notices"),
    "notice": (Check, "name status message remedy"),
    "table": (ScreenedRuns, "runs suspect set_aside noiseless"),
    "cube": (UnitCube, "names low width"),
    "choice": (Choice, "summary candidates cheap?"),
    "cheap_runs_gain": (
        CheapRunsGain,
        "runs used observables correlation nrmse_without nrmse_with lacking mapped?",
    ),
    "score": (Score, "name nrmse nlpd weight"),
    "blend": (Blend, "members weights gains correlation noise_correlation held_out scale? plain?"),
    "rival": (Rival, "candidate gains"),
    "features": (Features, "cube constants scaling used sample origin"),
    "held_out": (HeldOut, "mean emulator_sd noise_sd mahalanobis widening?"),
    "member": (Member, "candidate offset blocks floor white link? folds?"),
    "link": (Link, "slope knee spread?"),
    "candidate": (
        Candidate,
        "basis logged form components kernel weighted sampling? linked? mixed? inputs? columns?",
    ),
    "sampling": (Sampling, "seed chains steps"),
    "networks": (Networks, "first second last with_variance rates?"),
    "form": (Form, "shape degree warp products?"),
    "block": (Block, "processes loading spread"),
    "processes": (Processes, "unit form hyper noise weights with_variance"),
    "hyperparameters": (Hyperparameters, "vector"),
    "scikit_processes": (ScikitProcesses, "unit kernels noise values with_variance"),
    "plugin_member": (PluginMember, "candidate runs"),
    "plugin_candidate": (PluginCandidate, "name options seed cube observables"),
}


class _EmulatorCodec(Codec):
    """A codec that adds a plug-in's options, which are plain data already, and scikit-learn's kernels."""

    def encode_other(self, value: Any, path: str, arrays: Arrays) -> Any:
        return {"mapping": value} if isinstance(value, dict) else {"kernel": describe_kernel(value)}

    def decode_other(self, record: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Any:
        return record["mapping"] if "mapping" in record else build_kernel(record["kernel"])


CODEC = _EmulatorCodec(_FORMAT)


def record_hash(value: Any) -> str:
    arrays: Arrays = {}
    return content_hash(CODEC.encode(value, "", arrays), *arrays.values())
