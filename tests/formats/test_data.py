import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag

from calib import DataSource, InputError, read_data
from calib.core.settings import parse
from calib.formats.measurements.points import read_values
from calib.formats.tables.reader import read_table

CLEAN = "observable,value,error\nv2,-10,0.5\nyield,20,1\n"
PARTS = "observable,value,error_stat,error_sys,group,x\nv2,-10,0.3,0.4,A,1\nyield,20,0.6,0.8,A,3\n"
SAME = [
    CLEAN,
    PARTS,
    "Error;Value;Observable\n0,5;-10;v2\n1;20;yield\n",
    "# name value sigma\nv2 -10 0.5\nyield 20 1\n",
    ",value,err,source\nv2,-10,0.5,FOPI\nyield,20,1,KaoS\n",
    "observable,value,error\nv2,-10,5%\nyield,20,5 %\n",
    "observable,value,error [%]\nv2,-10,5\nyield,20,5\n",
    "observable,value,percent_error\nv2,-10,5\nyield,20,5\n",
    "observable,value,stat,error_sys_percent\nv2,-10,0.3,4\nyield,20,0.6,4\n",
    "observable,value,error_plus,error_minus\nv2,-10,0.7,-0.3\nyield,20,+1.5,0.5\n",
    "observable,value,stat +,stat -,sys_error\nv2,-10,0.4,0.2,0.4\nyield,20,1,-1,0\n",
    "observable,value,error_stat,error_sys,error_total\nv2,-10,0.3,0.4,0.5\nyield,20,0.6,0.8,1.0\n",
    "observable,value,error,x,x_error,pt,pt_err\nv2,-10,0.5,1,9,1,9\nyield,20,1,2,9,2,9\n",
    "v2,v2_error,yield,yield_error\n-10,0.5,20,1\n",
    "run,v2,yield,YIELD_ERROR,v2_error_up,v2_error_down\n7,-10,20,5%,0.6,0.4\n",
]


@pytest.fixture
def read(tmp_path):
    def read(text, matrix=None, **keys):
        (tmp_path / "data.csv").write_text(text)
        if matrix is not None:
            (tmp_path / "matrix.csv").write_text(matrix)
            keys["covariance"] = "matrix.csv"
        return read_data(parse(DataSource, {"file": "data.csv"} | keys), tmp_path)

    return read


def assert_clean(data):
    assert data.observables == ("v2", "yield")
    assert data.values.tolist() == [-10, 20]
    np.testing.assert_allclose(data.covariance, np.diag([0.25, 1]))


@pytest.mark.parametrize("text", SAME, ids=range(len(SAME)))
def test_every_shape_gives_the_same_measurements(read, text):
    assert_clean(read(text))


def test_measurements_in_memory():
    frame = pd.DataFrame({"observable": ["v2", "yield"], "value": [-10, 20], "error": [0.5, "5%"]})
    wide = {"v2": -10, "v2_error": 0.5, "yield": 20, "yield_error": 1}
    for source in (frame, frame.set_index("observable").rename_axis(None), wide, pd.Series(wide)):
        assert_clean(read_data(source))
        assert read_values(source) == {"v2": (-10, 0.5), "yield": (20, 1)}


def test_a_run_may_give_values_without_errors():
    np.testing.assert_equal(read_values({"observable": ["a"], "value": [1]}), {"a": (1, np.nan)})
    with pytest.raises(InputError, match=r"row 2.*'a' is listed twice"):
        read_values({"observable": ["a", "a"], "value": [1, 2]})


def test_correlated_errors(read):
    data = read(PARTS, labels={"sys": "scale"}, correlations={"scale": {"length": 2}})
    shared = 0.4 * 0.8 * np.exp(-0.5)
    np.testing.assert_allclose(data.covariance, [[0.25, shared], [shared, 1]])
    assert (data.groups, data.x.tolist()) == (("A", "A"), [1, 3])
    assert read(PARTS.replace("0.8", "-0.8"), correlations={"sys": {}}).covariance[0, 1] == pytest.approx(
        -0.32
    )


def test_names_from_a_pattern_and_several_files(tmp_path):
    for name, value in (("one", 1), ("two", 2)):
        (tmp_path / f"{name}.csv").write_text(f"x,value,error\n0.50,{value},1\n1.0,{value},1\n")
    tables = [{"file": "one.csv"}, {"file": "tw*.csv", "names": {"last": 1}}]
    source = parse(DataSource, {"tables": tables, "names": "v_{{2}}({x})", "group": "flow"})
    data = read_data(source, tmp_path)
    assert data.observables == ("v_{2}(0.5)", "v_{2}(1)", "last")
    assert (data.values.tolist(), set(data.groups)) == ([1, 1, 2], {"flow"})
    assert source.files(tmp_path) == [tmp_path / "one.csv", tmp_path / "two.csv"]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (SAME[11], "pass", "count once"),
        (SAME[4], "pass", "not used: source"),
        (SAME[12], "warn", "not used: x_error, pt, pt_err"),
        (PARTS.replace("0.8", ""), "warn", "an empty error was taken as zero ('sys' at yield)"),
    ],
)
def test_assumptions_come_back_as_notices(read, text, status, message):
    assert [each.status for each in read(text).notices if message in each.message] == [status]
    assert read(CLEAN).notices == ()


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        (CLEAN.replace("value", "valeu"), {}, "no column 'value'. Did you mean 'valeu'"),
        (CLEAN.replace("observable", "observabel"), {}, "Did you mean 'observabel'"),
        (PARTS.replace("error_sys", "eror_sys"), {}, "'eror_sys' looks misspelt"),
        (CLEAN.replace("error", "rel_error"), {}, "a fraction or a percentage"),
        (CLEAN.replace("yield", "v2"), {}, "line 3: 'v2' is listed twice, first in data.csv, line 2"),
        (CLEAN.replace("20", "").replace("0.5", "0"), {}, "(?s)line 2: the error.*line 3: the value"),
        (CLEAN.replace("0.5", "-0.5"), {}, "line 2, column 'error': an error is negative"),
        ("observable,value\nv2,1\n", {}, "Add a column `error`"),
        ("yield,yeild_error\n1,2\n", {}, "Did you mean 'yield'"),
        (PARTS, {"correlations": {"syst": {}}}, "Did you mean 'sys'"),
        (PARTS, {"labels": {"sys": "stat"}}, "the same label"),
        (PARTS, {"names": "{nmae}"}, "Did you mean 'name'"),
        (PARTS, {"variable": 1}, "for HEPData tables"),
        (PARTS, {"file": "*.dat"}, "no file matches"),
        (PARTS, {"file": []}, "'file' is required"),
        (PARTS, {"covariance": "m.csv", "correlations": {"sys": {}}}, "would have no effect"),
    ],
)
def test_faults_are_named(read, text, keys, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **keys)


@pytest.mark.parametrize(
    "matrix",
    [
        "0.25 0.2\n0.2 1\n",
        "# the covariance\n0.25,0.2\n0.2,1\n",
        ",0,1\n0,0.25,0.2\n1,0.2,1\n",
        "yield,v2\n1,0.2\n0.2,0.25\n",
        "# yield v2\n1 0.2\n0.2 0.25\n",
        "yield,1,0.2\nv2,0.2,0.25\n",
        ",v2,yield\nyield,0.2,1\nv2,0.25,0.2\n",
        "yield,v2,observable\n0.2,0.25,v2\n1,0.2,yield\n",
        ",v2,yield\nv2,0.25,\nyield,0.2,1\n",
        ",v2,other,yield\nv2,0.25,0,0.2\nother,0,1,0\nyield,0.2,0,1\n",
    ],
)
def test_a_matrix_in_any_form(read, matrix):
    np.testing.assert_allclose(read(CLEAN, matrix).covariance, [[0.25, 0.2], [0.2, 1]])


@pytest.mark.parametrize("matrix", ["1,0.4\n0.4,1\n", "100,40\n40,100\n"])
def test_a_correlation_matrix_is_declared(read, matrix):
    with pytest.raises(InputError, match='set covariance_is = "correlation"'):
        read(CLEAN, matrix)
    data = read(CLEAN, matrix, covariance_is="correlation")
    np.testing.assert_allclose(data.covariance, [[0.25, 0.2], [0.2, 1]])


def test_a_matrix_that_differs_from_the_errors_needs_its_meaning(read):
    matrix, given = "4,1\n1,9\n", np.array([[4, 1], [1, 9]])
    with pytest.raises(InputError, match=r"matrix.csv: the variance of 'v2' is 4, but its errors give 0.25"):
        read(CLEAN, matrix)
    np.testing.assert_allclose(read(CLEAN, matrix, covariance_is="total").covariance, given)
    np.testing.assert_allclose(
        read(CLEAN, matrix, covariance_is="extra").covariance, given + np.diag([0.25, 1])
    )
    np.testing.assert_allclose(read("v2,yield\n1,2\n", matrix).covariance, given)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ("1,0,0\n0,1,0\n0,0,1\n", "3 by 3 matrix, and there are 2"),
        ("0.25,0.2\n0.1,1\n", "matrix.csv, v2 with yield: the covariance is not symmetric"),
        ("0.25,0.6\n0.6,1\n", "not positive definite"),
        ("v2,yeild\n0.25,0\n0,1\n", "Did you mean 'yield'"),
        ("yield,v2,\n0.2,0.25,v2\n1,0.2,yield\n", "rows and columns differ"),
        ("v2\n0.25\n", "has no row for yield"),
        ("v2,yield\n0.25,nan\nnan,1\n", "line 2, column 'yield'.*missing"),
    ],
)
def test_faulty_matrices(read, matrix, cause):
    with pytest.raises(InputError, match=cause):
        read(CLEAN, matrix)


def test_jetscape_files_give_the_converted_measurements(shared):
    folder = shared / "data/jetscape_qhat"
    converted = read_data(folder / "data.csv")
    native = read_data(DataSource(file="Data_*.dat"), folder / "native")
    assert len(native) == len(converted) == 66
    native = native.select(converted.observables)
    assert native.fingerprint == converted.fingerprint
    assert (native.groups, native.x.tolist()) == (converted.groups, converted.x.tolist())


def test_jetscape_covariance_blocks(shared):
    folder = shared / "data/jetscape_qhat/native"
    data = read_data(DataSource(file="Data_*.dat", covariance="Covariance_*.dat"), folder)
    blocks = [np.loadtxt(path) for path in sorted(folder.glob("Covariance_*.dat"))]
    np.testing.assert_array_equal(data.covariance, block_diag(*blocks))


def test_a_jetscape_block_between_two_files(tmp_path):
    for name in "AB":
        (tmp_path / f"{name}.dat").write_text(
            "# Version 1.0\n# Label x y norm,low norm,high\n1 5 1 3\n2 6 2 2\n"
        )
    (tmp_path / "C.dat").write_text("# Version 1.0\n# Data1 A.dat\n# Data2 B.dat\n0.1 0.2\n0.3 0.4\n")
    data = read_data(DataSource(file=["A.dat", "B.dat"], covariance="C.dat", covariance_is="extra"), tmp_path)
    block = np.array([[0.1, 0.2], [0.3, 0.4]])
    np.testing.assert_allclose(data.covariance, np.block([[4 * np.eye(2), block], [block.T, 4 * np.eye(2)]]))


def test_files_as_their_authors_saved_them(shared):
    paths = sorted((shared / "data/dft").rglob("*.csv"))
    assert len(paths) >= 10
    for path in paths:
        labelled = path.name.startswith("satpoints")
        expected = pd.read_csv(path, comment="#", header=0 if labelled else None, encoding="utf-8-sig")
        table = read_table(path, ["first", "second"])
        np.testing.assert_allclose(table.matrix(table.numeric_names), expected.iloc[:, -2:], rtol=1e-12)


LONG = [f"y{row}" for row in range(90)]
LONG_MATRIX = 0.5 * np.eye(90) + 0.5 * np.exp(-np.abs(np.arange(90.0)[:, None] - np.arange(90)) / 7)


def long_data(tmp_path, matrix):
    (tmp_path / "data.csv").write_text("observable,value,error\n" + "".join(f"{n},1,1\n" for n in LONG))
    (tmp_path / "matrix.csv").write_text(matrix)
    return read_data(DataSource(file="data.csv", covariance="matrix.csv"), tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"sep": "\t"},
        {"sep": ";", "decimal": ","},
        {"quoting": 2},
        {"sep": " ", "header": False, "index": False},
    ],
)
def test_a_long_matrix_reads_as_a_short_one_does(tmp_path, keys):
    frame = pd.DataFrame(LONG_MATRIX, LONG, LONG)
    frame = frame if "header" in keys else frame.iloc[np.random.default_rng(0).permutation(90)]
    np.testing.assert_array_equal(long_data(tmp_path, frame.to_csv(**keys)).covariance, LONG_MATRIX)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("y80,", "#y80,", "89 rows for 90 columns"),
        ("y80,", "y80,3,", "line 82"),
        (",1.0,", ",inf,", "line 82, column 'y80'"),
        (",1.0,", ",1_0,", "line 82, column 'y80'"),
    ],
)
def test_a_fault_far_down_a_matrix_is_named(tmp_path, old, new, message):
    lines = pd.DataFrame(LONG_MATRIX, LONG, LONG).to_csv().splitlines(keepends=True)
    lines[81] = lines[81].replace(old, new)
    with pytest.raises(InputError, match=message):
        long_data(tmp_path, "".join(lines))
