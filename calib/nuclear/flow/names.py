"""The names of flow observables in run and data tables, and the set that the FOPI study uses."""

from itertools import product

import numpy as np

B0Class = tuple[float, float]


def column(quantity: str, b0: B0Class, ut0: float | None = None, y0: float | None = None) -> str:
    """A column's name, such as `vartl_b0.00-0.15`, `v11_b0.25-0.45_ut0.8` or `v1_b0.25-0.45_ut0.8_y-0.45`."""
    name = f"{quantity}_b{_decimal(b0[0], 2)}-{_decimal(b0[1], 2)}"
    if ut0 is not None:
        name += f"_ut{_decimal(ut0, 1)}"
    if y0 is not None:
        name += f"_y{'-' if y0 < 0 else '+'}{_decimal(abs(y0), 2)}"
    return name


def ut0_column(b0: B0Class, ut0: float) -> str:
    """A bin of v2(ut0) at midrapidity, such as `v2u_b0.25-0.45_u0.84`."""
    return f"{column('v2u', b0)}_u{_decimal(ut0, 2)}"


def _decimal(number: float, digits: int) -> str:
    return np.format_float_positional(float(number), min_digits=digits)


CENTRALITIES = (0.0, 0.25), (0.25, 0.45), (0.45, 0.55)

FOPI_TABLE_1 = (
    *(column("v11", b0, 0.8) for b0 in CENTRALITIES[:2]),
    *(column("v11", b0, 0.4) for b0 in ((0.0, 0.15), *CENTRALITIES)),
    *(column("v20", b0, 0.8) for b0 in CENTRALITIES),
    column("v20", CENTRALITIES[1], 0.4),
    column("vartl", (0.0, 0.15)),
)
"""The eleven points at 0.4 GeV/nucleon. Those at 0.25 are the ones with ut0 > 0.8, and vartl."""

FOPI_COLUMNS = (
    *FOPI_TABLE_1,
    *(
        column(quantity, b0, ut0)
        for quantity, b0, ut0 in product(
            ("v2n", "v2nq", "v20", "v22", "v20q", "v22q"), CENTRALITIES, (0.4, 0.8)
        )
    ),
    *(column(quantity, CENTRALITIES[1], 0.8) + "_y*" for quantity in ("v1", "v2")),
)
"""Names and patterns: Table 1, both forms of v2n with their signed parts, and one class's v1(y0), v2(y0)."""
