"""Whatever a file holds, the readers give the right result or an InputError."""

import contextlib
import os
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from calib import DataSource, InputError, RunFiles, read_data, read_runs
from calib.formats.numbers import with_errors
from calib.formats.tables.reader import read_table, write_csv

EXAMPLES = int(os.environ.get("CALIB_TEST_EXAMPLES", 100))
seeded = settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FLOATS = st.floats(allow_nan=False)
PIECES = [
    *"\n\n\r,,;\t #\"'%-.019e[]{}:&*\0é",
    "nan",
    "inf",
    "1e999",
    "1e200",
    "_error",
    "value",
    "",
    " +",
    "# Data",
]
SAMPLES = {
    "long.csv": "observable,value,error_a,error_b_plus,error_b_minus,group,x\na,1,5%,1,2,g,1\nb,2,1,1,2,g,2\n",
    "wide.csv": "a,a_error,b,b_error\n1,0.5,2,0.25\n",
    "runs.dat": "# run a b b_error\n1 0.5 2 0.1\n2 1.5 3 0.2\n",
    "matrix.csv": ",a,b\na,0.25,0.1\nb,0.1,0.0625\n",
    "export.csv": "#: name: T\n#: Q,,,1\nx,x LOW,x HIGH,y,e +,e -\n1,0,2,3,1,-1\n\nx,z,e +,e -\n1,3,5%,-5%\n",
    "Data.dat": "# Version 1.0\n# XY PT R\n# Label x y s,low s,high\n1 2 3 4\n2 3 4 5\n",
    "Prediction.dat": "# Version 1.0\n# Data Data.dat\n1 2\n3 4\n",
    "Covariance.dat": "# Version 1.0\n# Data1 Data.dat\n# Data2 Data.dat\n12 1\n1 20\n",
    "table.yaml": "independent_variables: [{header: {name: x}, values: [{low: 0, high: 1}]}]\n"
    "dependent_variables:\n- header: {name: y}\n  qualifiers: [{name: q, value: 1}]\n"
    "  values: [{value: 1, errors: [{symerror: 1%}, {asymerror: {plus: 1, minus: -2}}]}]\n",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, text in SAMPLES.items():
        (folder / name).write_text(text)
    return folder


@settings(seeded, max_examples=4 * EXAMPLES)
@given(
    st.sampled_from(list(SAMPLES)),
    st.lists(
        st.tuples(st.integers(0, 250), st.sampled_from([0, 1, 1, 2, 8, 250]), st.sampled_from(PIECES)),
        max_size=4,
    ),
)
def test_a_mangled_file_gives_a_result_or_a_clear_error(folder, name, edits):
    text = SAMPLES[name]
    for place, length, piece in edits:
        place %= len(text) + 1
        text = text[:place] + piece + text[place + length :]
    (folder / (mangled := f"mangled-{name}")).write_text(text, encoding="utf-8")
    for read in (
        lambda: read_data(mangled, folder),
        lambda: read_data(
            DataSource(file="Data.dat" if "Cov" in name else "wide.csv", covariance=mangled), folder
        ),
        lambda: read_runs(mangled, ["a"], folder=folder),
        lambda: read_runs(RunFiles(design="runs.dat", outputs=mangled), ["a"], folder=folder),
    ):
        try:
            assert read().observables
        except InputError as error:
            assert str(folder) in str(error)


@seeded
@given(st.binary(max_size=60), st.sampled_from(["csv", "csv.gz", "xlsx", "yaml", "json"]))
def test_any_bytes_give_a_result_or_a_clear_error(folder, content, suffix):
    (path := folder / f"any.{suffix}").write_bytes(content)
    with pytest.raises(InputError) as refusal:
        read_data(path)
    assert str(path) in str(refusal.value.file)
    assert len(refusal.value.cause.split()) > 1


@seeded
@given(
    st.integers(1, 4).flatmap(
        lambda n: st.lists(st.lists(FLOATS, min_size=n, max_size=n), min_size=1, max_size=4)
    ),
    st.sampled_from([(",", "."), (", ", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), ("  ", ".")]),
    st.sampled_from(["", "# ", "\ufeff", "Some runs of the model\n\n", "# 1, 2; 3\n"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.booleans(),
)
def test_a_table_in_any_dialect_is_never_misread(folder, rows, marks, top, end, trailing):
    (separator, decimal), names = marks, "abcd"[: len(rows[0])]
    cells = [names, *([repr(value).replace(".", decimal) for value in row] for row in rows)]
    text = top + "".join(separator.join(row) + separator * trailing + end for row in cells)
    (folder / "dialect.txt").write_bytes(text.encode())
    # One column has no separator, and a comma before three digits may group thousands.
    ambiguous = decimal == "," and (len(names) == 1 or re.search(r",\d{3}(?!\d)", text))
    ambiguous = ambiguous or (separator == ";" and re.search(r"[1-9]\d*\.\d{3}(?!\d)", text))
    with contextlib.suppress(InputError) if ambiguous else contextlib.nullcontext():
        assert read_table(folder / "dialect.txt").matrix(names).tolist() == rows


NAMES = st.text(
    st.sampled_from("ab1.,;\t \"'#=+-@%[]()\nπ") | st.characters(categories=["L", "P", "S"]),
    min_size=1,
    max_size=6,
)


@seeded
@given(
    st.dictionaries(
        NAMES.map(lambda name: unicodedata.normalize("NFC", name).strip() or "a"),
        st.floats(),
        min_size=1,
        max_size=4,
    )
)
def test_what_is_written_reads_back(folder, row):
    write_csv(folder / "written.csv", {name: [value, 0.5] for name, value in row.items()})
    table = read_table(folder / "written.csv")
    assert table.names == tuple(row)
    np.testing.assert_equal(table.matrix(row), [list(row.values()), [0.5] * len(row)])


@seeded
@given(st.floats(-1e12, 1e12), st.floats(1e-3, 1e12), st.integers(-200, 200))
def test_a_quoted_number_is_within_a_twentieth_of_its_error(value, error, power):
    value, error = value * 10.0**power, error * 10.0**power
    body, _, exponent = with_errors(value, error).replace("−", "-").partition("e")
    shown = [float(f"{part}e{exponent or 0}") for part in body.strip("()").split(" ± ")]
    assert shown == pytest.approx([value, error], abs=0.051 * error + 1e-14 * abs(value))
