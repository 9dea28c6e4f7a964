"""The worst miss of each pressure variant from the quadrature of its posterior, over five seeds."""

import runpy
from pathlib import Path

import numpy as np

import calib

ROOT = Path(__file__).resolve().parent.parent
EXACT = runpy.run_path(str(ROOT / "tests/study/test_pressure.py"))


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


if __name__ == "__main__":
    for variant in EXACT["VARIANTS"]:
        mean, sd, hpd = np.max(list(misses(variant, range(1, 6))), axis=0)
        print(f"{variant or 'default':12} mean {mean:.3f} sd, sd {sd:.1%}, HPD ends {hpd:.3f} sd", flush=True)
