from . import (
    checks as checks,
    core as core,
    emulation as emulation,
    fitting as fitting,
    formats as formats,
    inference as inference,
    nuclear as nuclear,
    planning as planning,
    report as report,
    results as results,
    runtime as runtime,
    simulation as simulation,
    study as study,
    workflows as workflows,
)
from .checks.data.influence import influence as influence
from .checks.data.tension import tension as tension
from .checks.emulator.stability import emulator_stability as emulator_stability
from .checks.emulator.validation import validate_emulator as validate_emulator
from .checks.robustness.closure import closure as closure
from .checks.robustness.prior_sensitivity import prior_sensitivity as prior_sensitivity
from .core.checks import Check as Check, Finding as Finding, Skipped as Skipped
from .core.components import Correlation as Correlation
from .core.data import Data as Data
from .core.errors import InputError as InputError
from .core.likelihood import DataLikelihood as DataLikelihood, Likelihood as Likelihood
from .core.parameters import Parameters as Parameters
from .core.posterior import Posterior as Posterior, Quantity as Quantity
from .core.prediction import (
    DenseCovariance as DenseCovariance,
    FactoredCovariance as FactoredCovariance,
    ForwardModel as ForwardModel,
    Prediction as Prediction,
)
from .core.priors import (
    Fixed as Fixed,
    LogNormal as LogNormal,
    LogUniform as LogUniform,
    Normal as Normal,
    Prior as Prior,
    ScipyPrior as ScipyPrior,
    Uniform as Uniform,
)
from .core.runs import RunTable as RunTable
from .emulation.emulator import Emulator as Emulator
from .emulation.fit import fit_emulator as fit_emulator
from .emulation.settings import EmulatorSettings as EmulatorSettings
from .emulation.storage import load_emulator as load_emulator, save_emulator as save_emulator
from .emulation.surrogate import Surrogate as Surrogate
from .fitting.calibration import Calibration as Calibration
from .fitting.curves import Curve as Curve
from .fitting.fit import Fit as Fit
from .formats.measurements.reader import DataSource as DataSource, read_data as read_data
from .formats.runs.files import RunFiles as RunFiles
from .formats.runs.reader import read_runs as read_runs
from .formats.samples.reader import PublishedSamples as PublishedSamples
from .formats.stored.export import (
    write_getdist as write_getdist,
    write_latex_table as write_latex_table,
    write_samples as write_samples,
)
from .formats.stored.posterior import load_posterior as load_posterior, save_posterior as save_posterior
from .inference.checkpoint import read_checkpoint as read_checkpoint
from .inference.densities.chaining import chain as chain
from .inference.densities.outside import Along as Along, External as External
from .inference.evidence import bayes_factor as bayes_factor
from .inference.likelihoods.discrepancy import Discrepancy as Discrepancy
from .inference.likelihoods.gaussian import GaussianLikelihood as GaussianLikelihood
from .inference.likelihoods.nongaussian import NonGaussianLikelihood as NonGaussianLikelihood
from .inference.mixture.conjugate import NormalInverseWishart as NormalInverseWishart
from .inference.mixture.model import Mixture as Mixture
from .inference.mixture.posterior import mix as mix
from .inference.sampling.sample import sample as sample
from .inference.sampling.samplers.external import Run as Run
from .inference.sampling.settings import SamplerSettings as SamplerSettings
from .planning.gain import expected_gain as expected_gain
from .planning.history import history_match as history_match, implausibility as implausibility
from .planning.more_simulation import more_simulation as more_simulation
from .planning.next_runs import next_runs as next_runs
from .planning.sobol import sobol_indices as sobol_indices
from .report.blocks import Plot as Plot, Section as Section, Table as Table, Text as Text
from .report.settings import ReportSettings as ReportSettings
from .results.averaging import average as average
from .results.figures import (
    bands as bands,
    corner as corner,
    plot_emulator as plot_emulator,
    plot_predictions as plot_predictions,
)
from .results.prediction import predict as predict
from .results.result import Result as Result, load_result as load_result
from .runtime.parallel import Workers as Workers
from .runtime.pointwise import Pointwise as Pointwise
from .simulation.campaign import simulate as simulate
from .simulation.collect import collect as collect
from .simulation.regenerate import regenerate as regenerate
from .study.calibration import Study as Study
from .study.derived import Derived as Derived
from .study.emulated.source import Emulated as Emulated
from .study.entries import (
    DesignRange as DesignRange,
    FromPosterior as FromPosterior,
    FromSamples as FromSamples,
)
from .study.experiment import Experiment as Experiment
from .study.file.loading import load_study as load_study
from .study.mixture import MixtureStudy as MixtureStudy
from .study.sources import Runs as Runs, StoredEmulator as StoredEmulator
from .workflows.comparison import comparison_table as comparison_table, save_comparison as save_comparison
from .workflows.confirming import confirm as confirm
from .workflows.redrawing import redraw as redraw
from .workflows.refinement import refine as refine
from .workflows.suggestion import suggest as suggest

__version__: str
