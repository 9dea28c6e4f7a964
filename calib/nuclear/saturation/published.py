"""Figures from Drischler et al., Phys. Rev. C 110, 044320 (2024), for comparison only."""

from typing import NamedTuple

import numpy as np

from calib.inference.mixture.constraints import Gaussian


def _normal(name: str, mean: tuple[float, float], sd: tuple[float, float], correlation: float) -> Gaussian:
    covariance = np.outer(sd, sd) * np.array([[1, correlation], [correlation, 1]])
    return Gaussian(name, np.array(mean), covariance)


SUPERSEDED_RMF = (
    _normal("FSUGold2", (0.15060934, -16.28037420), (0.00069031, 0.02070697), -0.286052),
    _normal("FSUGarnet", (0.15317737, -16.23069416), (0.00048267, 0.02003718), -0.290333),
    _normal("RMF012", (0.15425317, -16.22350914), (0.00050130, 0.01999912), -0.291583),
    _normal("RMF022", (0.15178061, -16.24908255), (0.00046273, 0.02118417), -0.375325),
    _normal("RMF028", (0.15128289, -16.29113016), (0.00049995, 0.02041218), -0.441672),
    _normal("RMF032", (0.14981891, -16.34635837), (0.00049060, 0.02125960), -0.411681),
)
"""(n0, E0) of Chen and Piekarewicz's relativistic functionals, as in the paper's Fig. 1."""

PREX_II = _normal("PREX-II informed", (38.1, 106.0), (4.7, 37.0), 0.0)
"""(S_v, L), Eq. 44. The paper takes the two as uncorrelated."""


class Printed(NamedTuple):
    """A result with the digits that the paper prints."""

    value: str
    error: str
    equation: int


SATURATION_POINTS = {
    "box A": {"n0": Printed("0.161", "0.007", 24), "E0": Printed("−15.93", "0.35", 24)},
    "box B": {"n0": Printed("0.161", "0.007", 28), "E0": Printed("−15.92", "0.37", 28)},
    "box A without SQMC700": {"n0": Printed("0.160", "0.004", 91), "E0": Printed("−15.96", "0.26", 91)},
    "box B without SQMC700": {"n0": Printed("0.160", "0.005", 93), "E0": Printed("−15.95", "0.29", 93)},
    "mixture A": {"n0": Printed("0.157", "0.010", 30), "E0": Printed("−15.97", "0.40", 30)},
    "mixture B": {"n0": Printed("0.158", "0.011", 32), "E0": Printed("−15.96", "0.43", 32)},
}
"""The paper's (n0, E0), by data and prior. The errors are 95% half-widths."""

SYMMETRY_ENERGIES = {
    ("box A", 500): {"S_v": Printed("32.4", "1.1", 40), "L": Printed("54.9", "8.1", 40)},
    ("box A", 450): {"S_v": Printed("33.5", "1.0", 41), "L": Printed("61.0", "7.2", 41)},
    ("mixture A", 500): {"S_v": Printed("32.0", "1.1", 42), "L": Printed("52.6", "8.1", 42)},
    ("mixture A", 450): {"S_v": Printed("33.1", "1.0", 43), "L": Printed("58.6", "7.4", 43)},
    ("box B", 500): {"S_v": Printed("32.4", "1.1", 86), "L": Printed("55.1", "8.1", 86)},
    ("box B", 450): {"S_v": Printed("33.5", "1.0", 87), "L": Printed("61.1", "7.3", 87)},
    ("mixture B", 500): {"S_v": Printed("32.1", "1.1", 88), "L": Printed("52.8", "8.2", 88)},
    ("mixture B", 450): {"S_v": Printed("33.2", "1.1", 89), "L": Printed("58.9", "7.5", 89)},
}
"""The paper's (S_v, L), by case and cutoff. The errors are one standard deviation, though the paper's Table 3
calls them 95%."""
