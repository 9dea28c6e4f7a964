import json

import numpy as np
import pytest
from nuclear.events.made_up import f14, f19, make_event, oscar

from calib import InputError
from calib.runtime.plugins import load_plugin

EVENTS = [make_event(np.random.default_rng(seed), 150) for seed in range(6)]
THREE_EVENTS = [".f14", ".f13.gz", "_v34.f14.gz", "_two_times.f14.gz"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow")
    texts = {"all": f14(EVENTS), "a": f14(EVENTS[:2]), "b": f14(EVENTS[2:]), "f19": f19(EVENTS[:2])}
    for name, text in (texts | {"oscar": oscar(EVENTS[:1])}).items():
        (folder / name).write_text(text)
    return folder


def flow(cli, *arguments):
    done = cli("flow", *arguments, "--json", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout, parse_constant=pytest.fail)


def test_reference_values(cli, shared):
    folder = shared / "data/events/urqmd_layout"
    for case in json.loads((folder / "expected.json").read_text()):
        every = case["selection"] == "all protons"
        endings = THREE_EVENTS + [".f19.gz", "_target_frame.f14.gz"] * every
        names = [f"three_events{end}" for end in endings] if "*" in case["files"] else [case["files"]]
        for name in names:
            found = flow(
                cli, folder / name, "--b0", *case["b0"], "--ut0", case["ut0"], *["--all-protons"] * every
            )
            assert (found["events"], found["protons"]) == (case["events"], case["protons"])
            for key in "v11", "v20", "v22", "v2n", "vartl":
                assert found[key]["value"] == pytest.approx(case[key], abs=1e-4), (name, key)


def test_smash_samples(cli, shared):
    files = sorted((shared / "data/events/smash").glob("*.oscar"))
    assert files
    for file in files:
        options = file, "--b0", 0, 1, "--energy", 1.5, "--nuclei", 16, 16
        found, text = flow(cli, *options, "--all-protons"), file.read_text()
        assert (found["events"], found["protons"]) == (text.count(" end "), text.count(" 2212 "))
        assert flow(cli, *options)["protons"] <= found["protons"]


def test_files_merge_to_the_result_of_one(cli, folder):
    whole, parts = flow(cli, folder / "all"), flow(cli, folder / "a", folder / "b")
    assert parts == whole
    variances = np.diag(whole["covariance"]["matrix"])
    assert variances == pytest.approx([whole[name]["error"] ** 2 for name in whole["covariance"]["names"]])


def test_table_settings_and_plot(cli, folder, tmp_path):
    changes = "--set", "v1_order=1", "--set", "r_np = 6.5"
    found = flow(cli, folder / "all", *changes)
    assert "v13" not in found
    assert found["protons"] < flow(cli, folder / "all")["protons"]
    done = cli("flow", folder / "all", *changes, "--plot", tmp_path / "new/flow.svg")
    assert f"{found['v11']['value']:.4f}  +- {found['v11']['error']:.4f}" in done.stdout
    assert "only 6 independent" in done.stderr
    assert "6 events" in (tmp_path / "new/flow.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("f19", "--all-protons"),
        ("oscar", "does not record the beam energy"),
        ("oscar --energy 0.4", "does not record the nuclei"),
        ("a f19 --all-protons", "same event as a"),
        ("all --b0 0.6 0.7", "none of the 6 events"),
        ("absent", "absent: cannot be read"),
        ("all --set fit_rang=0.6", "Did you mean 'fit_range'"),
        ("all --set r_pp", "has no value"),
        ("all --plot all", "must end in"),
    ],
)
def test_bad_input(cli, folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    done = cli("flow", *arguments.split(), "--jobs", 1)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_campaign_output_combines_batches(cli, folder):
    output = load_plugin("outputs", "flow")(observables=["v11_b0.25-0.45_*"])
    first, second = output.read([folder / "a"], 2), output.read([folder / "b"], None)
    found = output.combine([first, second])
    assert list(found) == ["v11_b0.25-0.45_ut0.4", "v11_b0.25-0.45_ut0.8"]
    assert found["v11_b0.25-0.45_ut0.8"]._asdict() == pytest.approx(flow(cli, folder / "all")["v11"])
    with pytest.raises(InputError, match="holds 2 events, but 3"):
        output.read([folder / "a"], 3)
    with pytest.raises(InputError, match="seed of its own"):
        output.combine([first, first])
    with pytest.raises(InputError, match="Did you mean"):
        type(output)(observables=["vartl_b0-0.15"])
