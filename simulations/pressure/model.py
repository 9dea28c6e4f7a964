from pathlib import Path

import calib
from calib.nuclear.pressure import PressureModel

MODEL = PressureModel(calib.read_data(Path(__file__).parent / "../../studies/pressure/data.csv"))


def run(K0, J0, Z0, rho0):
    prediction = MODEL.predict({"K0": K0, "J0": J0, "Z0": Z0, "rho0": rho0})
    return {name: prediction[name] for name in MODEL.observables}
