"""Calls of a black-box model for an effective sample size of 2,000: `frugal` against nautilus.

The posterior is a bent, correlated normal distribution in a wide box, whose means and sds are known. It is given
once as a model with data, and once as a bare log-likelihood, which is all that nautilus sees of either.
nautilus has its default settings, but stops at the same effective sample size.
"""

import numpy as np
from harness import main, part, rounded, table

import calib

EDGE, SIZES, NAUTILUS = 10.0, (3, 8, 15), "nautilus-sampler"


class Bent:
    """Every second coordinate of a correlated normal point is moved by a curve of the one before it."""

    def __init__(self, size):
        rng = np.random.default_rng(size)
        rotation = np.linalg.qr(rng.standard_normal((size, size))).Q
        self.size, self.factor = size, rotation * np.geomspace(0.2, 1, size)
        self.names = [f"x{index}" for index in range(size)]

    def _bend(self, x):
        # Not a polynomial, which the stand-in would fit exactly.
        shift = np.zeros_like(x)
        shift[:, 1::2] = 2 * np.log(np.cosh(0.8 * x[:, : self.size // 2 * 2 : 2]))
        return shift

    def outputs(self, x):
        return np.linalg.solve(self.factor, (x - self._bend(x)).T).T

    def log_likelihood(self, x):
        return -0.5 * (self.outputs(x) ** 2).sum(axis=1)

    def errors(self, draws):
        """The worst mean, in sds, and the worst sd, against a million direct draws."""
        straight = np.random.default_rng(0).standard_normal((1_000_000, self.size)) @ self.factor.T
        exact = straight + self._bend(straight)
        mean, sd = draws.mean(axis=0), draws.std(axis=0)
        shift, ratio = (mean - exact.mean(axis=0)) / exact.std(axis=0), sd / exact.std(axis=0)
        return np.abs(shift).max(), np.abs(ratio - 1).max()

    def study(self, with_data):
        priors = dict.fromkeys(self.names, calib.Uniform(-EDGE, EDGE))
        outputs = tuple(f"y{index}" for index in range(self.size))

        def matrix(x):
            return np.column_stack([x[name] for name in self.names])

        def model(**x):
            return dict(zip(outputs, self.outputs(matrix(x)).T, strict=True))

        if not with_data:
            return calib.Study(parameters=priors, log_likelihood=lambda **x: self.log_likelihood(matrix(x)))
        data = calib.Data.from_errors(outputs, np.zeros(self.size), np.ones(self.size))
        return calib.Study(parameters=priors, experiments=[calib.Experiment(model, data)])


def ours(problem, with_data, seed, ess):
    """The calls, and the errors of the worst mean and sd."""
    calibration, settings = (
        problem.study(with_data).calibration(),
        calib.SamplerSettings(frugal=True, ess=ess),
    )
    posterior = calib.sample(calibration.parameters, calibration.likelihood, settings, seed=seed)
    assert posterior.diagnostics.converged, posterior.diagnostics.message
    return posterior.diagnostics.evaluations, *problem.errors(posterior.draws)


def theirs(problem, seed, ess, most_calls):
    from nautilus import Sampler

    sampler = Sampler(
        lambda unit: EDGE * (2 * unit - 1), problem.log_likelihood, problem.size, vectorized=True, seed=seed
    )
    if sampler.run(n_eff=ess, n_like_max=most_calls):
        return f"{rounded(sampler.n_like, 3)}, for an ESS of {rounded(sampler.n_eff, 3)}"
    return f"unfinished, at an ESS of {sampler.n_eff:,.0f}"


@part(peers=(NAUTILUS,))
def calls(run):
    (ess, most_calls), seeds, errors = run.size((2000, 50_000), (100, 2000)), run.seeds(3, 101), []

    def row(size):
        problem = Bent(size)
        found = np.array(
            [[ours(problem, with_data, seed, ess) for seed in seeds] for with_data in (True, False)]
        )
        errors.append(found[:, :, 1:].max(axis=(0, 1)))
        peer = theirs(problem, seeds[0], ess, most_calls) if NAUTILUS in run.peers else ""
        return size, *(f"{round(most, -2):,.0f}" for most in found[:, :, 0].max(axis=1)), peer

    header = "parameters | `frugal`, model and data | `frugal`, bare log-likelihood | nautilus"
    yield table(header, map(row, run.cases(SIZES)))
    mean, sd = np.max(errors, axis=0)
    yield f"Our means are within {mean:.3f} sd, and our sds within {sd:.1%}."


T, BENT = np.linspace(0.1, 1, 24), Bent(8)
SOLVERS = {
    "two decays on a slope": (
        6,
        lambda a, b, c, d, e, f: (
            3 * a * np.exp(-9 * b * T) + c * np.exp(-2 * d * T) * np.cos(7 * e * T) + f * T
        ),
    ),
    "a resonance on a power law": (
        6,
        lambda a, b, c, d, e, f: a * T**b + c / (1 + ((T - 0.55 * d) / (0.12 * e)) ** 2) + f,
    ),
    "an equation of state": (
        7,
        lambda a, b, c, d, e, f, g: np.r_[
            a * (3 * T) ** (1 + b) - c * T + d, e * (2 * T) ** f + g * a * T**2
        ],
    ),
    "the bent posterior": (8, lambda *x: BENT.outputs(20 * (np.array([x]) - 1))[0] * 0.02),
}
"""The number of parameters, each uniform from 0.5 to 1.5, and the outputs, each measured to 0.02."""


@part()
def studies(run):
    def calls_of(size, outputs, seed):
        count, rng = [], np.random.default_rng(seed)

        def solve(**point):
            count.append(1)
            return {f"y{row}": value for row, value in enumerate(outputs(*point.values()))}

        true = outputs(*rng.uniform(0.9, 1.1, size))
        data = calib.Data.from_errors([f"y{row}" for row in range(len(true))], rng.normal(true, 0.02), 0.02)
        result = calib.Study(
            parameters=dict.fromkeys("abcdefgh"[:size], calib.Uniform(0.5, 1.5)),
            experiments=[calib.Experiment(calib.Pointwise(solve), data)],
            sampler=calib.SamplerSettings(frugal=True, ess=run.size(2000, 100)),
        ).run(seed=seed, jobs=1)
        assert result.posterior.diagnostics.converged, result.posterior.diagnostics.message
        return len(count)

    def row(name):
        found = [calls_of(*SOLVERS[name], seed) for seed in run.seeds(5, 101)]
        return name, SOLVERS[name][0], *(f"{round(each, -2):,.0f}" for each in (np.median(found), max(found)))

    yield table("solver | parameters | median calls | most", map(row, run.cases(SOLVERS)))


if __name__ == "__main__":
    main(globals())
