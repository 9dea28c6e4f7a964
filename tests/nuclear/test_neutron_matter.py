import numpy as np
import pytest

from calib import InputError
from calib.nuclear.neutron_matter import NeutronMatter, fermi_momentum
from calib.nuclear.saturation.relations import separating_boundary, unitary_gas_bound

DENSITY = np.linspace(0.04, 0.3, 27)


@pytest.mark.parametrize(
    ("cutoff", "density", "expected"),
    [
        (500, 0.15, (15.265708, 0.841147, 47.824759, 6.427696, 0.969998)),
        (500, 0.16, (16.362972, 0.986838, 54.335030, 7.577157, 0.968797)),
        (450, 0.17, (18.761412, 0.996258, 67.406293, 7.810888, 0.952166)),
    ],
)
def test_values_at_fixed_density_match_an_independent_implementation(cutoff, density, expected):
    prediction = NeutronMatter(cutoff=cutoff).predict({"n0": density, "E0": -16.0})
    (symmetry, slope), sd = prediction.mean[0], prediction.sd[0]
    # The tolerance is what the table's four decimals leave of L.
    correlation = prediction.covariance.dense()[0, 0, 1] / sd.prod()
    assert (symmetry - 16, sd[0], slope, sd[1], correlation) == pytest.approx(expected, abs=5e-4)


def test_a_free_fermi_gas_from_a_users_table_has_twice_its_energy_as_slope():
    energy = 0.3 * (197.327 * fermi_momentum(DENSITY)) ** 2 / 939.565
    model = NeutronMatter(table={"n": DENSITY[::-1], "N2LO": energy[::-1]}, cbar=1, length=1)
    prediction = model.predict({"n0": [0.16, 0.31, -0.1], "E0": 0})
    assert prediction.mean[0] == pytest.approx([energy[12], 2 * energy[12]], rel=2e-3)
    q = fermi_momentum(0.16) * 197.327 / 600
    assert prediction.sd[0, 0] == pytest.approx(16 * q**4 / np.sqrt(1 - q**2), rel=1e-3)
    assert np.isnan(prediction.mean[1:]).all()


def test_the_truncation_error_is_learnt_from_the_orders(root):
    model = NeutronMatter(table=root / "calib/nuclear/saturation/neutron_matter_500.csv")
    assert (model.length, model.cbar) == pytest.approx((0.986, 1.046), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 475}, "450 or 500"),
        ({"cutof": 500}, "Did you mean 'cutoff'"),
        ({"table": {"n": DENSITY, "E": DENSITY}}, "N3LO"),
        ({"table": {"n": DENSITY, "N3LO": DENSITY}}, "cbar and length"),
        ({"table": {"n": DENSITY / 0.16, "N3LO": DENSITY}}, "breakdown"),
        ({"table": {"n": DENSITY.round(1), "N3LO": DENSITY}}, "different"),
        ({"table": {"n": DENSITY, "N3LO": DENSITY}, "cutoff": 450}, "not both"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        NeutronMatter(**options)


def test_the_boundary_bisects_the_nearest_pair_whatever_the_units():
    units = np.array([1e-3, 1.0])
    boundary = separating_boundary(
        np.array([[-1, 1], [-1, -1], [-3, 0]]) * units, np.array([[2, 0], [5, 1]]) * units
    )
    assert boundary.side(np.array([[-1, 0], [0.5, 7], [2, 0]]) * units) == pytest.approx([-1, 0, 1], abs=0.01)


def test_the_unitary_gas_bound_touches_the_gas_at_saturation():
    assert unitary_gas_bound(np.array(1.0)) == pytest.approx((12.64 + 15.5, 2 * 12.64))
    # It is the envelope of the lines S_v + L (u - 1) / 3 = constant.
    u = np.array([0.499, 0.501, 1.499, 1.501])
    symmetry, slope = unitary_gas_bound(u)
    assert np.diff(symmetry)[::2] / np.diff(slope)[::2] == pytest.approx([1 / 6, -1 / 6], rel=1e-4)
