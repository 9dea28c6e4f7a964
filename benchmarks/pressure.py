"""The pressure study beside quadrature and beside its paper, and what the dense-matter study's assumptions decide."""

import runpy
from dataclasses import replace

import numpy as np
from harness import ROOT, main, part, table

import calib
from calib.formats.numbers import with_interval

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


# Table 4 of Xie and Li: the mode, and the distances up and down to the ends of the 68% and the 90% interval.
PAPER = {
    "": {"K0": (192, 12, 16, 22, 24), "J0": (-180, 100, 110, 170, 170), "Z0": (200, 250, 250, 400, 400)},
    "kaon": {
        "K0": (202, 14, 16, 24, 26),
        "J0": (-260, 110, 160, 200, 240),
        "Z0": (-200, 750, 1000, 1800, 1700),
    },
    "flow": {"K0": (208, 16, 20, 28, 30), "J0": (-240, 110, 120, 180, 190), "Z0": (250, 300, 250, 500, 400)},
}


@part()
def paper(run):
    def ends(*values):
        return " to ".join(f"{value:z.0f}" for value in values).replace("-", "−")

    rows = []
    for variant in run.cases(PAPER):
        for name, grid, mass in EXACT["exact_marginals"](ROOT, variant):
            mode, up68, down68, up90, down90 = PAPER[variant][name]
            ours = [ends(*EXACT["highest_density"](grid, mass, level)) for level in (0.68, 0.9)]
            theirs = ends(mode - down68, mode + up68), ends(mode - down90, mode + up90)
            rows.append(((variant or "both") * (name == "K0"), name, ours[0], theirs[0], ours[1], theirs[1]))
    yield table("bands | MeV | 68% HPD, exact | the paper | 90% HPD, exact | the paper", rows)


ASSUMPTIONS = {
    "as in the study": (180, 0.9, 0.5, True),
    "the pressure paper's floor, 145 MeV": (145, 0.9, 0.5, True),
    "that floor, and a correlation length of 2ρ0": (145, 0.9, 2, True),
    "that floor, and a correlation of 0.99": (145, 0.99, 0.5, True),
    "that floor, and a flat prior on K0": (145, 0.9, 0.5, False),
}


@part()
def assumptions(run):
    """The bands alone, at a fixed saturation point, which lets K0 go below the transport runs."""
    shipped = calib.load_study(ROOT / "studies/dense-matter/study.toml", "fixed_saturation")
    matter = runpy.run_path(str(ROOT / "studies/dense-matter/matter.py"))

    def row(label):
        floor, strength, length, normal = ASSUMPTIONS[label]
        bands = shipped.experiments[0]
        rule = calib.Correlation(strength=strength, length=length, scale="absolute")
        data = calib.DataSource(file=str(ROOT / "studies/pressure/data.csv"), correlations={"error": rule})
        priors = {name: shipped.parameters[name] for name in ("rho0", "E0", "J0", "Z0")}
        priors["K0"] = calib.Normal(235, 30, low=floor, high=325) if normal else calib.Uniform(floor, 325)
        study = replace(shipped, parameters=priors, experiments=[replace(bands, data=data)], curves={})
        problem = study.calibration()
        points = calib.sample(problem.parameters, problem.likelihood, seed=1).points
        draws = [points["K0"], *(matter["pressure"](n, rho0=0.16, **points) for n in (2.0, 3.0))]
        ends = np.quantile(draws, [0.16, 0.5, 0.84], axis=1).T
        return label, *(with_interval(middle, (low, high)) for low, middle, high in ends)

    yield table(
        "assumption | K0 (MeV) | P(2ρ0) (MeV/fm³) | P(3ρ0) (MeV/fm³)", map(row, run.cases(ASSUMPTIONS))
    )


if __name__ == "__main__":
    main(globals())
