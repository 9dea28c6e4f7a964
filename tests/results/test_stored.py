"""Loading a results folder, drawing it again, and predicting from it."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import calib
from calib.report import page

CURVE = '[curves.line]\nfunction = "model.py:line"\nx = { low = 0, high = 7, points = 3 }'


@pytest.fixture(autouse=True)
def quick(line, monkeypatch):
    """Few draws, and empty files for figures."""
    monkeypatch.setattr(
        page, "save_plot", lambda plot, *paths: [path.write_text(plot.name) for path in paths]
    )
    line.add("[sampler]\ness = 400")


def report(line):
    return line.cli("report", line.study, "--out", line.out, "--jobs", 1)


def append(line, name, text):
    line.write(name, (line.folder / name).read_text() + text)


def test_a_loaded_result_is_the_saved_one(line):
    append(line, "model.py", "def line(x, a, b):\n    return a + b * x\n")
    line.add(CURVE)
    saved = calib.load_study(line.study).run(line.out, jobs=1)
    (line.folder / "model.py").unlink()
    loaded = calib.load_result(line.out)
    assert (loaded.checks, loaded.marginals, str(loaded)) == (saved.checks, saved.marginals, str(saved))
    assert loaded.summary() == line.summary()
    loaded.save(copy := line.folder / "copy")
    for name in ("report.html", "curves/line.csv", "samples.csv"):
        assert (copy / name).read_bytes() == (line.out / name).read_bytes()
    assert np.array_equal(
        calib.load_result(copy).observations.log_likelihood, saved.observations.log_likelihood
    )


def test_no_file_can_clean_a_verdict(line):
    line.measure([1.2, 1.4, 1.6, 1.8, 2.0, -2.2])
    assert line.run("--jobs", 1).returncode == 3
    summary = line.summary()
    line.write("out/summary.json", json.dumps(summary | {"status": "pass", "checks": []}))
    assert calib.load_result(line.out).status == "fail"
    (line.out / "findings.nc").unlink()
    for kept in ({"status": "pass"}, {"checks": []}):
        line.write("out/summary.json", json.dumps(summary | kept))
        assert calib.load_result(line.out).status == "fail"
    assert "no findings.nc" in report(line).stderr
    summary["parameters"]["a"]["ess"] += 1
    line.write("out/summary.json", json.dumps(summary))
    with pytest.raises(calib.InputError, match="different runs"):
        calib.load_result(line.out)


def test_report_adds_what_needs_no_sampling(line, monkeypatch):
    line.edit('file = "data.csv"', 'file = "data.csv"\nignore = ["y_6"]')
    assert line.run("--seed", 5, "--jobs", 1).returncode == 0
    before = calib.load_result(line.out).posterior
    append(
        line,
        "model.py",
        "def line(x, a, b):\n    return a + b * x\ndef more(a, b):\n    return {'sum': a + b}\n",
    )
    line.add(f'{CURVE}\n[derived]\nfunction = "model.py:more"')
    line.edit("ignore", "hold_out")
    line.edit("high = 2 }", 'high = 2, unit = "m" }')
    monkeypatch.setattr("calib.inference.sampling.sample.survey", None)
    assert report(line).returncode == 0
    after, summary = calib.load_result(line.out).posterior, line.summary()
    assert np.array_equal(after["sum"], before["a"] + before["b"])
    assert (after.quantity("a").unit, summary["seed"], summary["predictions"]["y_6"]["role"]) == (
        "m",
        5,
        "held_out",
    )
    assert summary["curves"]["line"]["median"] == pytest.approx([1, 1.7, 2.4], abs=0.03)
    assert report(line).returncode == 0


def test_report_refuses_another_posterior(line):
    assert line.run("--jobs", 1).returncode == 0
    summary = line.summary()
    for name, old, new, named in [
        ("study.toml", "high = 2 ", "high = 2.01 ", "the priors"),
        (
            "study.toml",
            '{ prior = "uniform", low = -1, high = 1 }',
            "{ value = 0.2 }",
            "which parameters are free",
        ),
        ("study.toml", '"data.csv"', '"data.csv"\nhold_out = ["y_6"]', "the fitted data"),
        (
            "study.toml",
            '"data.csv"',
            '"data.csv"\ndistribution = "student"\ndof = 30',
            "the likelihood gives",
        ),
        ("study.toml", "[sampler]", "[discrepancy]\nsize = 0\n[sampler]", "the discrepancy"),
        ("data.csv", "y_1,1.2,0.1", "y_1,1.2,0.11", "the fitted data"),
        ("model.py", "b * t", "b * t + 0.001", "edited since: model.py"),
        ("model.py", "b * t", "b * t + (b < -0.5)", "the model"),
    ]:
        line.edit(old, new, name)
        outcome = report(line)
        assert (outcome.returncode, named in outcome.stderr) == (2, True), outcome.stderr
        line.edit(new, old, name)
    assert line.summary() == summary


def test_report_keeps_the_verdicts_and_figures_of_costly_checks(line, monkeypatch):
    class Costly(calib.Check):
        def sections(self):
            return [calib.Section("Closure", [calib.Plot("ranks", "Too narrow.", print)])]

    from calib.checks.table import CHECKS, CheckEntry

    for name in [name for name, entry in CHECKS.items() if entry.costly]:
        monkeypatch.delitem(CHECKS, name)
    monkeypatch.setitem(
        CHECKS, "closure", CheckEntry(lambda fit: Costly("closure", "fail", "Covers 20%."), costly=True)
    )
    assert line.cli("validate", line.study, "--out", line.out, "--jobs", 1).returncode == 3
    for _ in range(2):
        outcome = report(line)
        assert (outcome.returncode, "FAIL closure" in outcome.stderr) == (3, True)
    text = (line.out / "report.html").read_text()
    assert (text.count("Too narrow."), text.count("Covers 20%."), line.summary()["status"]) == (1, 1, "fail")
    assert (line.out / "figures/ranks.pdf").read_text() == "ranks"


def test_report_keeps_an_adopted_model_error_for_new_held_out_data(line):
    line.measure(1 + 0.2 * np.arange(1, 7) + [0.4, -0.1, -0.45, -0.4, 0.1, 0.45])
    line.edit("(1, 2, 3, 4, 5, 6)", "(1, 2, 3, 4, 5, 6, 7)", "model.py")
    line.edit('file = "data.csv"', 'file = "data.csv"\nignore = ["y_7"]')
    append(line, "data.csv", "y_7,3.1,0.1\n")
    assert line.run("--jobs", 1).returncode == 0
    before = line.summary()
    assert before["model_error"]["adopted"]
    line.edit("ignore", "hold_out")
    outcome = report(line)
    assert (outcome.returncode, "allows for a model error" in outcome.stderr) == (0, True)
    after = line.summary()
    assert (after["parameters"], after["model_error"]) == (before["parameters"], before["model_error"])
    # The declared errors alone would put this point five of them away.
    assert abs(after["predictions"]["y_7"]["pull"]) < 2.5
    assert after["predictions"]["y_1"]["pull"] == pytest.approx(before["predictions"]["y_1"]["pull"])


@pytest.mark.long
def test_an_emulated_study_is_drawn_again_and_predicts(line):
    rng = np.random.default_rng(0)
    line.use_runs(
        lambda runs: runs.assign(
            **{name: runs[name] + rng.normal(0, 0.01, 30) for name in runs if "y" in name}
        )
    )
    line.edit('file = "data.csv"', 'file = "data.csv"\nignore = ["y_6"]')
    assert line.run("--jobs", 1).returncode == 0
    line.edit("ignore", "hold_out")
    for _ in range(2):
        assert report(line).returncode == 0
    assert "emulator_stability" in [check["name"] for check in line.summary()["checks"]]
    axes = Figure().subplots()
    calib.plot_emulator(line.out, "y_6", axes=axes)
    assert np.array_equal(
        axes.lines[0].get_xdata(), calib.read_runs(line.folder / "runs.csv", ["a", "b"]).columns["y_6"]
    )

    (emulator,) = [
        path
        for path in (line.out / "cache").glob("emulator*")
        if "y_6" in calib.load_emulator(path).observables
    ]
    outcome = line.cli("predict", emulator, line.out)
    row = pd.read_csv(io.StringIO(outcome.stdout), index_col=0).loc["y_6"]
    sd = np.sqrt([1, 6] @ line.exact(slice(5))[1] @ [1, 6])
    assert outcome.returncode == 0
    assert row[["mean", "central68_high"]].tolist() == pytest.approx([2.2, 2.2 + sd], abs=0.2 * sd)
    assert row["sd"] == pytest.approx(sd, rel=0.1)
    posterior = calib.load_result(line.out).posterior
    calib.save_posterior(replace(posterior, chains=posterior.chains + 5), line.folder / "far.nc")
    assert line.cli("predict", emulator, line.folder / "far.nc").returncode == 3

    runs = pd.read_csv(line.folder / "runs.csv")
    runs.assign(y_1=runs["y_1"] + 0.01).to_csv(line.folder / "runs.csv", index=False)
    assert "edited since: runs.csv" in report(line).stderr


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_each_findings_format_opens_whole(root, version):
    folder = root / "tests" / "stored" / f"results-v{version}"
    result, summary = calib.load_result(folder), json.loads((folder / "summary.json").read_text())
    assert result.summary() == summary
    assert [check.message for check in result.checks] == [check["message"] for check in summary["checks"]]
    assert result.posterior.names == ("a", "model_error")
    assert result.findings.curves["flat"].posterior[2] == pytest.approx(summary["curves"]["flat"]["median"])
    assert len(result.findings.curves["flat"].data[0]) == 8
    assert "Model error" in [section.title for section in result.stored.sections]
    assert len(calib.plot_predictions(result).axes) >= 1
    assert calib.comparison_table({"one": result, "other": result}).log_bayes_factor.iloc[-1] == 0
