"""Bayesian calibration of expensive physics models, with held-out validation built in."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command starts quickly.
_MODULES = {
    "core.checks": "Check",
    "core.data": "Correlation Data",
    "core.errors": "InputError",
    "core.parallel": "Workers",
    "core.parameters": "Parameters",
    "core.posterior": "Posterior Quantity",
    "core.prediction": "DenseCovariance FactoredCovariance ForwardModel Prediction",
    "core.priors": "Fixed LogNormal LogUniform Normal Prior ScipyPrior Uniform",
    "core.runs": "RunTable",
    "emulation.emulator": "Emulator",
    "emulation.fit": "fit_emulator",
    "emulation.settings": "EmulatorSettings",
    "emulation.storage": "load_emulator save_emulator",
    "formats.data": "DataSource read_data",
    "formats.posterior": "load_posterior save_posterior",
    "formats.runs": "RunFiles read_runs",
    "inference.chaining": "chain",
    "inference.checkpoint": "read_checkpoint",
    "inference.evidence": "bayes_factor",
    "inference.likelihood": "Discrepancy GaussianLikelihood",
    "inference.mixture.conjugate": "NormalInverseWishart",
    "inference.mixture.model": "Mixture",
    "inference.sample": "sample",
    "inference.settings": "SamplerSettings",
    "simulation.campaign": "simulate",
    "study.calibration": "Study",
    "study.comparison": "save_comparison",
    "study.derived": "Derived",
    "study.entries": "DesignRange FromPosterior",
    "study.experiment": "Experiment",
    "study.loading": "load_study",
    "study.mixture": "MixtureStudy",
    "study.models": "Runs StoredEmulator",
    "study.refinement": "refine",
    "study.result": "Result",
    "study.suggestion": "suggest",
    "validation.emulator": "validate_emulator",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'calib' has no attribute {name!r}")
    return getattr(import_module(f"calib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
