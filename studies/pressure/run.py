"""The default pressure study, scripted."""

from pathlib import Path

import calib
from calib.nuclear.pressure import PressureModel

data = calib.read_data(Path(__file__).parent / "data.csv")
study = calib.Study(
    name="pressure",
    parameters={
        "K0": calib.Normal(235, 30, low=145, high=325, unit="MeV", label="$K_0$"),
        "J0": calib.Normal(-200, 200, low=-800, high=400, unit="MeV", label="$J_0$"),
        "Z0": calib.Normal(-146, 1728, low=-5330, high=5038, unit="MeV", label="$Z_0$"),
        "rho0": calib.Fixed(0.16),
    },
    experiments=[calib.Experiment(PressureModel(data), data, ignore=["kaon_2.*"])],
)
print(study.run("results/pressure"))
