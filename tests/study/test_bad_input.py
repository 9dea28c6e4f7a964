"""Bad input gets status 2 and a message with its place and cause."""

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import calib
from calib.study.file import loading

A = 'a = { prior = "uniform", low = 0, high = 2 }'


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("study.toml", "seed = 1", "seed = ", ["study.toml", "line 2"]),
        ("study.toml", "seed = 1", "sead = 1", ["study.toml", "'sead'", "'seed'"]),
        ("study.toml", "low = 0, high = 2", "low = 2, high = 0", ["parameters.a", "below"]),
        ("study.toml", A, 'a = { prior = "nromal", mean = 0, sd = 1 }', ["parameters.a", "'normal'"]),
        ("study.toml", A, 'a = { prior = "normal", mean = 0, sd = -1 }', ["parameters.a", "sd"]),
        ("study.toml", A, 'a = { prior = "normal", mean = 0 }', ["parameters.a", "needs sd"]),
        ("study.toml", A, 'a = { prior = "scipy.gamma", a = 2, scale = -1 }', ["parameters.a", "gamma"]),
        ("study.toml", A, 'a = { prior = "scipy.poisson", mu = 2 }', ["parameters.a", "continuous"]),
        ("study.toml", A, 'a = { low = "0", high = 2 }', ["parameters.a", "number"]),
        ("study.toml", A, "a = {}", ["parameters.a", "no prior"]),
        ("study.toml", A, A + "\nc = { low = 0, high = 1 }", ["parameters.c", "takes"]),
        ("study.toml", A, 'a = { prior = "posterior", file = "study.toml" }', ["parameters.a", "in turn"]),
        ("study.toml", "a = {", "aa = {", ["model.py", "'a'", "'aa'"]),
        ("study.toml", ":predict", ":predikt", ["model.py", "'predict'"]),
        ("study.toml", "[data]", 'runs = "runs.csv"\n[data]', ["model", "exactly one"]),
        ("study.toml", "data.csv", "absent.csv", ["absent.csv"]),
        ("study.toml", '"data.csv"', '"data.csv"\nhold_out = ["z*"]', ["data.hold_out", "'z*'"]),
        ("study.toml", "[data]", '[discrepancy]\nsize = "s"\n[data]', ["discrepancy.size", "'s'"]),
        ("data.csv", "y_3,", "Y_3,", ["data.csv", "'Y_3'", "'y_3'"]),
        ("data.csv", "1.4,0.1", "1.4,0", ["data.csv", "zero"]),
        ("model.py", "a + b * t", "a + b * tt", ["model.py", "line 2", "NameError"]),
        ("model.py", "a + b * t", "a.mean() + b * t", ["model.py", "axis"]),
        ("model.py", "a + b * t", "a[:2]", ["model.py", "shape"]),
        ("model.py", "a + b * t", "a * float('nan')", ["model.py", "NaN"]),
    ],
)
def test_message(line, file, old, new, expected):
    line.edit(old, new, file)
    outcome = line.run()
    assert outcome.returncode == 2
    assert all(part in outcome.stderr for part in expected), outcome.stderr
    assert not line.out.exists()


def test_check_finds_every_problem_at_once(line):
    line.use_runs()
    assert line.cli("check", line.study).returncode == 0
    line.edit("low = 0, high = 2", "low = 2, high = 0")
    line.edit("low = -1, high = 1", "low = -9, high = 1")
    line.edit("y_3,", "y3,", "data.csv")
    line.add("[sampler]\nesss = 10")
    outcome = line.cli("check", line.study)
    assert outcome.returncode == 2
    assert all(part in outcome.stderr for part in ("parameters.a", "parameters.b", "'y3'", "'esss'")), (
        outcome.stderr
    )


def test_a_misspelt_parameter_gets_the_nearest_column(line):
    line.use_runs(lambda table: table.rename(columns={"a": "alpha"}))
    line.edit("a = {", "alpah = {")
    assert "Did you mean 'alpha'?" in line.run().stderr


def test_emulate_does_not_overwrite_another_kind_of_file(line):
    line.use_runs()
    before = (line.folder / "runs.csv").read_bytes()
    assert line.cli("emulate", line.study, "--out", line.folder / "runs.csv").returncode == 2
    assert (line.folder / "runs.csv").read_bytes() == before


KEYS = (
    "prior low high mean sd mu sigma value a b uniform normal lognormal loguniform scipy.gamma scipy.norm "
    "posterior file function runs kind options size hold_out ignore parameters ess model data data.csv pressure"
)
WORDS = st.sampled_from(KEYS.split())
VALUES = st.recursive(
    WORDS | st.text(max_size=3) | st.floats() | st.integers(-(2**63), 2**63) | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=6,
)
TABLES = "parameters model data sampler discrepancy emulator likelihood derived report experiments variants mixture"


@settings(
    max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(table=st.sampled_from(TABLES.split() + ["parameters"] * 4), key=WORDS, value=VALUES)
def test_any_study_file_gives_a_study_or_a_clear_error(line, monkeypatch, table, key, value):
    content = calib.core.settings.read_toml(line.study)
    content.setdefault(table, {})["a" if table == "parameters" else key] = value
    monkeypatch.setattr(loading, "read_toml", lambda path: content)
    try:
        assert isinstance(calib.load_study(line.study).check(), list)
    except calib.InputError as error:
        assert str(line.folder) in str(error)
