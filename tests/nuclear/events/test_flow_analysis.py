from dataclasses import replace

import numpy as np
import pytest
from nuclear.events.made_up import GOLD, MASS, TRUTH, make_event, tally_events
from scipy.cluster.hierarchy import DisjointSet

from calib import InputError
from calib.core.settings import parse
from calib.nuclear.events.event import Collision, Event
from calib.nuclear.flow.clusters import clusters, free_protons
from calib.nuclear.flow.names import FOPI_COLUMNS, FOPI_TABLE_1, column
from calib.nuclear.flow.observables import observable_names, observables
from calib.nuclear.flow.settings import FlowSettings
from calib.nuclear.flow.summary import summarise
from calib.nuclear.flow.tally import BLOCKS, Tallier, Tally, merge

ONE_CLASS = FlowSettings(b0=[(0, 1)], ut0=[0.4], all_protons=True)


def sample(count, seed=1, **options):
    rng = np.random.default_rng(seed)
    return [make_event(rng, **options) for _ in range(count)]


def numbers(events, settings=ONE_CLASS):
    return summarise(tally_events(events, settings), settings).numbers


def test_curves_and_the_linear_slope_equal_their_definitions():
    events, settings = sample(30), ONE_CLASS.model_copy(update={"ut0_bins": 20})
    found = observables(tally_events(events, settings))
    px, py, pz = np.concatenate([event.momentum[event.is_proton] for event in events]).T
    pt = np.hypot(px, py)
    y0, ut0 = np.arcsinh(pz / np.hypot(pt, MASS)) / GOLD.y_p, pt / MASS / GOLD.u_p
    v1, v2 = px / pt, (px**2 - py**2) / pt**2
    folded, fitted = (np.abs(np.abs(y0) - 0.65) < 0.05) & (ut0 > 0.4), (np.abs(y0) < 0.5) & (ut0 > 0.4)
    centres = np.floor(10 * y0[fitted]) / 10 + 0.05
    expected = {
        "v1f_b0.00-1.00_ut0.4_y+0.65": np.mean((v1 * np.sign(y0))[folded]),
        "v2f_b0.00-1.00_ut0.4_y+0.65": v2[folded].mean(),
        "v2u_b0.00-1.00_u0.84": v2[(np.abs(y0) < 0.4) & (np.abs(ut0 - 0.84) < 0.04)].mean(),
        "v11l_b0.00-1.00_ut0.4": centres @ v1[fitted] / (centres @ centres),
    }
    assert {name: found[name].value for name in expected} == pytest.approx(expected)


def test_scales_of_gold():
    assert (GOLD.y_p, GOLD.u_p, GOLD.b_max) == pytest.approx((0.446748, 0.461757, 13.383), rel=2e-5)


def test_spanning_tree_equals_a_pair_loop():
    settings = FlowSettings(r_pp=2.5, r_np=3.5, r_nn=4.5)
    (event,) = sample(1, nucleons=150)
    groups = DisjointSet(range(150))
    for i, j in zip(*np.triu_indices(150, 1), strict=True):
        reach = (4.5, 3.5, 2.5)[int(event.is_proton[i]) + int(event.is_proton[j])]
        near = np.linalg.norm(event.position[i] - event.position[j]) < reach
        if near and np.linalg.norm(event.momentum[i] - event.momentum[j]) < 0.25:
            groups.merge(i, j)
    labels = clusters(event, settings)
    assert {frozenset(np.flatnonzero(labels == label)) for label in labels} == set(
        map(frozenset, groups.subsets())
    )
    free = [i for i in np.flatnonzero(event.is_proton) if groups.subset_size(i) == 1]
    assert 10 < len(free) < 55
    assert free_protons(event, settings).tolist() == free


def directly(events, settings):
    """The definitions, written on the particles with a library fit."""
    px, py, pz = np.concatenate([event.momentum[event.is_proton] for event in events]).T
    weight = np.concatenate([np.full(event.is_proton.sum(), event.weight) for event in events])
    pt = np.hypot(px, py)
    yx, yy, y0 = np.arctanh([px, py, pz] / np.sqrt(pt**2 + pz**2 + MASS**2)) / GOLD.y_p

    def fit(values, powers, reach):
        edges = np.linspace(-reach, reach, round(2 * reach / settings.bin_width) + 1)
        passing = weight * (pt / MASS > 0.4 * GOLD.u_p)
        counts, sums = (np.histogram(y0, edges, weights=passing * each)[0] for each in (1, values))
        centres = (edges[1:] + edges[:-1]) / 2
        return np.polynomial.polynomial.polyfit(centres, sums / counts, list(powers), w=np.sqrt(counts))

    def variance(y):
        return np.average(y**2, weights=weight * (abs(y) < settings.vartl_range))

    v1 = fit(px / pt, range(1, settings.v1_order + 1, 2), settings.fit_range)
    v2 = fit((px**2 - py**2) / pt**2, range(0, settings.v2_order + 1, 2), settings.fit_range)
    quadratic = fit((px**2 - py**2) / pt**2, (0, 2), settings.quadratic_range)
    transverse = variance(yx) if settings.vartl_axes == "x" else (variance(yx) + variance(yy)) / 2
    return {
        "v11": v1[1],
        "v20": v2[0],
        "v22": v2[2],
        "v2n": abs(v2[0]) + abs(v2[2]),
        "v2nq": abs(quadratic).sum(),
        "vartl": transverse / variance(y0),
    }


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"bin_width": 0.05, "fit_range": 0.7, "v1_order": 1, "v2_order": 6, "quadratic_range": 0.4},
        {"vartl_axes": "xy", "vartl_range": 0.7},
    ],
)
def test_values_and_covariance_equal_a_direct_jackknife(changes):
    settings = FlowSettings(**ONE_CLASS.model_dump() | changes)
    events = [replace(event, weight=1 + index % 3) for index, event in enumerate(sample(12))]
    expected = directly(events, settings)
    found = numbers(events, settings).select(list(expected))
    assert found.values == pytest.approx(list(expected.values()), abs=1e-10)
    smooth = ["v11", "v20", "v22", "vartl"]
    left_out = [directly(events[:i] + events[i + 1 :], settings) for i in range(12)]
    covariance = 11 * np.cov([[each[name] for each in left_out] for name in smooth], bias=True)
    assert found.select(smooth).covariance == pytest.approx(covariance, rel=1e-8)


def test_errors_cover_the_truth_at_the_nominal_rate_even_where_v22_is_zero():
    truth = TRUTH | {"v22": 0.0, "v2n": 0.08, "v2nq": 0.08}
    rng = np.random.default_rng(2)
    pulls = []
    for _ in range(200):
        found = numbers(make_event(rng, 200, truth=truth, fluctuation=0.5) for _ in range(40)).select(
            list(truth)
        )
        pulls.append((found.values - list(truth.values())) / found.errors)
    # Three binomial standard deviations.
    assert np.mean(np.abs(pulls) < 1, axis=0) == pytest.approx(0.68, abs=0.10)
    assert np.mean(np.abs(pulls) < 2, axis=0) == pytest.approx(0.95, abs=0.046)


def test_the_error_of_v2n_does_not_collapse_when_v22_is_measured_as_zero():
    trials = (numbers(sample(20, seed)) for seed in range(40))
    nearest = min(trials, key=lambda found: abs(found["v22"].value))
    assert abs(nearest["v22"].value) < 0.1 * nearest["v22"].error
    assert nearest["v2n"].error == pytest.approx(nearest["v22"].error, rel=0.05)


@pytest.mark.parametrize("by_number", [True, False])
def test_copies_in_one_group_do_not_shrink_the_errors(by_number):
    events = sample(10)
    tallier = Tallier(ONE_CLASS)
    for index in range(30):
        if by_number:
            tallier.add(events[index % 10], group=index % 10)
        else:
            tallier.add(replace(events[index // 3], correlated=index % 3 > 0))
    assert summarise(tallier.tally(), ONE_CLASS).numbers.errors == pytest.approx(numbers(events).errors)


def test_merged_records_equal_one_pass_and_stay_bounded():
    events = [replace(event, impact=index % 9) for index, event in enumerate(sample(700, nucleons=30))]
    settings = FlowSettings()
    whole = tally_events(events, settings)
    parts = [tally_events(events[a:b], settings).record() for a, b in [(0, 8), (8, 9), (9, 400), (400, 700)]]
    merged = merge(map(Tally.from_record, parts))
    assert (merged.events, len(merged.flow)) == (700, BLOCKS)
    assert np.array_equal(merged.counts, whole.counts)
    assert np.allclose(
        observables(merged).deviations, observables(whole).deviations, atol=1e-11, equal_nan=True
    )


def test_unlike_tallies_do_not_merge():
    events = sample(2, nucleons=20)
    first = tally_events(events, ONE_CLASS)
    with pytest.raises(InputError, match="all_protons"):
        merge([first, tally_events(events, ONE_CLASS.model_copy(update={"all_protons": False}))])
    with pytest.raises(InputError, match=r"0\.25 GeV"):
        merge([first, tally_events([replace(events[0], collision=Collision(0.25))], ONE_CLASS)])


def test_each_class_and_cut_is_as_if_analysed_alone():
    events = [replace(event, impact=index % 8) for index, event in enumerate(sample(32))]
    together = observables(tally_events(events, FlowSettings()))
    alone = numbers(events, FlowSettings(b0=[(0, 0.25)], ut0=[0.8]))
    assert together["v20_b0.00-0.25_ut0.8"] == pytest.approx(alone["v20"])
    overlapping = together.select(["v11_b0.00-0.25_ut0.?", "v11_b0.45-0.55_ut0.4"]).covariance
    assert overlapping[0, 1] > 0
    assert overlapping[0, 2] == 0
    assert len(together.select(FOPI_COLUMNS).names) == 83
    assert len(set(FOPI_TABLE_1) & set(observable_names(FlowSettings()))) == 11
    assert column("v1", (0.125, 1), 0.45, -0.05) == "v1_b0.125-1.00_ut0.45_y-0.05"


@pytest.mark.parametrize(
    ("reach", "power", "weighted", "rms"),
    [(0.4, 0.5, False, None), (0.3, 0.5, False, 0.212), (0.4, 1, False, 0.231), (0.4, 1, True, None)],
)
def test_impact_parameters_that_do_not_fill_the_class_are_named(reach, power, weighted, rms):
    """The power 0.5 draws from b db, and 1 evenly in b."""
    settings, (event,) = ONE_CLASS.model_copy(update={"b0": ((0, 0.4),)}), sample(1, nucleons=20)
    impacts = GOLD.b_max * reach * np.linspace(0, 1, 401)[1::2] ** power
    events = [replace(event, impact=b, weight=b if weighted else 1) for b in impacts]
    tally = merge(
        Tally.from_record(tally_events(part, settings).record()) for part in (events[:9], events[9:])
    )
    said = [text for text in summarise(tally, settings).warnings() if "do not fill" in text]
    assert [f"is {rms}, not 0.283" in text for text in said] == [True] * bool(rms)


def test_what_the_events_cannot_fix_is_nan():
    assert np.isnan(numbers(sample(1)).errors).all()
    mirrored = np.array([[0.3, 0, 0.02], [0.3, 0, -0.02], [0, 0, 0]])
    found = numbers([Event(GOLD, 1, None, mirrored, np.ones(3, dtype=bool))] * 2)
    assert np.isnan(found.select(["v11", "v13", "v2*"]).values).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"b0": [(0.4, 0.2)]}, "low edge first"),
        ({"fit_range": 0.55}, "multiple of bin_width"),
        ({"fit_range": 0.2}, "too few bins"),
        ({"bin_width": 1e-9}, "more than 200 bins"),
        ({"r_pn": 3}, "Did you mean"),
    ],
)
def test_bad_settings(given, message):
    with pytest.raises(InputError, match=message):
        parse(FlowSettings, given)
