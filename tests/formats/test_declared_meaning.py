"""Files that could be misread are read as the study declares, or refused with a remedy that works."""

import json

import numpy as np
import pytest
import yaml

from calib import DataSource, InputError, RunFiles, read_data, read_runs

MATRIX = np.array([[1, 0.9, 0, 0], [0.9, 1, 0, 0], [0, 0, 1, -0.5], [0, 0, -0.5, 1]])
BINS = [{"low": 0, "high": 0.5}, {"low": 0.5, "high": 1.5}]


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return name

    return write


def variable(name, values, **qualifiers):
    return {
        "header": {"name": name},
        "qualifiers": [{"name": key, "value": value} for key, value in qualifiers.items()],
        "values": [{"value": value, "errors": [{"symerror": 0.1}]} for value in values],
    }


def hepdata(variables, *axes):
    independent = [{"header": {"name": name}, "values": values} for name, values in axes]
    return {"dependent_variables": variables, "independent_variables": independent}


def numbered_matrix(spelling="{}"):
    rows, columns = ([{"value": spelling.format(n + 1)} for n in axis.ravel()] for axis in np.indices((4, 4)))
    return hepdata([variable("Correlation", MATRIX.ravel().tolist())], ("Bin", rows), ("Bin", columns))


@pytest.mark.parametrize("form", ["numbers", "latex", "bare"])
def test_a_matrix_without_names_needs_its_files_in_a_declared_order(save, form):
    files = [
        save(f"Table{n}.yaml", hepdata([variable(name, [1, 1])], ("PT", BINS)))
        for n, name in ((9, "A"), (10, "B"))
    ]
    if form == "bare":
        matrix = save("corr.txt", "\n".join(" ".join(map(str, row)) for row in MATRIX))
    else:
        matrix = save("matrix.yaml", numbered_matrix("${}$" if form == "latex" else "{}"))
    with pytest.raises(InputError, match=r'by position.*\["Table10.yaml", "Table9.yaml"\]'):
        read_data(DataSource(file="Table*.yaml", covariance=matrix))
    assert read_data(DataSource(file=files, covariance=matrix)).covariance == pytest.approx(0.01 * MATRIX)


@pytest.mark.parametrize(
    "text", ["b,a\n2,1\n1,4\n", "# b a\n2 1\n1 4\n", "b,2,1\na,1,4\n", "a,b\n4,1\n1,2\n"]
)
def test_a_matrix_with_names_goes_with_a_pattern(save, text):
    for name in "ab":
        save(f"data_{name}.csv", f"observable,value\n{name},1\n")
    data = read_data(DataSource(file="data_*.csv", covariance=save("matrix.csv", text)))
    assert data.covariance.tolist() == [[4, 1], [1, 2]]


@pytest.mark.parametrize("spelling", ["{} TO {}", "{}-{}", "${} - {}$"])
def test_a_matrix_axis_may_be_a_qualifier_of_the_values(save, spelling):
    edges = [(2.5, 3.0), (2.0, 2.5)]
    save(
        "values.yaml",
        hepdata([variable("A", [1, 1], YRAP=spelling.format(*pair)) for pair in edges], ("PT", BINS)),
    )
    places = [({"low": low, "high": high}, pt) for low, high in edges[::-1] for pt in BINS]
    axes = [
        (name, [places[index][part] for index in indices])
        for indices in np.triu_indices(4)
        for part, name in enumerate(("YRAP", "PT"))
    ]
    save("matrix.yaml", hepdata([variable("Correlation", MATRIX[np.triu_indices(4)].tolist())], *axes))
    data = read_data(DataSource(file="values.yaml", covariance="matrix.yaml"))
    assert data.covariance == pytest.approx(0.01 * MATRIX[np.ix_([2, 3, 0, 1], [2, 3, 0, 1])])


@pytest.mark.parametrize(
    ("spans", "values"), [([(0, 2)], None), ([(0, 2), (2, 2)], [0, 1]), ([(2, 2)], [2, 3])]
)
def test_a_qualifier_that_the_sites_json_has_merged_across_a_gap_chooses_nothing(save, spans, values):
    cells = [
        {"type": "CENTRALITY", "value": f"{10 * n}-{10 * n + 10}", "group": group, "colspan": span}
        for n, (group, span) in enumerate(spans)
    ]
    row = {
        "x": [{"value": 1}],
        "y": [{"value": n, "errors": [{"symerror": 1}], "group": n} for n in range(4)],
    }
    headers = [{"name": name, "colspan": 1} for name in ("PT", *"ABCD")]
    table = {"headers": headers, "values": [row], "qualifiers": {"CENTRALITY": cells}, "x_count": 1}
    source = DataSource(file=save("table.json", json.dumps(table)), qualifiers={"CENTRALITY": "0-10"})
    if values:
        assert read_data(source).values.tolist() == values
        return
    with pytest.raises(InputError, match="Download the table as YAML"):
        read_data(source)
    assert read_data(DataSource(file="table.json", variable=[1, 3])).values.tolist() == [0, 2]


@pytest.mark.parametrize(
    "labels",
    ["type A,low type A,high type B,low type B,high", "stat,low stat,high sys of a, b,low sys of a, b,high"],
)
def test_a_jetscape_label_may_hold_blanks_anywhere(save, labels):
    rows = "5 6 0.5 0.01 0.01 0.05 0.05\n6 7 0.6 0.02 0.02 0.06 0.06\n"
    data = read_data(save("Data_x.dat", f"# Version 1.0\n# Label xmin xmax y {labels}\n{rows}"))
    assert data.covariance == pytest.approx(np.diag([0.0026, 0.004]))


@pytest.mark.parametrize(
    ("others", "label"),
    [("r_old_val,r_old_unc", "r_old"), ("value_2019,error_2019", "2019"), ("mass,m_unc", "m")],
)
def test_what_may_be_another_columns_error_must_be_declared(save, others, label):
    save("radii.csv", f"name,r_val,r_unc,{others}\nA,3.5,0.003,3.48,0.004\nB,3.6,0.003,3.61,0.004\n")
    keys = {"file": "radii.csv", "rename": {"r_val": "value", "r_unc": "error"}}
    with pytest.raises(InputError, match="may be the error of"):
        read_data(DataSource(**keys))
    for new, error in ("", 0.003), (label, 0.005):
        assert read_data(DataSource(**keys, labels={label: new})).covariance == pytest.approx(
            error**2 * np.eye(2)
        )


@pytest.mark.parametrize(
    ("cells", "status"), [("True False", "warn"), ("no yes", "warn"), ("LHC RHIC", "pass")]
)
def test_an_unused_flag_may_mark_limits(cells, status):
    data = read_data({"observable": ["a", "b"], "value": [1, 2], "error": [1, 1], "detected": cells.split()})
    assert [notice.status for notice in data.notices] == [status]


@pytest.mark.parametrize("labels", ["min max 1 2 3", "min max run1 run2", "Min Max soft stiff", "mean 1 2"])
@pytest.mark.parametrize("header", ["run", "name", ""])
def test_summary_rows_on_top_are_no_runs(save, header, labels):
    rows = "".join(f"{label},{n},{2 * n}\n" for n, label in enumerate(labels.split()))
    with pytest.raises(InputError, match=r"line 2.*summary"):
        read_runs(save("runs.csv", f"{header},a,y\n{rows}"), ["a"])


def test_names_by_file_replace_a_header(save):
    save("design.csv", "a\n1\n2\n")
    save("out1.csv", "V1,V2\n1,2\n3,4\n")
    save("out2.csv", "V1,V2\n5,6\n7,8\n")
    files = {"design": "design.csv", "outputs": "out*.csv"}
    runs = read_runs(RunFiles(**files, columns={"out1.csv": ["u1", "u2"], "out2.csv": ["w1", "w2"]}), ["a"])
    assert (runs.observables, runs.outputs[0].tolist()) == (("u1", "u2", "w1", "w2"), [1, 2, 5, 6])
    for names, message in (["w"], "has 2 columns"), (["V2", "w"], "where the header has"):
        with pytest.raises(InputError, match=message):
            read_runs(RunFiles(**files, columns={"out2.csv": names}), ["a"])


@pytest.mark.parametrize(("outputs", "a"), [("y\n1\n2\n", [1, 2]), ("run,y\n3,3\n1,1\n", [1, 3])])
def test_a_key_says_that_the_rest_of_a_design_has_not_run(save, outputs, a):
    files = {"design": save("design.csv", "run,a\n1,1\n2,2\n3,3\n"), "outputs": save("out.csv", outputs)}
    with pytest.raises(InputError, match="set partial = true"):
        read_runs(RunFiles(**files), ["a"])
    runs = read_runs(RunFiles(**files, partial=True), ["a"])
    assert runs.inputs[:, 0].tolist() == runs.outputs[:, 0].tolist() == a
    assert "1 of its 3 rows have not run" in runs.notices[0].message


@pytest.mark.parametrize("outputs", ["y,z\n-,-\n1,1\n", "y,z\n1,1\n# 2,2\n3,3\n", "y,z\n1,1\n,\n3,3\n"])
def test_rows_that_may_have_shifted_are_not_taken_for_the_first(save, outputs):
    files = {"design": save("design.csv", "a\n1\n2\n3\n"), "outputs": save("out.csv", outputs)}
    with pytest.raises(InputError, match="may shift the runs"):
        read_runs(RunFiles(**files, partial=True), ["a"])


def test_jetscape_errors_belong_to_the_values_that_the_study_pairs_them_with(save):
    save("Design.dat", "# Version 2.0\n# Parameter a\n1\n2\n")
    for name, rows in ("values", "1 2\n3 4\n"), ("errors", "0.1 0.2\n0.3 0.4\n"):
        save(f"{name}.dat", f"# Version 2.0\n# design_point0 design_point1\n{rows}")
    runs = read_runs(RunFiles(design="Design.dat", outputs="values.dat", errors="errors.dat"), ["a"])
    assert runs.errors == pytest.approx(runs.outputs / 10)
