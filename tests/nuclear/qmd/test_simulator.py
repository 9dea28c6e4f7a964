import json
import shutil
import sys

import numpy as np
import pytest

from calib import InputError, Workers, regenerate, simulate
from calib.core.simulator import Batch
from calib.nuclear.qmd.nuclide import Nuclide
from calib.nuclear.qmd.simulator import QmdSimulator

POINT = {"K0": 240, "m_star": 0.8, "F": 0.8}
SMALL = "qmd", "--energy", 0.4, "--projectile", "Ca40", "--target", "40Ca", "--json"


def test_gold_flows_sideways():
    simulator = QmdSimulator(energy=0.4, b0=[(0.25, 0.45)], v1_order=1, end_time=100)
    found = simulator.combine([simulator.run(Batch(POINT, seed, 60)) for seed in (1, 2)])
    slope = found["v11_b0.25-0.45_ut0.4"]
    assert 3 * slope.error < slope.value < 0.7


def test_further_links_equal_a_run_of_their_own():
    def columns(**options):
        simulator = QmdSimulator(
            energy=0.4, projectile="Ca40", target="Ca40", observables=["mult*0.25"], **options
        )
        return simulator.combine([simulator.run(Batch(POINT, seed, 20)) for seed in (1, 2)])

    both, wide, name = columns(links={"wide": {"r_np": 6}}), columns(r_np=6), "multiplicity_b0.00-0.25"
    assert both == {name: columns()[name], f"wide_{name}": wide[name]}
    assert wide[name].value < both[name].value


@pytest.fixture
def released(root, tmp_path):
    """A folder that 0.1.0 made. `topped-up.csv` is that release's table at twice the events."""
    return shutil.copytree(root / "tests/stored/qmd-campaign-v1", tmp_path / "old")


def top_up(folder, options="", out=None):
    file = folder / "campaign.toml"
    file.write_text(file.read_text().replace("events = 10", "events = 20") + options)
    return simulate(file, out or folder, workers=Workers(1))


def numbers(table):
    return pytest.approx(np.loadtxt(table, delimiter=",", skiprows=1).tolist(), rel=1e-12)


OLD_PHYSICS = 'radius = "uniform"\nangles = "cugnon"\ninelastic = false\n'


def test_a_released_folder_opens(released):
    before = numbers(released / "runs.csv")
    (released / "runs.csv").unlink()
    assert numbers(simulate(released / "campaign.toml", released, tables_only=True).runs).expected == before
    assert regenerate(released / "campaign.toml", released / "runs.csv", 1).differing == ()


@pytest.mark.parametrize("options", ["", OLD_PHYSICS])
def test_a_released_folder_is_topped_up_with_its_own_physics(released, options):
    outcome = top_up(released, options)
    assert numbers(outcome.runs).expected == numbers(released / "topped-up.csv")
    assert any("earlier revision" in warning for warning in outcome.warnings) == (not options)


def test_a_released_folder_refuses_other_physics(released):
    with pytest.raises(InputError, match=r"simulator\.inelastic was absent and is now true"):
        top_up(released, "inelastic = true\n")


@pytest.mark.parametrize("options", ["", OLD_PHYSICS])
def test_three_settings_restore_the_released_physics(released, tmp_path, options):
    table = top_up(released, options, tmp_path / "new").runs
    assert (numbers(table).expected == numbers(released / "topped-up.csv")) == bool(options)


def test_weighted_strata_give_b_db():
    simulator = QmdSimulator(energy=0.4, strata=[0, 0.15, 0.25, 0.55], shares=[2, 1, 1])
    b0, weight = np.transpose(list(simulator.impacts(4000, np.random.default_rng(1))))
    assert np.histogram(b0, [0, 0.15, 0.25, 0.55])[0].tolist() == [2000, 1000, 1000]
    assert weight.mean() == pytest.approx(1)
    assert np.average(b0, weights=weight) == pytest.approx(2 / 3 * 0.55, abs=1e-4)


def test_the_command_repeats_itself_from_a_seed(cli):
    first, again, other = (
        cli(*SMALL, "--events", 60, "--seed", seed, "--jobs", jobs) for seed, jobs in ((1, 1), (1, 2), (2, 1))
    )
    assert first.returncode == 0
    assert json.loads(first.stdout)["events"] == 60
    assert first.stdout == again.stdout != other.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--energy", 400), "energy"),
        (("--K0", 0.24), "K0"),
        (("--m-star", 750), "m_star"),
        (("--F", "nan"), "F"),
        (("--target", "gold"), "Au197"),
        (("--target", "Au79"), "not a bound nucleus"),
    ],
)
def test_bad_input_is_named(cli, arguments, message):
    result = cli(*SMALL, *arguments)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": [0, 0.3]}, "do not cover"),
        ({"strata": [0, 0.3, 0.55]}, "one more"),
        ({"stepp": 1}, "'step'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        QmdSimulator(energy=0.4, **options)


def test_names_of_nuclei():
    assert {Nuclide.named(name) for name in ("Au197", "197Au", "au-197", " AU 197")} == {(197, 79)}
    assert [Nuclide.named(name).charge for name in ("Ni58", "Sn132", "Pb208", "U238")] == [28, 50, 82, 92]


def test_without_numba_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(InputError, match=r"\.\[qmd\]"):
        QmdSimulator(energy=0.4)
