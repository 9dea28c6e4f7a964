import tomllib

import numpy as np
import pandas as pd
import pytest

from calib import InputError, RunFiles, read_runs
from calib.formats.runs.reader import numeric_columns, open_runs, run_files

TABLE = "a,b,y,z,y_error,z_error\n1,4,10,-40,1,2\n2,5,20,-50,2,2.5\n3,6,30,-60,3,3\n"
DESIGN = "a,b\n1,4\n2,5\n3,6\n"
OUTPUTS = "y,z\n10,-40\n20,-50\n30,-60\n"
ERRORS = "z,y\n2,1\n2.5,2\n3,3\n"


@pytest.fixture
def read(tmp_path):
    def read(design, outputs=None, errors=None, observables=None, **keys):
        for name, text in {"design": design, "outputs": outputs, "errors": errors}.items():
            if text is not None:
                (tmp_path / f"{name}.csv").write_text(text)
                keys[name] = f"{name}.csv"
        return read_runs(RunFiles(**keys), ["a", "b"], observables, tmp_path)

    return read


def assert_expected(runs):
    assert sorted(runs.observables) == ["y", "z"]
    runs = runs.select(["y", "z"])
    assert runs.inputs.tolist() == [[1, 4], [2, 5], [3, 6]]
    assert runs.outputs.tolist() == [[10, -40], [20, -50], [30, -60]]
    np.testing.assert_allclose(runs.errors, [[1, 2], [2, 2.5], [3, 3]])


def test_any_order_with_bookkeeping_and_errors_in_any_form(read):
    assert_expected(read(TABLE))
    runs = read(
        ",Run ID,Z_ERROR,z,b,y_error_plus,y_error_minus,y,a,seed,events,node\n"
        "0,r1,5%,-40,4,1.5,-0.5,10,1,7,100,n01\n"
        "1,r2,5%,-50,5,3,1,20,2,8,100,n02\n"
        "2,r3,5 %,-60,6,3,3,30,3,9,100,n03\n"
    )
    assert_expected(runs)
    assert "Run ID, seed, events, node" in runs.notices[0].message
    assert_expected(
        read(
            "a,b,y,z,y_err_stat,y_err_sys,z_error [%]\n1,4,10,-40,.6,.8,5\n2,5,20,-50,2,,5\n3,6,30,-60,0,3,5"
        )
    )


def test_a_dataframe(tmp_path):
    (tmp_path / "runs.csv").write_text(TABLE)
    assert_expected(read_runs(pd.read_csv(tmp_path / "runs.csv"), ["a", "b"]))
    assert list(numeric_columns(open_runs("runs.csv", tmp_path, ()))) == ["a", "b", "y", "z"]
    opened = open_runs({"seed": [1], "index": [2], "y": [3]}, tmp_path, ["index"])
    assert list(numeric_columns(opened, known=["index"])) == ["index", "y"]
    assert run_files("book.xlsx#runs", tmp_path) == [tmp_path / "book.xlsx"]


def test_missing_outputs_stay_nan_with_their_line(read):
    runs = read("# runs\na,b,y,z,y_error\n1,4,,1,\n\n2,5,20,inf,2\n")
    np.testing.assert_equal(runs.outputs, [[np.nan, 1], [20, np.nan]])
    np.testing.assert_equal(runs.errors, [[np.nan, np.nan], [2, np.nan]])
    assert runs.labels == ("line 3", "line 5")


def test_only_the_wanted_columns_are_read(read):
    runs = read("a,b,y,z,events,fit_error\n1,4,10,***,5,1\n2,5,20,7,6,2\n", observables=["events", "y"])
    assert runs.outputs.tolist() == [[5, 10], [6, 20]]
    assert runs.errors is None


def test_a_column_that_only_sounds_like_an_error_is_an_observable(read):
    runs = read("a,b,fit_error,fit_error_error\n1,4,10,1\n", observables=["fit_error"])
    assert (runs.outputs.item(), runs.errors.item()) == (10, 1)
    assert read("a,b,y,fit_error\n1,4,10,1\n").observables == ("y", "fit_error")


def test_separate_files(read):
    assert_expected(read(DESIGN, OUTPUTS, ERRORS))
    assert_expected(read(DESIGN, OUTPUTS, ERRORS.replace("z,y", "z_error,y_error")))
    assert_expected(read(TABLE.replace("a", "A+C").replace("y", "old"), rename={"A+C": "a", "old": "y"}))
    assert_expected(read(DESIGN[4:], OUTPUTS, ERRORS, columns={"design.csv": ["a", "b"]}))


def test_separate_files_are_joined_by_run_id(read):
    design = "run,a,b\n001,1,4\n002,2,5\n010,3,6\n"
    outputs = "RUN,a,y,z\n10,3,30,-60\n1,1,10,-40\n2,2,20,-50\n"
    assert_expected(read(design, outputs, "run,a,y,z\n2,2.0,2.0000001,2.5\n10,3,3,3\n1,1,1,2\n"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([TABLE.replace("a,", "A,")], "no column for the parameter 'a'. Did you mean 'A'"),
        ([TABLE.replace("2,5,", "2,,")], "line 3, column 'b': the value is missing"),
        (
            [TABLE.replace("20", "****").replace(",2.5", ",big")],
            r"(?s)line 3, column 'y'.*'z_error': 'big' is not",
        ),
        ([TABLE.replace("-", "~")], "column 'z': '~40' is not a number"),
        (["a,b,yield,yeild_error\n1,2,3,4\n"], "Did you mean 'yield'"),
        (["a,b,y,y_error_rel\n1,2,3,0.1\n"], "a fraction or a percentage"),
        (["a,b,y,y_error_plus\n1,2,3,0.1\n"], "one for each side"),
        (["run,a,b,y\n1,1,2,3\nTotal,1,2,3\n"], "line 3.*summary"),
        ([DESIGN], "no column of numbers besides the parameters"),
        ([DESIGN[4:], OUTPUTS], "without column names"),
        ([DESIGN, OUTPUTS[:-7]], "outputs.csv: has 2 runs, but design.csv has 3"),
        ([DESIGN, "a,y\n1,10\n3,30\n2,20\n"], "outputs.csv, line 3, column 'a'.*another value"),
        (["id,a,b\n1,1,4\n2,2,5\n", "id,y\n1,10\n3,30\n"], "line 3, column 'id': this run is not in design"),
        (["id,a,b\n1,1,4\n2,2,5\n", "id,y\n1,10\n"], "line 3, column 'id': this run is not in outputs"),
        (["id,a,b\n1,1,4\n2,2,5\n", "id,y\n1,10\n1,30\n"], "occurs twice"),
        (["id,a,b\n1,1,4\n2,2,5\n", "run,y\n2,20\n1,10\n"], "give them one name"),
        ([DESIGN, OUTPUTS, ERRORS.replace("y", "Y2")], "'Y2' belongs to none of the outputs"),
        ([TABLE, None, ERRORS], "design.csv gives the errors of 'z' too"),
    ],
)
def test_faults_are_named(read, files, cause):
    with pytest.raises(InputError, match=cause):
        read(*files)


@pytest.mark.parametrize(
    ("folder", "parameters"), [("jetscape_pbpb", 17), ("jetscape_qhat", 5), ("imqmd_spectra", 4)]
)
def test_real_run_tables_agree_with_pandas(shared, folder, parameters):
    path = shared / "data" / folder / "runs.csv"
    frame = pd.read_csv(path)
    runs = read_runs(path, list(frame.columns[:parameters]))
    errors = [name for name in frame.columns if name.lower().endswith("_error")]
    assert list(runs.observables) == [name for name in frame.columns[parameters:] if name not in errors]
    np.testing.assert_allclose(runs.outputs, frame[list(runs.observables)], rtol=1e-12)
    if errors:
        np.testing.assert_allclose(runs.errors, frame[errors], rtol=1e-12)


def test_jetscape_files_give_the_converted_run_table(shared):
    folder = shared / "data/jetscape_qhat"
    parameters = list(tomllib.loads((folder / "study.toml").read_text())["parameters"])
    converted = read_runs(folder / "runs.csv", parameters)
    files = RunFiles(
        design="Design.dat",
        outputs="Prediction_*.dat",
        rename={"A+C": "A_plus_C", "A/(A+C)": "A_over_A_plus_C"},
    )
    native = read_runs(files, parameters, folder=folder / "native")
    assert sorted(native.observables) == sorted(converted.observables)
    assert native.select(converted.observables).fingerprint == converted.fingerprint
    assert len(run_files(files, folder / "native")) == 13


def test_jetscape_files_must_belong_together(tmp_path):
    (tmp_path / "D.dat").write_text("# Version 1.0\n# Parameter a b\n1 4\n2 5\n3 6\n")
    (tmp_path / "Data.dat").write_text("# Version 1.0\n# XY PT RAA\n# Label xmin xmax y\n1 2 0.5\n2 4 0.6\n")
    top = "# Version 1.0\n# Data Data.dat\n# Design D.dat\n"
    (tmp_path / "P.dat").write_text(f"{top}10 20 30\n-40 -50 -60\n")
    (tmp_path / "E.dat").write_text(f"{top}1 2 3\n2 2.5 3\n")
    files = RunFiles(
        design="D.dat", outputs="P.dat", errors="E.dat", names="{bin}", rename={"1to2": "y", "2to4": "z"}
    )
    assert_expected(read_runs(files, ["a", "b"], folder=tmp_path))
    (tmp_path / "other.dat").write_text((tmp_path / "D.dat").read_text())
    with pytest.raises(InputError, match=r"was made for D.dat"):
        read_runs(files.model_copy(update={"design": "other.dat"}), ["a", "b"], folder=tmp_path)
    (tmp_path / "P.dat").write_text(f"{top}10 -40\n20 -50\n30 -60\n")
    with pytest.raises(InputError, match=r"has 3 rows, but Data.dat has 2 points"):
        read_runs(files, ["a", "b"], folder=tmp_path)
