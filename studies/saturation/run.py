"""The default saturation study, scripted. Only the list of functionals comes from the study file."""

from pathlib import Path

import numpy as np

import calib
from calib.inference.mixture.conjugate import NormalInverseWishart
from calib.inference.mixture.model import Mixture
from calib.nuclear.neutron_matter import NeutronMatter
from calib.study.mixture import MixtureStudy

functionals = calib.load_study(Path(__file__).parent / "study.toml").mixture.constraints
prior = NormalInverseWishart.checked(kappa=1, nu=4, mean=[0.160, -16.0], psi=np.diag([9.6e-6, 0.024]))
study = MixtureStudy(
    name="saturation",
    mixture=Mixture(("n0", "E0"), prior, functionals),
    model=NeutronMatter(cutoff=500),
)
print(study.run("results/saturation"))
