import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from inference import targets

from calib import InputError, Normal, Parameters, SamplerSettings, read_checkpoint, sample
from calib.inference.checkpoint import Checkpoint
from calib.inference.sampling import sample as sample_module

PROBLEM = targets.linear(2)
SHORT = SamplerSettings(ess=100, r_hat=1.05)


def run(path=None, settings=SHORT, seed=3, problem=PROBLEM):
    return sample(problem.parameters, problem.likelihood, settings, seed=seed, checkpoint=path)


def interrupt(monkeypatch, rounds, *arguments, **keywords):
    """Stop a run as soon as it has stored this round."""
    save = Checkpoint.save

    def save_and_stop(self, state):
        if state.rounds >= rounds:
            save(self, state)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sample_module, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Checkpoint, "save", save_and_stop)
        run(*arguments, **keywords)


def assert_same(first, second):
    np.testing.assert_array_equal(first.chains, second.chains)
    assert (first.diagnostics, first.evidence) == (second.diagnostics, second.evidence)


@pytest.mark.parametrize(
    ("kind", "rounds"), [("auto", 2), ("auto", 5), ("hmc", 6), ("emcee", 3), ("metropolis", 4)]
)
def test_a_resumed_run_gives_the_numbers_of_an_unbroken_one(kind, rounds, tmp_path, monkeypatch):
    path, settings = tmp_path / "checkpoint.nc", SHORT.model_copy(update={"kind": kind})
    interrupt(monkeypatch, rounds, path, settings)
    partial = read_checkpoint(path)
    assert partial.names == ("x0", "x1")
    assert not partial.diagnostics.converged
    whole = run(None, settings)
    monkeypatch.setattr(sample_module, "survey", None)
    assert_same(run(path, settings), whole)


def test_changed_inputs_are_refused_and_the_work_is_kept(tmp_path, monkeypatch):
    path, likelihood, entries = tmp_path / "checkpoint.nc", PROBLEM.likelihood, PROBLEM.parameters.entries
    interrupt(monkeypatch, 2, path)
    stored = path.read_bytes()
    other_model = replace(likelihood, model=replace(likelihood.model, matrix=1.001 * likelihood.model.matrix))
    changes = [
        ("seed", {"seed": 4}),
        ("settings", {"settings": SamplerSettings(kind="emcee")}),
        (
            "data",
            {"problem": replace(PROBLEM, likelihood=likelihood.with_values(likelihood.data.values + 0.1))},
        ),
        ("values that the model", {"problem": replace(PROBLEM, likelihood=other_model)}),
        ("priors", {"problem": replace(PROBLEM, parameters=Parameters({**entries, "x0": Normal(0, 1.01)}))}),
        ("priors", {"problem": replace(PROBLEM, parameters=Parameters(dict(reversed(entries.items()))))}),
    ]
    for cause, change in changes:
        with pytest.raises(InputError, match=f"checkpoint.nc: holds an unfinished run.*{cause}"):
            run(path, **change)
    assert path.read_bytes() == stored

    labelled = Parameters({**entries, "x0": Normal(0, 1, label="$x$")})
    assert_same(run(path, problem=replace(PROBLEM, parameters=labelled)), run())


def test_a_finished_run_is_neither_lengthened_nor_in_the_way(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint.nc"
    first = run(path)
    assert not path.exists()
    interrupt(monkeypatch, 2, path)
    run(path)
    assert_same(run(path), first)
    assert_same(run(path, seed=4), run(seed=4))


def test_a_damaged_checkpoint_is_named(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint.nc"
    interrupt(monkeypatch, 2, path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"checkpoint\.nc"):
        run(path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_can_be_read_while_it_writes_and_resumed_after_kill_9(tmp_path, root):
    path = tmp_path / "checkpoint.nc"
    script = f"""
import sys
sys.path.insert(0, {str(root / "tests")!r})
from inference.targets import linear
from calib.inference.sampling import sample
sample.CHECKPOINT_SECONDS = 0
problem, settings = linear(2), sample.SamplerSettings(kind="metropolis", ess=4000)
sample.sample(problem.parameters, problem.likelihood, settings, seed=3, checkpoint={str(path)!r})
"""
    seen = set()
    with subprocess.Popen([sys.executable, "-c", script]) as writer:
        while len(seen) < 3 and writer.poll() is None:
            if path.exists():
                seen.add(read_checkpoint(path).diagnostics.evaluations)
            time.sleep(0.05)
        writer.kill()
    assert writer.returncode == -signal.SIGKILL
    settings = SamplerSettings(kind="metropolis", ess=4000)
    assert_same(run(path, settings), run(None, settings))
