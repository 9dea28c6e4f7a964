"""The worst miss of the pressure study's variants from the quadrature of their posteriors."""

import runpy

import numpy as np
from harness import ROOT, main, part, table

import calib

EXACT = runpy.run_path(str(ROOT / "tests/study/test_pressure.py"))
GROUPS = {
    "default, `kaon`, `flow`, the three uniform ones, `prior_only`": [
        variant for variant in EXACT["VARIANTS"] if variant != "emulated"
    ],
    "`emulated`": ["emulated"],
}


def misses(variant, seeds):
    study = calib.load_study(ROOT / "studies/pressure/study.toml", variant)
    calibration = study.calibration()
    exact = list(EXACT["exact_marginals"](ROOT, variant))
    for seed in seeds:
        posterior = calib.sample(calibration.parameters, calibration.likelihood, seed=seed)
        for name, grid, mass in exact:
            ours, mean = posterior.marginal(name), grid @ mass
            sd = np.sqrt((grid - mean) ** 2 @ mass)
            ends = [EXACT["highest_density"](grid, mass, level) for level in (0.68, 0.90)]
            hpd = np.abs(np.subtract([ours.hpd68, ours.hpd90], ends)).max()
            yield abs(ours.mean - mean) / sd, abs(ours.sd / sd - 1), hpd / sd


@part()
def quadrature(run):
    def row(label):
        variants = run.size(GROUPS[label], GROUPS[label][:1])
        mean, sd, hpd = np.max([miss for each in variants for miss in misses(each, run.seeds(5, 1))], axis=0)
        return label, f"{mean:.3f} sd", f"{sd:.1%}", f"{hpd:.3f} sd"

    yield table("variants | mean | sd | ends of the 68% and 90% HPD intervals", map(row, run.cases(GROUPS)))


if __name__ == "__main__":
    main(globals())
