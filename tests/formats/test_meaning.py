"""What a column means follows from its name or a key, and each remedy leads to the right number."""

import json
import re
import tomllib

import numpy as np
import pytest
import yaml

from calib import Data, DataSource, InputError, RunFiles, load_posterior, read_data, read_runs
from calib.core.settings import parse
from calib.formats.measurements.points import read_values
from calib.formats.runs.reader import numeric_columns, open_runs, run_files
from calib.formats.tables.reader import read_table
from calib.formats.tables.sources import MAX_BYTES, MAX_CELLS, MAX_POINTS
from calib.workflows.starter import study_for_runs

close = np.testing.assert_allclose


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else yaml.dump(content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name

    return save


@pytest.fixture
def read(save, tmp_path):
    def read(content, name="data.csv", **keys):
        return read_data(parse(DataSource, {"file": save(name, content)} | keys), tmp_path)

    return read


@pytest.fixture
def runs(tmp_path):
    return lambda parameters, **keys: read_runs(parse(RunFiles, keys), parameters, folder=tmp_path)


def said(read):
    return " ".join(notice.message for notice in read.notices)


def hepdata(name, values, axes, **header):
    def cell(given):
        return (
            dict(zip(("low", "high"), given, strict=True)) if isinstance(given, tuple) else {"value": given}
        )

    values = [value if isinstance(value, dict) else {"value": value} for value in values]
    return {
        "independent_variables": [
            {"header": {"name": "x"}, "values": list(map(cell, axis))} for axis in axes
        ],
        "dependent_variables": [{"header": {"name": name, **header}, "values": values}],
    }


def point(value, **errors):
    return {"value": value, "errors": [{"label": label, "symerror": size} for label, size in errors.items()]}


ERRORS = [
    ({"error_stat": 3, "error_total": 5}, 5),
    ({"error_stat": 0.3, "error_sys": 0, "error_total": 0.3}, 0.3),
    ({"error_stat": 0.1, "error_sys": 0.1, "error_tot": 0.1}, 0.1),
    ({"error_other": 0.1, "error_lumi": 0.07, "error_eff": 0.08}, np.sqrt(0.0213)),
    ({"error": 3, "error_sys": 4}, 5),
    ({"error_feed_down": 1, "error_pile_up": 2, "error_branching_fraction": 2}, 3),
    ({"error_pile_up_plus": 1, "error_pile_up_minus": 3}, 2),
    ({"error_up_sys": 1, "error_down_sys": 3}, 2),
    ({"error (%)": 5}, 10),
    ({"error": "5%"}, 10),
    ({"error (stat)": 3, "error (sys)": 4}, 5),
    ({"error (68% CL)": 5}, 5),
    ({"error_68%": 5}, 5),
    ({"error [1 sigma]": 5}, 5),
    ({"error_percent (68.3% C.L.)": 5}, 10),
    ({"error_sys1%": 5}, 10),
    ({"error_35Cl": 5}, 5),
    ({"error (95% CL)": 5}, "one standard deviation is needed"),
    ({"error_CL90": 5}, "one standard deviation is needed"),
    ({"error_sys_2sigma": 5}, "one standard deviation is needed"),
    ({"error_norm_5%": 5}, "neither a unit nor a confidence level"),
    ({"error [10^-3]": 5}, "value in no unit"),
    ({"error_stat": 3, "error_sys": 4, "error_stat_sys": 5}, 5),
    ({"error_stat": 3, "error_sys": 4, "error_stat+syst": 5, "error_lumi": 12}, 13),
    ({"error_stat": 3, "error_sys": 4, "error_stat_sys": 5, "error_lumi": 12, "error_total": 13}, 13),
    ({"error_stat_sys": 5, "error_sys_lumi": 1}, "may include"),
    ({"error": 0.5, "error_stat": 0.3, "error_sys": 0.4}, "end its name in _total"),
    ({"error": 0.1, "error_lumi": 0.07, "error_eff": 0.08}, "give it a label"),
    ({"error_stat": 1, "error_sys_total": 5, "error_sys_a": 3, "error_sys_b": 4}, "may include"),
    ({"error_total": 1, "error_lumi": 5}, "less than its parts"),
    ({"error_sys_up": 1, "error_syst_down": 3}, "one for each side"),
    ({"error_fraction": 0.05}, "fraction or a percentage"),
]


@pytest.mark.parametrize(("errors", "expected"), ERRORS, ids=range(len(ERRORS)))
def test_every_reader_takes_error_columns_alike(errors, expected):
    long = {"observable": "y", "value": -200, **errors}
    wide = {"y": -200} | {f"y_{name}": size for name, size in errors.items()}
    for error in (
        lambda: read_data(long).errors.item(),
        lambda: read_data(wide).errors.item(),
        lambda: read_values(long)["y"][1],
        lambda: read_values(wide)["y"][1],
        lambda: read_runs({"a": 1} | wide, ["a"]).errors.item(),
    ):
        if isinstance(expected, str):
            with pytest.raises(InputError, match=expected):
                error()
        else:
            assert error() == pytest.approx(expected)


def test_a_shared_percentage_has_the_sign_of_its_value(read):
    values, keys = np.array([-0.3, 0.2]), {"correlations": {"norm": {"within": "all"}}}
    top = "observable,value,error_stat,error_norm"
    for data in (
        read(f"{top}\na,-0.3,0.002,10%\nb,0.2,0.002,10%\n", **keys),
        read(f"{top}_percent\na,-0.3,0.002,10\nb,0.2,0.002,10\n", **keys),
        read(f"{top}_plus,error_norm_minus\na,-0.3,0.002,10%,10%\nb,0.2,0.002,10%,10%\n", **keys),
        read(f"{top}\na,-0.3,0.002,10\nb,0.2,0.002,10\n", percent=["norm"], **keys),
        read(
            hepdata("y", [point(y, stat=0.002, norm="10%") for y in (-0.3, 0.2)], [[1, 2]]), "t.yaml", **keys
        ),
    ):
        close(data.covariance, 0.002**2 * np.eye(2) + 0.01 * np.outer(values, values))


def test_a_total_keeps_the_correlation_of_its_parts(read):
    text = "observable,value,stat,sys,error\na,1,0.3,0.4,0.6\nb,2,0.3,0.4,0.5\n"
    data = read(text, labels={"error": "total"}, correlations={"sys": {}})
    close(data.covariance, [[0.36, 0.16], [0.16, 0.25]])
    close(read(text, labels={"error": ""}).errors, [0.5, 0.5])
    close(read(hepdata("y", [point(1, stat=3, total=5)], [[1]]), "t.yaml").errors, [5])


def test_a_matrix_for_one_part_of_a_total(read, save):
    text, matrix = "observable,value,stat,error_total\na,1,3,5\nb,2,3,5\n", save("m.txt", "9 2\n2 9\n")
    close(read(text, covariance=matrix, covariance_of=["stat"]).covariance, [[25, 2], [2, 25]])


def test_a_negative_scale_exchanges_the_sides(read):
    data = read(
        "observable,value,error_plus,error_minus,limit\na,1,3,2,\nb,1,1,1,upper\n", scale={"value": -1}
    )
    assert (data.asymmetric, data.limits) == ({"a": (3, 2)}, {"b": "lower"})


def test_prose_is_no_row_of_units(read):
    assert read("# most central %\nobservable,value,error\n# central 0-5 %\ny,40,5\n").errors == [5]


def test_the_error_of_another_column_is_not_the_values(read):
    data = read(
        "observable,x,pt,value,error_x,error_pt,error_y\na,1,1,10,0.5,0.5,0.1\nb,2,1,20,0.5,0.5,0.1\n"
    )
    close(data.errors, [0.1, 0.1])
    assert "error_x, error_pt" in said(data)


@pytest.mark.parametrize("units", [",[mb],[%]", ",mb,%", "# ,[mb],[%]", "# - (mb) (%)", "-,[mb],[percent]"])
def test_a_percentage_in_the_units_row(read, runs, save, units):
    data = read(f"observable,value,error\n{units}\ny,1500,5\nz,1500,5\n")
    assert (data.errors.tolist(), data.units) == ([75, 75], {"y": "mb", "z": "mb"})
    close(
        runs(["a"], design=save("r.csv", f"a,y,y_error\n{units}\n1,1500,5\n2,1000,5\n")).errors, [[75], [50]]
    )


@pytest.mark.parametrize(
    ("units", "cause", "keys", "error"),
    [
        (",[mb],[µb]", "in µb, but the value in mb", {"scale": {"error": 1e-3}}, 0.005),
        (",[%],[%]", "could mean two things", {"scale": {"error": 1}}, 5),
        (",[%],[%]", "could mean two things", {"rename": {"error": "error_percent"}}, 2),
        (
            ",[mb],[rel]",
            "fraction",
            {"rename": {"error": "error_percent"}, "scale": {"error_percent": 100}},
            200,
        ),
    ],
)
def test_units_that_differ_are_refused_until_declared(read, units, cause, keys, error):
    text = f"observable,value,error\n{units}\ny,40,5\n"
    with pytest.raises(InputError, match=cause):
        read(text)
    close(read(text, **keys).errors, [error])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("observable;value;error\na;1.234;35\nb;987;31\n", "could mean 1.234 or 1234"),
        ("observable\tvalue\terror\na\t1.234\t35\nb\t987\t31\n", "could mean 1.234 or 1234"),
        ("observable;value;error\na;1.234;35\nb;1.987.000;1.400\n", "could mean 1.234 or 1234"),
        ("observable,value\na,1.2 +- 0.1\nb,2.5 +- 0.2\n", "a column of its own"),
        ("observable,value,error\na,<1.2,1\nb,2.5,1\n", "column `limit`"),
        ("observable,value,error,kind\na,1.2,1,upper\nb,2.5,1,\n", "seems to mark limits"),
        ("observable,value,error,limit\na,1.2,1,yes\n", "upper or lower"),
        ("observable value error\n[mb] [%]\na 1.2 1\n", "2 units for 3 columns"),
        ("observable value error\n  [%]\na 1.2 1\n", "1 units for 3 columns"),
        ("observable;value;error\na;0,5;12.5\nb;2.500;1\n", "could mean"),
        ("observable;value;error\na;1,234;35.1\nb;987.5;31.4\n", "could mean 1.234 or 1234"),
        ("observable;value;error\na;1,234;35\nb;1,987,000;31\n", "could mean 1.234 or 1234"),
        ("# uncertainties are given as percentages\nobservable,value,error\na,1.2,1\n", "_percent"),
        ("# with percentage errors\nobservable,value [%],error\na,1.2,1\n", "_percent"),
        ("# errors are at 95% CL\nobservable,value,error\na,1.2,1\n", "not one standard deviation"),
        ("observable,value,error [keV],unit\na,1,1,MeV\nb,1,1,keV\n", "its row's unit"),
        ("# errors are in percent\nobservable,value,error\na,1.2,1\n", "_percent"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "remark",
    ["errors are absolute, not in %", "errors omit a 5% scale error", "errors are 1 sigma; limits at 95% CL"],
)
def test_other_remarks_on_errors_pass(read, remark):
    assert read(f"# {remark}\nobservable,value,error\ny,40,5\n").errors == [5]


def advised(refusal, factor=None):
    """The key `scale` as a remedy prints it."""
    text = re.search(r"scale = \{.*\}", refusal.value.remedy)[0]
    return tomllib.loads(text.replace("= F ", f"= {factor} "))["scale"]


@pytest.mark.parametrize("times", [1, 0.01])
@pytest.mark.parametrize(
    ("header", "cells", "factor", "error"),
    [
        ("value,error (95% CL)", "40,1.96", None, 1),
        ("value,error [2 sigma]", "40,4", None, 2),
        ("value,error [2σ]", "40,10%", None, 2),
        ("value,error_percent_2sigma", "40,10", None, 2),
        ("value [%],error [%]", "40,5", None, 5),
        ("value,error [%],unit", "40,5,%", None, 5),
        ("value [mb],error [ub]", "40,200", 1e-3, 0.2),
        ("value,error [keV],unit", "40,200,MeV", 1e-3, 0.2),
        ("value,error [10^-3]", "40,200", 1e-3, 0.2),
    ],
)
def test_the_advised_scale_is_right_though_the_value_has_one(read, header, cells, factor, error, times):
    text, scale = f"observable,{header}\ny,{cells}\n", {header.split(",")[0]: times}
    with pytest.raises(InputError) as refusal:
        read(text, scale=scale)
    if factor:
        assert ("times 0.01" in refusal.value.remedy) == (times != 1)
    data = read(text, scale=scale | advised(refusal, factor and factor * times))
    close([data.values, data.errors], [[40 * times], [error * times]], rtol=1e-3)


def test_a_percent_sign_in_an_observables_name_is_not_its_errors(read):
    assert read("v2_0-5%,v2_0-5%_error,eff_pct,eff_pct_error\n40,5,40,5\n").errors.tolist() == [5, 5]


def test_a_file_of_errors_follows_the_scale_of_its_values_once(runs, save):
    files = {"design": save("d.csv", "a\n1\n2\n"), "outputs": save("o.csv", "y\n[mb]\n1000\n2000\n")}
    for text in ("y\n[%]\n5\n5\n", "y\n5%\n5%\n", "y\n50\n100\n"):
        close(runs(["a"], errors=save("e.csv", text), scale={"y": 1e-3}, **files).errors, [[0.05], [0.1]])
    with pytest.raises(InputError, match="name it 'y_error'") as refusal:
        runs(["a"], errors=save("e.csv", "y\n[b]\n0.05\n0.1\n"), scale={"y": 1e-3}, **files)
    save("e.csv", "y_error\n[b]\n0.05\n0.1\n")
    close(
        runs(["a"], errors="e.csv", scale={"y": 1e-3} | advised(refusal, 1), **files).errors, [[0.05], [0.1]]
    )


@pytest.mark.parametrize(
    ("sides", "shift"),
    [("-2,2", -2), ("-2,-2", -2), ("0,2", -2 * (1 - 2 / np.pi) ** 0.5), ("2,-2", 2), ("2,2", 2)],
)
def test_two_sided_correlated_errors_keep_their_sign(read, sides, shift):
    text = f"observable,value,stat,sys_plus,sys_minus\na,1,1,3,-3\nb,1,1,{sides}\n"
    close(read(text, correlations={"sys": {}}).covariance, [[10, 3 * shift], [3 * shift, 1 + shift**2]])


@pytest.mark.parametrize(("name", "ids"), [("name", ["soft", "mid", "stiff"]), ("seed", [11, 12, 13])])
def test_a_shared_column_in_another_order_is_refused(runs, save, name, ids):
    def table(file, column, rows):
        return save(file, f"{name},{column}\n" + "".join(f"{ids[row]},{row + 1}\n" for row in rows))

    design, swapped = table("d.csv", "a", [0, 1, 2]), table("y.csv", "y", [1, 0, 2])
    for files in (
        {"design": design, "outputs": swapped},
        {"design": save("bare.csv", "a\n1\n2\n3\n"), "outputs": [table("z.csv", "z", [0, 1, 2]), swapped]},
        {"design": design, "outputs": "z.csv", "errors": table("e.csv", "z_error", [1, 0, 2])},
        {"design": design, "outputs": "z.csv", "errors": save("f.csv", "a,z\n2,.2\n1,.1\n3,.3\n")},
    ):
        with pytest.raises(InputError, match="in another row"):
            runs(["a"], **files)
    close(runs(["a"], design=design, outputs=swapped, rename={name: "run_id"}).outputs, [[1], [2], [3]])
    others = save("o.csv", f"{name},y\np,1\nq,2\nr,3\n")
    close(runs(["a"], design=design, outputs=others).outputs, [[1], [2], [3]])


def test_a_key_by_file_must_name_one_of_the_files(read, runs, save):
    text, matrix = "observable,value\na,5\n", save("cov.csv", "a\n4\n")
    for keys in (
        {"covariance_scale": {"cov.txt": 4}},
        {"transpose": {"dat.csv": True}},
        {"columns": {"dat.csv": ["x"]}},
        {"tables": [{"file": "data.csv", "transpose": {"dat.csv": True}}]},
    ):
        with pytest.raises(InputError, match="none of its files"):
            read(text, covariance=matrix, **keys)
    assert read(text, covariance=matrix, covariance_scale={"cov.*": 4}).errors == [4]
    with pytest.raises(InputError, match=r"Did you mean 'r\.csv'"):
        runs(["a"], design=save("r.csv", "a,y\n1,2\n"), transpose={"rr.csv": True})


def test_rows_and_error_columns_do_not_vanish(read):
    data = read(
        "observable,value,error,limit\np,1,1,\n#Lambda/K,2,1,\n#pi^+,3,1,\n#kaon,4,1,\n#pi_yield,5,1,\n"
    )
    assert data.observables == ("p", "#Lambda/K", "#pi^+")
    assert "skipped: line 5, 6" in said(data)
    for name in ("v2_stat_error", "v2_std"):
        table = read_runs({"a": [1, 2], "v2": [1, 2], name: [1, 1]}, ["a"], ["v2"])
        assert [check.status for check in table.notices if f"as errors: {name}" in check.message] == ["warn"]


def test_summaries_among_named_runs_or_in_notes(save, tmp_path):
    for text in (
        ",a\nsoft,1\nstiff,3\nAverage,2\n",
        ",a\nsoft,1\nstiff,3\nMax,3\n",
        "a,note\n1,first\n3,\n2,Mean of all\n",
        "a,note\n1,\n3,\n1,Std. error\n",
        "run,a\n1,1\nmean,1\n2,3\nmean,3\n3,1\n",
    ):
        with pytest.raises(InputError, match="summary"):
            read_table(tmp_path / save("r.csv", text))
    for text in (
        ",a\nmin,1\nmid,2\nmax,3\n",
        ",a\nMAP,1\nmean,2\nmedian,3\n",
        "a,note\n1,\n2,\n3,mean field off\n",
    ):
        assert len(read_table(tmp_path / save("r.csv", text))) == 3


def test_root_names_are_rows_and_skipped_rows_are_listed(read):
    data = read("Yields\nobservable,value,error\nproton,10,0.5\n#pi^{+},20,0.5\n#kaon,3,1\n#Lambda,2,1\n")
    assert data.observables == ("proton", "#pi^{+}", "#Lambda")
    assert "skipped: line 1, 5" in said(data)


def test_limits_asymmetric_errors_labels_and_units(read):
    text = (
        "observable,value,stat,sys_plus,sys_minus,limit,label,unit\n"
        "K,190,50,120,0,,$K_0$,MeV\nR,13,1,0,0,Upper,,km\nM,2,1,0,0,lower,,\n"
    )
    data = read(text)
    assert (data.limits, data.labels) == ({"R": "upper", "M": "lower"}, {"K": "$K_0$"})
    assert (data.asymmetric, data.units) == ({"K": (50, 130)}, {"K": "MeV", "R": "km"})
    assert data.select(["R"]).units == {"R": "km"}
    assert not [notice for notice in data.notices if "symmetri" in notice.message]
    shared = read(text, correlations={"sys": {}})
    assert not shared.asymmetric
    assert sum(part.offsets for part in shared.components)[0] > 0
    wide = read("K,K_error_plus,K_error_minus,K_limit,R,R_error,R_limit\n-190,390,120,,13,1,upper\n")
    assert (wide.asymmetric, wide.limits, wide.errors[0]) == ({"K": (120, 390)}, {"R": "upper"}, 255)
    sides = {"value": 1, "errors": [{"asymerror": {"plus": -1, "minus": 3}}]}
    table = read(hepdata("y", [point("< 5", stat=1), sides], [[1, 2]], units="mb"), "t.yaml")
    assert (table.limits, table.asymmetric, table.units["y_1"]) == ({"y_1": "upper"}, {"y_2": (1, 3)}, "mb")


@pytest.mark.parametrize(
    "given", [{"limits": {"b": "upper"}}, {"limits": {"a": "up"}}, {"asymmetric": {"a": (0, 1)}}]
)
def test_limits_and_sides_from_python_are_checked(given):
    assert Data.from_errors(["a"], [1], [2], asymmetric={"a": (1, 3)}).asymmetric == {"a": (1, 3)}
    with pytest.raises(InputError, match=r"not among|upper|positive"):
        Data.from_errors(["a"], [1], [2], **given)


def test_a_wide_row_takes_group_and_x_from_a_pattern(read):
    names = ["pi_pt0.5", "k_s_pt1e1", "N_0to5", "other"]
    text = ",".join(f"{name},{name}_error" for name in names) + "\n" + ",".join("1" * 8)
    data = read(text, pattern=["{group}_pt{x}", "N_{low}to{high}"])
    assert data.groups == ("pi", "k_s", "N", "")
    np.testing.assert_equal(data.x, [0.5, 10, 2.5, np.nan])
    with pytest.raises(InputError, match="no name fits"):
        read(text, pattern="{group}_y{x}")


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("y1 1.25 0.05\ny2 2.5 0.1\n", {"columns": ["observable", "value", "error"]}),
        (",y1,y2\nmean,1.25,2.5\nvariance,0.0025,0.01\n", {"transpose": True, "rename": {"mean": "value"}}),
        ("y1 y2\n1.25 2.5\n0.05 0.1\n", {"transpose": True, "columns": ["observable", "value", "error"]}),
        (
            "# title: toy\n##  E xs dxs\n##  [MeV] [mb] [mb]\n 1.0 1250 50\n 2.0 2500 100\n",
            {"columns": ["x", "value", "error"], "names": "y{x}", "scale": {"value": 1e-3}},
        ),
        ("obs,y,dy\ny1,1.25,4%\ny2,2.5,4%\n", {"rename": {"obs": "observable", "y": "value", "dy": "error"}}),
    ],
)
def test_foreign_tables_are_read_once_their_columns_are_named(read, text, keys):
    with pytest.raises(InputError):
        read(text)
    data = read(text, **keys)
    assert data.observables == ("y1", "y2")
    close([data.values, data.errors], [[1.25, 2.5], [0.05, 0.1]])


def test_run_files_take_the_same_keys(runs, save):
    save("x.txt", "0.2\n0.3\n0.4\n")
    save("y.txt", "1 2 3\n0.1 0.2 0.3\n")
    table = runs(
        ["K0"],
        design="x.txt",
        outputs="y.txt",
        transpose={"y.txt": True},
        columns={"x.txt": ["K0"], "y*": ["y", "y_error"]},
        scale={"K0": 1000, "y": -10},
    )
    close(
        np.hstack([table.inputs, table.outputs, table.errors]), [[200, -10, 1], [300, -20, 2], [400, -30, 3]]
    )


@pytest.mark.parametrize(
    "last", ["Average,1.5,4\nStDev,0.7,1", "Mittelwert,1.5,4", ",1.5,4", "max,2,5\n3,3,6"]
)
def test_summary_rows_are_no_runs(runs, save, tmp_path, last):
    save("r.csv", f"run,a,y\n1,1,3\n2,2,5\n{last}\n")
    for read in (lambda: runs(["a"], design="r.csv"), lambda: read_table(tmp_path / "r.csv")):
        with pytest.raises(InputError, match=r"line 4.*summary"):
            read()


def test_a_negative_error_of_a_run_counts_by_its_size():
    table = read_runs({"a": [1, 2], "y": [-2, 1], "y_error": [-1, 1]}, ["a"])
    assert table.errors.tolist() == [[1], [1]]
    assert "negative" in said(table)


def test_batches_are_stacked(save, tmp_path):
    names = [save("one.csv", "a,y,y_error\n1,2,3\n"), save("two.csv", "y_error,seed,a,y\n6,9,4,5\n")]
    table = read_runs([names[0], RunFiles(design=names[1])], ["a"], folder=tmp_path)
    assert np.hstack([table.inputs, table.outputs, table.errors]).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert table.labels == ("one.csv, line 2", "two.csv, line 2")
    assert numeric_columns(open_runs(names, tmp_path, ()))["y"].tolist() == [2, 5]
    assert run_files(names, tmp_path) == [tmp_path / name for name in names]
    for second, cause in (
        (save("three.csv", "a,z\n1,2\n"), "differ.*in y, y_error, z"),
        ("one.csv", "same runs"),
    ):
        with pytest.raises(InputError, match=cause):
            read_runs(["one.csv", second], ["a"], folder=tmp_path)


def test_madais_run_folders(runs, save, read, tmp_path):
    for run in range(4):
        save(f"model_output/run000{run}/parameters.dat", f"# made up\nalpha {run}\nbeta 0.5\n")
        if run != 1:
            save(f"model_output/run000{run}/results.dat", f"y {2 * run} 0.01\n")
    for table in (
        read_runs(tmp_path, ["alpha", "beta"]),
        runs(["alpha", "beta"], design="*/run*/parameters.dat", outputs="*/run*/results.dat"),
        runs(
            ["alpha", "beta"],
            design="model_output/run0000/parameters.dat",
            outputs="model_output/run*/results.dat",
        ),
    ):
        close(
            np.hstack([table.inputs, table.outputs, table.errors]), [[n, 0.5, 2 * n, 0.01] for n in (0, 2, 3)]
        )
        assert "left out: run0001" in said(table)
    assert len(run_files(tmp_path)) == 7
    assert read("y 1.5 0.05\n", "experimental_results.dat").errors == [0.05]


JETSCAPE = "# Version 1.0\n# System XX\n# XY PT RAA\n# Label xmin xmax y stat,low stat,high"


@pytest.mark.parametrize(
    ("labels", "sizes", "variance"),
    [
        ("sys,low sys,high sys,low sys,high", "0.02 0.02 0.03 0.03", 0.0014),
        ("sys,overall scale,low sys,overall scale,high", "0.02 0.02", 0.0005),
    ],
)
def test_jetscapes_labels_may_repeat_or_hold_blanks(read, labels, sizes, variance):
    close(read(f"{JETSCAPE} {labels}\n1 2 0.5 0.01 0.01 {sizes}\n", "Data_toy.dat").covariance, [[variance]])


def test_jetscape_2_is_joined_by_design_point(runs, save):
    save("Data/Data__toy.dat", f"{JETSCAPE}\n1 2 0.5 0.01 0.01\n")
    design = "# Version 1.0\n# Parameter A\n# Design point indices (row index): {}\n10\n11\n13\n14\n"
    top = "# Version 2.0\n# Data Data_other.dat\n# design_point4 design_point0 design_point2 design_point3\n"
    save("Prediction/Prediction__model__toy__values.dat", f"{top}24 20 22 23\n")
    save("Prediction/Prediction__model__toy__errors.dat", f"{top}4 0.5 2 3\n")
    table = runs(["A"], design=save("Design.dat", design.format("0 1 3 4")), outputs="Prediction/*.dat")
    assert table.observables == ("RAA_XX_pt1to2",)
    close(np.hstack([table.inputs, table.outputs, table.errors]), [[10, 20, 0.5], [13, 23, 3], [14, 24, 4]])
    assert "left out: 1, 2" in said(table)
    alone = save("far/away/Prediction_b.dat", "# Version 2.0\n# design_point1 design_point2\n1 2\n")
    assert runs(["A"], design="Design.dat", outputs=alone).observables == ("b_1",)
    with pytest.raises(InputError, match="one lower"):
        runs(["A"], design=save("Design.dat", "# Version 1.0\n# Parameter A\n10\n11\n"), outputs=alone)


BINS = [(0, 0.5), (0.5, 1)]
MATRIX = [0.25, 0.05, 0.05, 0.09]
MEASURED = hepdata("y", [point(5, stat=0.3, sys=0.4), point(3, stat=0.3)], [BINS, [(2, 3)] * 2], units="mb")


def pairs(first, second):
    return [[first, first, second, second], [first, second, first, second]]


@pytest.mark.parametrize(
    ("matrix", "keys"),
    [
        (hepdata("covariance", MATRIX, pairs(*BINS), units="mb^2"), {}),
        (hepdata("covariance", MATRIX, pairs(0.25, 0.75), units="(MB)$^{2}$"), {}),
        (hepdata("covariance", MATRIX, pairs(0, 1)), {}),
        (hepdata("", MATRIX * 3, [axis * 3 for axis in pairs(1.0, 2.0)]), {}),
        (hepdata("correlation", [1, 1 / 3, 1 / 3, 1], [*pairs(*BINS), *pairs((2, 3), (2, 3))]), {}),
        (
            hepdata(
                "correlation", [1, 1 / 3, 1 / 3, 1], [a for own in pairs(*BINS) for a in (own, [(2, 3)] * 4)]
            ),
            {},
        ),
        (
            hepdata("stat. correlation", [100, 500 / 9, 500 / 9, 100], pairs(1, 2)),
            {"covariance_of": ["stat"]},
        ),
        (
            hepdata("c", [v * 1e6 for v in MATRIX], pairs(1, 2), units="mub^2"),
            {"covariance_scale": {"c.yaml": 1e-6}},
        ),
        (
            hepdata("c", [100, 100 / 3, 100 / 3, 100], pairs(1, 2), units="%^2"),
            {"covariance_scale": 1e-4, "covariance_is": "relative"},
        ),
    ],
    ids=range(9),
)
def test_hepdatas_matrices(read, save, matrix, keys):
    if keys:
        with pytest.raises(InputError, match=next(iter(keys))):
            read(MEASURED, "t.yaml", covariance=save("c.yaml", matrix))
    close(read(MEASURED, "t.yaml", covariance=save("c.yaml", matrix), **keys).covariance.ravel(), MATRIX)


def test_a_relative_matrix_cannot_discard_errors(read, save):
    matrix = save("c.yaml", hepdata("Systematic covariance", [1, 0.5, 0.5, 1], pairs(1, 2), units="%^2"))
    both, stat = (hepdata("y", [point(10, stat=2, **more)] * 2, [[1, 2]]) for more in ({"sys": 0.1}, {}))
    keys, shared = {"covariance": matrix}, np.array([[0.01, 0.005], [0.005, 0.01]])
    for more in ({}, {"covariance_is": "relative", "covariance_scale": 1e-4}):
        keys |= more
        with pytest.raises(InputError, match="covariance_of"):
            read(both, "t.yaml", **keys)
    close(read(both, "t.yaml", covariance_of=["sys"], **keys).covariance, shared + 4 * np.eye(2))
    close(read(stat, "t.yaml", covariance_of=[], **keys).covariance, shared + 4 * np.eye(2))
    close(read(stat, "t.yaml", labels={"stat": ""}, **keys).covariance, shared)


def test_matrices_of_the_same_points_add_and_their_units_are_named(read, save):
    parts = [hepdata("c", values, pairs(*BINS)) for values in ([0.09, 0, 0, 0.04], [0.16, 0.05, 0.05, 0.05])]
    files = [save(f"{number}.yaml", part) for number, part in enumerate(parts)]
    close(read(hepdata("y", [5, 3], [BINS]), "t.yaml", covariance=files).covariance.ravel(), MATRIX)
    save("c.yaml", hepdata("c", MATRIX, pairs(*BINS), units="mub^2"))
    with pytest.raises(InputError, match=r"in mub\^2, but the measurements are in mb"):
        read(MEASURED, "t.yaml", covariance="c.yaml", covariance_is="total")


def test_hepdatas_downloads_agree(read):
    name, cuts, rows = "$p_{T,min}$", (0.5, 1.5), {(0, 1): (0.1, 0.3), (1, 2): (0.2, 0.4)}
    export = "#: name: T\n" + "\n".join(
        f"#: {name},,,{cut}\ny,y LOW,y HIGH,v2,stat +,stat -\n"
        + "".join(
            f"{low + 0.5},{low},{high},{values[n]},0.01,-0.01\n" for (low, high), values in rows.items()
        )
        for n, cut in enumerate(cuts)
    )
    site = {
        "headers": [{"name": "y", "colspan": 1}, {"name": "v2", "colspan": 2}],
        "x_count": 1,
        "qualifiers": {
            name: [
                {"type": name, "value": f"{cut} GeV", "colspan": 1, "group": n} for n, cut in enumerate(cuts)
            ]
        },
        "values": [
            {
                "x": [{"low": low, "high": high}],
                "y": [point(y, stat=0.01) | {"group": n} for n, y in enumerate(values)],
            }
            for (low, high), values in rows.items()
        ],
    }
    for data in (
        read(export),
        read(export.replace("\ny,", "\nA title\n\ny,", 1)),
        read(export.replace("\ny,", "\n#y,")),
        read(json.dumps(site), "t.json"),
    ):
        assert data.observables == ("v2_0.5_0to1", "v2_0.5_1to2", "v2_1.5_0to1", "v2_1.5_1to2")
        close([data.values, data.errors], [[0.1, 0.2, 0.3, 0.4], [0.01] * 4])


def test_the_limits_on_a_table_admit_the_largest_covariance():
    assert (MAX_POINTS + 1) ** 2 <= MAX_CELLS
    assert len(f"{-0.1:.18e} ") * MAX_POINTS**2 <= MAX_BYTES


@pytest.mark.parametrize(
    ("order", "correlation", "sure"),
    [("abcuv", 0, True), ("abcuv", 0.9, False), ("abuvc", 0, False), ("abcwuv", 0, False)],
)
def test_new_takes_all_parameters_or_asks(save, tmp_path, order, correlation, sure):
    a, b, c = np.random.default_rng(1).random((3, 40))
    b = correlation * a + (1 - correlation) * b
    columns = {"a": a, "b": b, "c": c, "u": a + b + c, "v": a - c, "w": a + 2 * c}
    np.savetxt(tmp_path / "r.txt", np.transpose([columns[name] for name in order]), header=" ".join(order))
    files = (
        tmp_path / "new",
        tmp_path / "r.txt",
        tmp_path / save("d.csv", "u,v,u_error,v_error\n1,1,1,1"),
        None,
    )
    if not sure:
        with pytest.raises(InputError, match="--parameters"):
            study_for_runs(*files, [])
    assert study_for_runs(*files, [] if sure else list("abc"))[1] == list("abc")


def test_a_stored_file_opens_while_xarray_holds_it(root):
    xarray = pytest.importorskip("xarray")
    stored = next((root / "tests/stored").glob("posterior*.nc"))
    with xarray.open_dataset(stored, group="posterior", engine="h5netcdf") as held:
        assert len(load_posterior(stored).draws) == held.sizes["chain"] * held.sizes["draw"]
