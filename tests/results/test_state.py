"""No result comes from an old or a foreign version of the user's code, and no file of the user's is lost."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import calib
from calib import Plot, Section, Workers, comparison_table
from calib.inference.sampling import sample as sampling
from calib.results import result as results
from calib.results.publishing import occupying
from calib.runtime.plugins import load_function
from calib.workflows import comparison
from calib.workflows.comparison import load_variants

ONE = """
[parameters]
a = { low = 0, high = 10 }
[sampler]
ess = 300
[model]
function = "model.py:predict"
[data]
file = "data.csv"
[discrepancy]
size = 0
"""
IMPORTS = {
    "at the top": "import eos\ndef predict(a):\n    return {'y': eos.SLOPE * a}",
    "when called": "def predict(a):\n    from eos import SLOPE\n    return {'y': SLOPE * a}",
    "by importlib": "import importlib\ndef predict(a):\n    return {'y': importlib.import_module('eos').SLOPE * a}",
    "from a package": "def predict(a):\n    from physics import eos\n    return {'y': eos.SLOPE * a}",
    "from another folder": "import sys\nsys.path.append(__file__[:-8] + 'physics')\nimport inner\n"
    "def predict(a):\n    return {'y': inner.SLOPE * a}",
}


def write_model(folder, slope, style="at the top"):
    (folder / "physics").mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(IMPORTS[style])
    for name in ("eos.py", "physics/eos.py", "physics/inner.py"):
        (folder / name).write_text(f"SLOPE = {slope}\n")


@pytest.fixture
def one(line, monkeypatch):
    """y = SLOPE a is measured as 4. The page is written without its figures, which take seconds."""
    line.write("study.toml", ONE)
    line.write("data.csv", "observable,value,error\ny,4,0.1\n")
    write_model(line.folder, 1)
    for module in (results, comparison):
        monkeypatch.setattr(
            module,
            "write_page",
            lambda page, folder, name="report.html", workers=None: (folder / name).touch() or [],
        )
    return line


@pytest.mark.parametrize("style", IMPORTS)
def test_two_files_never_share_a_module_and_an_edit_is_seen(tmp_path, style):
    path = list(sys.path)
    for slope in (1, 2):
        write_model(tmp_path / str(slope), slope, style)
    soft, stiff = (load_function(f"{slope}/model.py:predict", tmp_path) for slope in (1, 2))
    assert [function(1)["y"] for function in (soft, stiff, soft, stiff.resolve())] == [1, 2, 1, 2]
    write_model(tmp_path / "1", 3, style)
    assert load_function("1/model.py:predict", tmp_path)(1) == {"y": 3}
    assert sys.path == path
    assert "eos" not in sys.modules


def test_a_scripts_own_module_is_neither_used_nor_lost(tmp_path, monkeypatch):
    for slope in (1, 2):
        write_model(tmp_path / str(slope), slope)
    monkeypatch.syspath_prepend(tmp_path / "1")
    theirs = __import__("eos")
    assert load_function("2/model.py:predict", tmp_path)(1) == {"y": 2}
    assert sys.modules.pop("eos") is theirs


def test_variants_run_their_own_modules_and_one_called_default_replaces_nothing(one):
    write_model(one.folder / "stiff", 2)
    one.add('[variants.default]\nmodel.function = "stiff/model.py:predict"')
    assert one.cli("compare", one.study, "--out", one.out, "--jobs", 1, "--restart").returncode == 0
    table = pd.read_csv(one.out / "comparison.csv")
    assert dict(zip(table.variant, table["mean"], strict=True)) == pytest.approx(
        {"default (no variant)": 4, "default": 2}, abs=0.03
    )


def test_dask_workers_follow_an_edit_or_refuse(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "scripted.py").write_text("def twice(a): return 2 * a")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        workers = Workers(scheduler=cluster.scheduler_address)
        for slope, style in enumerate(["at the top"] * 2 + ["when called"] * 2):
            write_model(tmp_path, slope, style)
            assert workers.map(load_function("model.py:predict", tmp_path), [1]) == [{"y": slope}]
        twice = __import__("scripted").twice
        assert workers.map(twice, [1]) == [2]
        (tmp_path / "scripted.py").write_text("def twice(a): return a + a")
        with pytest.raises(calib.InputError, match="restart the workers"):
            workers.map(twice, [1])
    del sys.modules["scripted"]


@pytest.mark.parametrize("scripted", [False, True])
def test_a_checkpoint_is_not_resumed_after_its_table_has_changed(one, monkeypatch, scripted):
    table = np.repeat(np.arange(101)[:, None] / 10, 2, axis=1)
    np.savetxt(one.folder / "table.txt", table)
    one.write("data.csv", "observable,value,error\ny,4,0.01\n")
    one.write(
        "model.py",
        "import numpy as np\nTABLE = np.loadtxt(__file__[:-8] + 'table.txt')\n"
        "def predict(a):\n    return {'y': np.interp(a, *TABLE.T)}",
    )

    def run():
        if not scripted:
            return calib.load_study(one.study).run(one.out, jobs=1)
        data = calib.Data.from_errors(["y"], [4], 0.01)
        experiment = calib.Experiment(lambda a: {"y": np.interp(a, *table.T)}, data)
        return calib.Study(parameters={"a": calib.Uniform(0, 10)}, experiments=[experiment]).run(
            one.out, jobs=1
        )

    monkeypatch.setattr(sampling, "CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as interrupted:
        interrupted.setattr(results.Result, "save", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            run()
    table[40, 1] = 4.03
    np.savetxt(one.folder / "table.txt", table)
    assert run().marginals["a"].median == pytest.approx(3.9 + 0.1 / 1.3, abs=0.003)


def test_the_summary_lists_what_the_code_has_read(one):
    write_model(one.folder, 1, "from a package")
    assert one.run().returncode == 0
    assert set(one.summary()["inputs"]) == {"study.toml", "data.csv", "model.py", "physics/eos.py"}


def test_a_table_edited_during_a_run_is_refused(one):
    one.write("slope.txt", "1")
    one.write(
        "model.py", "def predict(a):\n    return {'y': float(open(__file__[:-8] + 'slope.txt').read()) * a}"
    )
    study = calib.load_study(one.study)

    def edit(fit):
        os.system(f"echo 2 > '{one.folder}/slope.txt'")
        study.experiments[0].model(a=1)

    with pytest.raises(calib.InputError, match=r"slope\.txt changed while in use"):
        calib.Study(parameters=study.parameters, experiments=study.experiments, checks={"edit": edit}).run(
            jobs=1
        )


def test_results_never_displace_an_input_or_an_edit(one):
    (one.folder / "data.csv").rename(one.folder / "samples.csv")
    one.edit("data.csv", "samples.csv")
    outcome = one.cli("run", one.study, "--out", one.folder)
    assert (outcome.returncode, "is an input" in outcome.stderr) == (2, True)
    assert (one.folder / "samples.csv").read_text().startswith("observable")

    assert one.run().returncode == 0
    one.write("out/parameters.tex", "mine")
    for seed in (1, 2):
        assert "parameters.new.tex" in one.run("--seed", seed).stderr
        assert (one.out / "parameters.tex").read_text() == "mine"
    one.write("out/summary.json", "mine")
    assert "has been edited" in one.run().stderr
    assert (one.out / "summary.json").read_text() == "mine"


@pytest.mark.long
def test_what_a_killed_run_left_is_removed_unless_it_is_still_running(one):
    left, theirs = one.out / ".partial-k3j_x9aa", one.out / ".partial-notes"
    theirs.mkdir(parents=True)
    with occupying(one.out):
        (left / "figures").mkdir(parents=True)
        done = subprocess.run(
            [sys.executable, "-m", "calib", "run", one.study, "--out", one.out], capture_output=True
        )
        assert (done.returncode, b"another run is using this folder" in done.stderr) == (2, True)
        assert left.exists()
    one.run()
    assert list(one.out.glob(".partial-*")) == [theirs]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("fopi]\nut00 = 0.4", "Did you mean 'ut0'"),
        ('fopi]\nfresh = "fresh.csv"', "need the cut ut0"),
        ('fopi]\nut0 = 0.4\nmeasurements = "absent.csv"', "need a run table"),
        ("pressure]", "needs a study of K0"),
        ("saturation]", "need a [mixture]"),
    ],
)
def test_check_finds_what_a_section_would_refuse(one, monkeypatch, section, message):
    one.add(f"[report.sections.{section}")
    monkeypatch.setattr(calib.Study, "analyse", None)
    for outcome in (one.cli("check", one.study), one.run()):
        assert (outcome.returncode, message in outcome.stderr) == (2, True), outcome.stderr


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[sampler]\nkind = "emcee"\nwalkers = 2', "at least 4 walkers"),
        ('[sampler]\nkind = "dynesty"', "[nested]"),
        ("[report.sections.fopi]\nut0 = 0.4", "v2n needs emulated columns"),
    ],
)
def test_check_finds_what_a_later_stage_would_refuse(line, monkeypatch, table, message):
    monkeypatch.setitem(sys.modules, "dynesty", None)
    line.use_runs()
    line.add(table)
    assert message in line.cli("check", line.study).stderr


@pytest.mark.long
def test_a_limit_on_file_size_is_no_crash(line):
    line.use_runs()
    command = [
        sys.executable,
        "-m",
        "calib",
        "emulate",
        line.study,
        "--out",
        line.folder / "stored.nc",
        "--jobs",
        "1",
    ]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", *command], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (2, "error: [Errno 27] File too large\n")
    assert not list(line.folder.glob("*stored.nc"))


def test_a_fault_in_drawing_keeps_the_posterior(line, monkeypatch):
    broken = Section("Broken", [Plot("broken", "", lambda figure: 1 / 0)])
    monkeypatch.setattr(results, "parameter_section", lambda findings, corner: broken)
    outcome = line.run("--jobs", 1)
    assert (outcome.returncode, "ZeroDivisionError" in outcome.stderr) == (2, True)
    assert calib.load_posterior(line.out / "posterior.nc")["a"].mean() == pytest.approx(1, abs=0.02)
    assert line.summary()["status"] == "pass"
    assert "could not be drawn" in (line.out / "report.html").read_text()


def test_log_likelihoods_get_a_bayes_factor_only_if_their_data_are_the_same(one):
    for name, value in (("here", 4), ("there", 5)):
        (one.folder / name).mkdir()
        one.write(f"{name}/value.txt", str(value))
        one.write(
            f"{name}/fit.py",
            "def fit(a):\n    return -50 * (a - float(open(__file__[:-6] + 'value.txt').read()))**2",
        )
    one.write("study.toml", ONE.partition("[model]")[0] + '[likelihood]\nfunction = "here/fit.py:fit"\n')
    one.add('[variants.there]\nlikelihood.function = "there/fit.py:fit"')
    one.add("[variants.narrow]\nparameters.a = { low = 0, high = 5 }")
    found = {name: study.run(jobs=1) for name, study in load_variants(one.study).items()}
    factors = comparison_table(found).set_index("variant").log_bayes_factor
    assert np.isnan(factors["there"])
    assert factors["narrow"] == pytest.approx(np.log(2), abs=0.1)
    assert comparison_table(found, same_data=True).log_bayes_factor[1] == pytest.approx(0, abs=0.1)

    scripted = {
        str(value): calib.Study(
            parameters={"a": calib.Uniform(0, 10)},
            log_likelihood=lambda a, value=value: -50 * (a - value) ** 2,
        ).run(jobs=1)
        for value in (4, 5)
    }
    assert comparison_table(scripted).log_bayes_factor.isna().all()
