"""Running, drawing or comparing again loses nothing, and vouches for nothing stale."""

import threading

import numpy as np
import pytest

import calib
from calib.core.files import file_hash
from calib.formats.stored.posterior import load_observations
from calib.results import result as results
from calib.results.publishing import occupying
from calib.workflows import comparison

STUDY = '[parameters]\na = { low = 0, high = 10 }\n[sampler]\ness = 200\n[data]\nfile = "data.csv"\n[model]\n'
MODEL = """
def predict(a): return {"y": a}
def twice(a): return {"y": 2 * a}
def more(a): return {"b": 2 * a}
"""


@pytest.fixture
def one(line, monkeypatch):
    """y = a is measured as 4. The page is written without its figures, which take seconds."""
    line.write("study.toml", STUDY + 'function = "model.py:predict"\n')
    line.write("model.py", MODEL)
    line.write("data.csv", "observable,value,error\ny,4,0.1\n")
    for module in (results, comparison):
        monkeypatch.setattr(
            module,
            "write_page",
            lambda page, folder, name="report.html", workers=None: (folder / name).touch() or page.sections,
        )
    return line


def report(one):
    return one.cli("report", one.study, "--out", one.out, "--jobs", 1)


def test_drawing_or_saving_again_leaves_the_exports_as_they_are(one):
    one.add('[derived]\nfunction = "model.py:more"')
    one.run("--jobs", 1)

    def exports(folder):
        paths = [*folder.glob("getdist/*"), folder / "samples.csv", folder / "parameters.tex"]
        return {path.name: path.read_text() for path in paths}

    before = exports(one.out)
    assert "b*" in before["chains.paramnames"]
    assert report(one).returncode == 0
    calib.load_result(one.out).save(one.folder / "copy")
    assert exports(one.out) == exports(one.folder / "copy") == before


@pytest.mark.parametrize(
    ("model", "mended", "vectorised"),
    [
        ("if a > 9.7: raise ValueError('gave up')\n    return {'y': (a - 6) ** 2}", "a > 10", "false"),
        ("return {'y': (a - 6) ** 2 + 50 * (a > 9.7) * (a < 9.73)}", "a > 10", "true"),
    ],
)
def test_report_refuses_a_model_that_was_mended_in_a_corner(one, model, mended, vectorised):
    one.write("model.py", f"def predict(a):\n    {model}\n")
    one.add(f"vectorised = {vectorised}")
    one.run("--jobs", 1)
    summary = one.summary()
    one.edit("a > 9.7", mended, "model.py")
    done = report(one)
    assert (done.returncode, "edited since: model.py" in done.stderr) == (2, True)
    assert one.summary() == summary


def test_report_keeps_the_hash_of_the_code_that_was_sampled(one):
    one.run("--jobs", 1)
    sampled = file_hash(one.folder / "model.py")
    for remark in "# one", "# two":
        one.write("model.py", MODEL + remark)
        assert "model.py has been edited since the run" in report(one).stderr
        assert one.summary()["inputs"]["model.py (as sampled)"] == sampled


def test_a_folder_in_use_is_refused_to_a_run_and_to_a_report(one):
    one.run("--jobs", 1)
    summary, held, done = one.summary(), threading.Event(), threading.Event()

    def other_run():
        with occupying(one.out):
            held.set()
            done.wait(60)

    threading.Thread(target=other_run).start()
    held.wait(60)
    outcomes = one.run("--seed", 2), report(one)
    done.set()
    assert all("another run is using this folder" in outcome.stderr for outcome in outcomes)
    assert one.summary() == summary


def test_a_comparison_without_an_average_retires_the_old_one(one):
    one.add('[variants.two]\nmodel.function = "model.py:twice"')
    compare = ("compare", one.study, "--out", one.out, "--jobs", 1)
    one.cli(*compare, "--average", "evidence")
    old = (one.out / "average/summary.json").read_text()
    one.edit("variants.two", "variants.other")
    said = one.cli(*compare).stderr
    assert "has moved to" in said
    assert "two is from an earlier run" in said
    assert not (one.out / "average/summary.json").exists()
    assert (one.out / "average/earlier/1/summary.json").read_text() == old


def test_a_quick_models_log_likelihoods_match_the_posterior_draw_for_draw(one):
    one.edit("ess = 200", "ess = 3000")
    one.run("--jobs", 1)
    posterior, observed = (
        calib.load_posterior(one.out / "posterior.nc"),
        load_observations(one.out / "posterior.nc"),
    )
    assert len(posterior.draws) > 2000
    np.testing.assert_allclose(observed.log_likelihood.sum(axis=-1), posterior.log_likelihood)
