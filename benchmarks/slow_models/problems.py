"""The problems of `slow.py`: models that stand for slow solvers, each with one set of data and its exact posterior.

Every prior is uniform. The data are the model at its truth, plus normal errors.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from harness import DOCS
from scipy import linalg, optimize, special, stats

import calib

HBARC, NUCLEON = 197.327, 938.92


@dataclass(frozen=True)
class Problem:
    """`model` takes the parameters in the order of `ranges`, each (low, high, truth), and gives NaN where it fails."""

    model: Callable
    ranges: dict[str, tuple[float, float, float]]
    relative: float = 0.0
    absolute: float = 0.0

    @property
    def box(self):
        return np.array(list(self.ranges.values()), dtype=float).T[:2]

    @cached_property
    def data(self):
        true = self.model(*(truth for *_, truth in self.ranges.values()))
        errors = np.hypot(self.relative * true, self.absolute)
        values = true + errors * np.random.default_rng(len(self.ranges)).standard_normal(len(true))
        return calib.Data.from_errors([f"y{index}" for index in range(len(true))], values, errors), errors

    def solve(self, **point):
        outputs = self.model(*(point[name] for name in self.ranges))
        if np.isnan(outputs).any():
            raise RuntimeError("no solution")
        return dict(zip(self.data[0].observables, outputs, strict=True))

    def study(self, wrap):
        priors = {name: calib.Uniform(low, high) for name, (low, high, _) in self.ranges.items()}
        # With the errors as they are stated, which is the likelihood that `exact` and PyVBMC have.
        experiment = calib.Experiment(wrap(self.solve), self.data[0], discrepancy=calib.Discrepancy(size=0))
        return calib.Study(parameters=priors, experiments=[experiment])

    def pulls(self, x):
        data, errors = self.data
        return (self.model(*x) - data.values) / errors

    def log_likelihood(self, x):
        return np.nan_to_num(-0.5 * np.sum(self.pulls(x) ** 2), nan=-np.inf)

    def exact(self, count=20_000):
        """Means and sds by importance sampling, from Student-t distributions about every peak that 40 climbs find."""
        rng, low, span, peaks = np.random.default_rng(0), self.box[0], np.ptp(self.box, axis=0), []
        for start in rng.random((40, len(low))):
            top = optimize.least_squares(
                lambda unit: np.nan_to_num(self.pulls(low + span * unit), nan=1e3), start, bounds=(0, 1)
            )
            curvature = top.jac.T @ top.jac + 12 * np.eye(len(low))
            if all((top.x - x) @ curvature @ (top.x - x) > 1 for _, x, _ in peaks):
                peaks.append((top.cost, top.x, np.linalg.pinv(curvature)))
        parts = [(x, shape) for cost, x, shape in peaks if cost < min(peak[0] for peak in peaks) + 12]
        for size in count // 4, count:
            proposals = [stats.multivariate_t(x, shape, df=7) for x, shape in parts]
            draws = np.vstack([each.rvs(size // len(parts), rng) for each in proposals])
            draws = draws[((draws > 0) & (draws < 1)).all(axis=1)]
            densities = np.array([each.logpdf(draws) for each in proposals])
            logs = np.array([self.log_likelihood(low + span * unit) for unit in draws])
            weights = special.softmax(logs - special.logsumexp(densities, axis=0))
            shares = weights * special.softmax(densities, axis=0)
            parts = [(share @ draws / share.sum(), np.cov(draws.T, aweights=share)) for share in shares]
        assert 1 / (weights @ weights) > count / 10
        return moments(low + span * draws, weights)


class NeutronStars:
    """The analysis of docs/neutron-star.md, as it is printed there."""

    ranges = dict.fromkeys(["p2", "gamma"])
    box = np.array([[15, 2.2], [60, 3.5]])

    def study(self, wrap):
        solver, analysis = re.findall(
            r"```python\n(.*?)```", (DOCS / "neutron-star.md").read_text(), re.DOTALL
        )
        analysis = analysis.replace("from stars import MASSES, solve", "").replace("calib.Pointwise", "wrap")
        exec(solver + analysis.partition("result = ")[0], names := {"wrap": wrap})
        return names["study"]

    @cached_property
    def likelihood(self):
        return self.study(calib.Pointwise).calibration().likelihood

    def log_likelihood(self, x):
        return self.likelihood.log_likelihood(dict(zip(self.ranges, np.reshape(x, (2, 1)), strict=True)))[0]

    def exact(self, count=1600):
        """Means and sds by the midpoint rule."""
        steps = (np.arange(side := round(count**0.5)) + 0.5) / side
        grid = self.box[0] + np.ptp(self.box, axis=0) * np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
        logs = self.likelihood.log_likelihood(dict(zip(self.ranges, grid.T, strict=True)))
        return moments(grid, special.softmax(logs))


def moments(draws, weights=None):
    mean = np.average(draws, axis=0, weights=weights)
    return mean, np.average((draws - mean) ** 2, axis=0, weights=weights) ** 0.5


def levels(depth, radius, diffuseness):
    """Five neutron levels of a Woods-Saxon well. It fails where the last is unbound."""
    r = np.arange(1, 80) * (step := 0.2)
    kinetic, well = HBARC**2 / (2 * NUCLEON), -depth * special.expit((radius - r) / diffuseness)
    found = [
        linalg.eigvalsh_tridiagonal(
            well + kinetic * (2 / step**2 + momentum * (momentum + 1) / r**2),
            np.full(len(r) - 1, -kinetic / step**2),
            select="i",
            select_range=(0, 1 if momentum == 0 else 0),
        )
        for momentum in range(4)
    ]
    return np.where(found[-1] < 0, np.concatenate(found), np.nan)


def resonance(mass, width, strength, phase):
    """A Breit-Wigner amplitude on a constant one. Two pairs of strength and phase give the same line shape."""
    energy = np.linspace(2, 8, 20)
    return abs(1 + strength * np.exp(1j * phase) * width / 2 / (energy - mass + 0.5j * width)) ** 2


def decay_chain(parent, daughter, first, second, background):
    """The activities of a parent and its daughter (Bateman's equations), each above one background."""
    t, fast, slow = np.geomspace(0.2, 30, 10), 1 / first, 1 / second
    fed = parent * slow * (np.exp(-slow * t) - np.exp(-fast * t)) / (fast - slow)
    return np.concatenate([parent * np.exp(-fast * t), fed + daughter * np.exp(-slow * t)]) + background


def blast_wave(temperature, velocity, profile, pions, kaons, protons):
    """Transverse-momentum spectra of three species from an expanding thermal source."""
    r, pt = (np.arange(12) + 0.5)[:, None, None] / 12, np.linspace(0.3, 2.4, 8)
    rapidity, mt = np.arctanh(velocity * r**profile), np.hypot(pt, [[0.14], [0.494], [0.938]])
    spectra = special.i0(pt * np.sinh(rapidity) / temperature) * special.k1(
        mt * np.cosh(rapidity) / temperature
    )
    spectra = (r * mt * pt * spectra).sum(axis=0)
    return (spectra / spectra.sum(axis=1, keepdims=True) * [[pions], [kaons], [protons]]).ravel()


def matter(n0, e0, k0, q0, j, slope, ksym, qsym):
    """The energy and pressure of symmetric and of neutron matter, from their expansions about saturation."""
    n = np.array([0.06, 0.1, 0.14, 0.18, 0.24, 0.32])
    x, outputs = (n - n0) / (3 * n0), []
    for a, b, c, d in (e0, 0, k0, q0), (e0 + j, slope, k0 + ksym, q0 + qsym):
        outputs += [a + b * x + c * x**2 / 2 + d * x**3 / 6, n**2 / (3 * n0) * (b + c * x + d * x**2 / 2)]
    return np.concatenate(outputs)


def giant_resonances(*values):
    """Photoabsorption by a triaxial nucleus: three Lorentzians, on a quadratic background."""
    energy, (peak, width, height) = np.linspace(7, 25, 36), np.reshape(values[:9], (3, 3, 1))
    lines = height / (1 + ((energy**2 - peak**2) / (energy * width)) ** 2)
    return lines.sum(axis=0) + np.polynomial.polynomial.polyval((energy - 16) / 9, values[9:])


PROBLEMS = {
    "neutron stars": NeutronStars(),
    "levels, with a failing region": Problem(
        levels, {"depth": (35, 60, 47), "radius": (3.6, 5.2, 4.15), "diffuseness": (0.4, 0.9, 0.65)}, 0, 0.4
    ),
    "resonance, with two modes": Problem(
        resonance,
        {
            "mass": (4, 6, 5.2),
            "width": (0.8, 2.5, 1.4),
            "strength": (0.3, 3, 1.1),
            "phase": (-1.5, 1.5, -0.3),
        },
        0,
        0.1,
    ),
    "decay chain": Problem(
        decay_chain,
        {
            "parent": (50, 200, 120),
            "daughter": (0, 40, 12),
            "first": (1, 4, 2.2),
            "second": (5, 15, 8),
            "background": (0, 6, 2),
        },
        0.04,
        0.3,
    ),
    "blast wave": Problem(
        blast_wave,
        {
            "temperature": (0.08, 0.16, 0.105),
            "velocity": (0.6, 0.92, 0.84),
            "profile": (0.5, 1.5, 0.8),
            "pions": (400, 900, 700),
            "kaons": (60, 160, 110),
            "protons": (20, 50, 33),
        },
        0.06,
    ),
    "nuclear matter": Problem(
        matter,
        {
            "n0": (0.145, 0.175, 0.158),
            "e0": (-17, -15, -15.9),
            "k0": (170, 320, 235),
            "q0": (-800, 400, -300),
            "j": (26, 38, 32),
            "slope": (20, 110, 55),
            "ksym": (-350, 150, -110),
            "qsym": (-400, 1000, 350),
        },
        0.02,
        0.2,
    ),
    "giant resonances": Problem(
        giant_resonances,
        {
            "peak1": (10, 12, 11.2),
            "peak2": (14, 16, 14.8),
            "peak3": (18, 20, 19.1),
            "width1": (2, 4, 2.6),
            "width2": (2, 4, 3.1),
            "width3": (2.5, 5, 3.6),
            "height1": (120, 260, 200),
            "height2": (120, 260, 170),
            "height3": (120, 260, 185),
            "level": (0, 30, 14),
            "tilt": (-10, 10, 4),
            "bend": (-10, 10, -2),
        },
        0,
        5,
    ),
}
