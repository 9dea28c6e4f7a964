"""What a run leaves in its folder."""

import re

import arviz
import numpy as np
import pandas as pd
import pytest

import calib
from calib.results.publishing import publishing
from calib.study import sources
from calib.study.base import Context


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.long
def test_the_outputs_agree_and_survive_bad_input_and_a_rerun(line, monkeypatch):
    line.use_runs()
    outcome = line.run()
    assert (outcome.returncode, outcome.stdout) == (0, "")
    summary, samples = line.summary(), pd.read_csv(line.out / "samples.csv")
    assert summary["parameters"]["a"]["mean"] == pytest.approx(samples.a.mean())
    assert summary["parameters"]["a"]["central95"] == pytest.approx(list(samples.a.quantile([0.025, 0.975])))
    assert {"nrmse", "coverage68", "coverage95", "nlpd"} <= set(summary["emulator"])
    assert summary["cpu_seconds"]["total"] > summary["cpu_seconds"]["sample"] > 0
    assert float(arviz.from_netcdf(line.out / "posterior.nc").posterior["b"].mean()) == pytest.approx(
        samples.b.mean()
    )
    page = (line.out / "report.html").read_text()
    assert page.count("data:image/png") == len(list(line.out.glob("figures/*.pdf"))) >= 5
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert summary["inputs"]["runs.csv"] in page
    assert str(line.folder) not in page

    before = contents(line.out)
    line.edit("high = 2", "high = -2")
    assert line.run().returncode == 2
    assert contents(line.out) == before

    line.edit("high = -2", "high = 1.9")
    line.measure(1 + 0.3 * np.arange(1, 7))
    monkeypatch.setattr(sources, "fit_emulator", None)
    assert line.run().returncode == 0
    assert line.summary()["parameters"]["b"]["mean"] == pytest.approx(0.3, abs=0.01)
    assert pd.read_csv(line.out / "earlier/1/samples.csv").equals(samples)


def test_a_reused_emulator_still_knows_its_table(line):
    line.use_runs()
    study = calib.load_study(line.study)
    context = Context(1, calib.Workers(1), cache=line.out)
    first, again = (study.calibration(context).terms[0] for _ in range(2))
    assert again.source == first.source == str(line.folder / "runs.csv")
    assert again.surrogate.fingerprint == first.surrogate.fingerprint


def publish(folder, **files):
    with publishing(folder, marker="draws") as staging:
        for name, text in files.items():
            (staging / name).write_text(text)


def test_publishing_loses_nothing(tmp_path):
    (tmp_path / "page").write_text("the user's own")
    publish(tmp_path, draws="1", page="first")
    publish(tmp_path, draws="1", page="repeat")
    publish(tmp_path, draws="2")
    with pytest.raises(TypeError):
        publish(tmp_path, draws="3", page=None)
    kept = {str(name): text for name, text in contents(tmp_path).items() if not name.name.startswith(".")}
    assert kept == {
        "draws": b"2",
        "page": b"the user's own",
        "earlier/1/draws": b"1",
        "earlier/1/page.new": b"repeat",
    }


def test_awkward_names_stay_text(tmp_path):
    names = ["<script>alert(1)</script>", "$\\bad{_$", "=1+1", "../../up"]
    rng = np.random.default_rng(1)
    a, b = rng.random((2, 25))
    runs = {names[0]: a, names[1]: b, names[2]: a + b, names[3]: a - b}
    data = calib.Data.from_errors(names[2:], [1, 0], 0.05, groups=names[:2])
    parameters = {
        name: calib.DesignRange(label="$\\nosuch$" * index, unit="$") for index, name in enumerate(names[:2])
    }
    experiments = [calib.Experiment(calib.Runs(runs), data, name=names[3])]
    out = tmp_path / "deep" / "er" / "out"
    calib.Study(name=names[0], parameters=parameters, experiments=experiments).run(out, jobs=1)
    page = (out / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert all(out in path.parents for path in tmp_path.rglob("*") if path.is_file())
    assert calib.load_posterior(out / "posterior.nc").names == tuple(names[:2])


def test_new_writes_a_study_that_runs_and_overwrites_nothing(cli, tmp_path):
    assert cli("new", tmp_path / "demo").returncode == 0
    result = calib.load_study(tmp_path / "demo/study.toml").run()
    assert result.status == "pass"
    assert result.marginals["tau"].central95[0] < 2.5 < result.marginals["tau"].central95[1]
    (tmp_path / "demo/model.py").write_text("mine")
    assert cli("new", tmp_path / "demo").returncode == 2
    assert (tmp_path / "demo/model.py").read_text() == "mine"


@pytest.mark.parametrize("name", ["jetscape_qhat", "jetscape_pbpb", "imqmd_spectra"])
def test_new_finds_the_parameters_of_real_tables(cli, shared, tmp_path, name):
    runs = shared / "data" / name / "runs.csv"
    table = pd.read_csv(runs)
    parameters = list(table)[: {"jetscape_qhat": 5, "jetscape_pbpb": 17, "imqmd_spectra": 4}[name]]
    data = runs.with_name("data.csv")
    assert cli("new", tmp_path, "--runs", runs, *(["--data", data] if data.exists() else [])).returncode == 0
    study = calib.load_study(tmp_path / "study.toml", with_data=False)
    assert list(study.parameters) == parameters
    assert all(
        prior.low <= table[key].min() < table[key].max() <= prior.high
        for key, prior in study.parameters.items()
    )
    assert study.check() == []
