"""A likelihood and a surrogate from outside the package get the checks of the built-in ones."""

import ast
import inspect
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pytest
from scipy import special, stats

import calib
from calib.emulation.records import CODEC

EXPOSURES = np.array([1.0, 2, 3, 4, 5, 6])
BINS = tuple(f"bin{index}" for index in range(6))
COUNTS = np.array([3.0, 9, 11, 17, 18, 26])
QUICK = calib.SamplerSettings(ess=400)


class Poisson(calib.DataLikelihood):
    def log_likelihood(self, points):
        counts, mean = self.data.values, self.predict(points).mean
        return np.sum(counts * np.log(mean) - mean - special.gammaln(counts + 1), axis=1)

    def simulate(self, points, rng):
        return rng.poisson(self.predict(points).mean)

    def pulls(self, points):
        counts = stats.poisson(self.predict(points).mean)
        middle = counts.cdf(self.data.values) - counts.pmf(self.data.values) / 2
        return special.ndtri(middle.clip(1e-15, 1 - 1e-15))


def counted(counts):
    return calib.Data.from_errors(BINS, counts, np.sqrt(counts))


def counting_study(counts, likelihood=Poisson):
    def model(rate):
        return dict(zip(BINS, np.outer(EXPOSURES, rate), strict=True))

    experiment = calib.Experiment(model, counted(counts), hold_out=["bin5"], likelihood=likelihood)
    return calib.Study(parameters={"rate": calib.Uniform(0.5, 20)}, experiments=[experiment], sampler=QUICK)


def statuses(result):
    return result.verdicts["status"].to_dict()


def test_a_poisson_likelihood_gets_every_check(tmp_path):
    result = counting_study(COUNTS).run(tmp_path, validate=True, jobs=1)
    assert (
        statuses(result).items()
        >= dict.fromkeys(["goodness_of_fit", "held_out", "closure", "influence"], "pass").items()
    )
    # Under a flat prior the rate has a gamma distribution, with or without any one bin.
    total, exposure = COUNTS[:5].sum() + 1, EXPOSURES[:5].sum()
    assert result.marginals["rate"].mean == pytest.approx(total / exposure, abs=0.03)
    shifts = (
        ((total - COUNTS[:5]) / (exposure - EXPOSURES[:5]) - total / exposure) * exposure / np.sqrt(total)
    )
    omissions = result.findings.extras["influence"].omissions
    assert [omission.change.shift[0] for omission in omissions] == pytest.approx(shifts, abs=0.08)
    assert (tmp_path / "figures/closure_draws_from_the_prior.png").is_file()


def test_its_checks_catch_their_faults():
    assert statuses(counting_study(np.add(COUNTS, [0, 0, 0, 0, 0, 40])).run(jobs=1))["held_out"] == "warn"
    outlier = counting_study(np.add(COUNTS, [0, 0, 0, 0, 35, 0])).run(jobs=1)
    assert statuses(outlier)["goodness_of_fit"] == "warn"
    assert (
        "contradict: bin4" in calib.influence(outlier.findings.calibration, outlier.posterior).check.message
    )

    class Overdispersed(Poisson):
        def simulate(self, points, rng):
            return 9 * rng.poisson(self.predict(points).mean / 9)

    calibration = counting_study(COUNTS, Overdispersed).calibration()
    assert calib.closure(calibration, outlier.posterior, prior_fits=30).check.status != "pass"


def test_a_likelihood_object_is_an_experiment():
    model = counting_study(COUNTS).calibration().terms[0].model
    study = calib.Study(
        parameters={"rate": calib.Uniform(0.5, 20)},
        log_likelihood=Poisson(model, counted(COUNTS)),
        sampler=QUICK,
    )
    result = study.run(jobs=1)
    assert statuses(result)["goodness_of_fit"] == "pass"
    assert result.marginals["rate"].mean == pytest.approx(85 / 21, abs=0.03)


@dataclass(frozen=True, eq=False)
class Plane:
    """Least squares, with its error times `claimed`. It inherits nothing."""

    runs: calib.RunTable
    claimed: float = 1.0
    parameters, observables = ("a", "b"), ("u", "v")

    @cached_property
    def solved(self):
        design = np.column_stack([np.ones(len(self.runs)), self.runs.inputs])
        slopes, squares = np.linalg.lstsq(design, self.runs.outputs)[:2]
        return slopes, squares / (len(design) - 3), np.linalg.inv(design.T @ design)

    def predict(self, points):
        (slopes, scatter, inverse), at = (
            self.solved,
            np.column_stack(np.broadcast_arrays(1, points["a"], points["b"])),
        )
        leverage = 1 + np.einsum("pi,ij,pj->p", at, inverse, at)
        covariance = self.claimed**2 * leverage[:, None, None] * np.diag(scatter)
        return calib.Prediction(self.observables, at @ slopes, calib.DenseCovariance(covariance))

    def refit(self, runs):
        return type(self)(runs, self.claimed)


class InheritedPlane(Plane, calib.Surrogate):
    pass


def plane_study(kind, high=0.95, **options):
    rng = np.random.default_rng(1)
    a, b = stats.qmc.LatinHypercube(2, rng=rng).random(60).T
    outputs = rng.normal(np.column_stack([a + b, a - b]), 0.02)
    runs = calib.RunTable(("a", "b"), ("u", "v"), np.column_stack([a, b]), outputs)
    experiment = calib.Experiment(kind(runs, **options), calib.Data.from_errors("uv", [1.0, 0.2], 0.05))
    priors = {"a": calib.Uniform(0.05, high), "b": calib.DesignRange()}
    return calib.Study(parameters=priors, experiments=[experiment], sampler=QUICK)


@pytest.mark.parametrize("kind", [Plane, InheritedPlane])
def test_a_surrogate_gets_the_emulator_checks_and_the_design_guard(kind, tmp_path):
    result = plane_study(kind).run(tmp_path, jobs=1)
    checks = ["emulator_skill", "emulator_coverage", "suspect_runs", "emulator_stability"]
    assert statuses(result).items() >= dict.fromkeys(checks, "pass").items()
    assert result.summary()["emulator"]["nrmse"] == pytest.approx(0.02 * np.sqrt(6), rel=0.25)
    assert (tmp_path / "figures/emulator.png").is_file()
    assert statuses(plane_study(kind, claimed=0.1).run(jobs=1))["emulator_coverage"] == "fail"
    with pytest.raises(calib.InputError, match="outside the design"):
        plane_study(kind, high=3).check()


def test_a_surrogate_gets_closure_on_its_runs_and_suggestions():
    result = plane_study(Plane).run(jobs=1)
    calibration, posterior = result.findings.calibration, result.posterior
    found = calib.closure(calibration, posterior, run_fits=12, prior_fits=0)
    assert (len(found.from_runs[0]), found.check.status) == (12, "pass")
    assert len(calib.next_runs(calibration, posterior, 3, seed=1)) == 3


def test_a_check_of_one_s_own_reaches_the_summary_and_the_report(tmp_path):
    class Skew(calib.Finding):
        check = calib.Check("skew", "warn", "It leans.")

        def summary(self):
            return {"value": 0.25}

        def sections(self):
            return [calib.Section("Leaning", [calib.Text("A quarter.")])]

    given = counting_study(COUNTS)
    study = calib.Study(
        parameters=given.parameters, experiments=given.experiments, checks={"skew": lambda fit: Skew()}
    )
    result = study.run(tmp_path, jobs=1)
    assert (result.status, result.summary()["skew"]) == ("warn", {"value": 0.25})
    assert "A quarter." in (tmp_path / "report.html").read_text()


def test_the_public_names_are_lazy_dotted_and_documented():
    code = "import sys, calib; assert 'numpy' not in sys.modules; print(calib.inference.evidence.bayes_factor.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "bayes_factor\n"
    public = {name: getattr(calib, name) for name in calib.__all__}
    assert [
        name for name, value in public.items() if (inspect.getdoc(value) or f"{name}(").startswith(f"{name}(")
    ] == []


def test_no_two_classes_share_a_name(root):
    trees = [ast.parse(file.read_text("utf-8")) for file in (root / "calib").rglob("*.py")]
    counts = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_stored_format_names_every_field():
    for name, (kind, _) in CODEC.format.items():
        code = {"function"} if name == "features" else set()
        assert set(CODEC._fields(name).values()) == {field.name for field in fields(kind)} - code
