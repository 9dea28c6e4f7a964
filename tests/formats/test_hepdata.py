import json

import numpy as np
import pytest
import yaml
from scipy import stats

from calib import DataSource, InputError, read_data
from calib.core.settings import parse

TABLE = """
independent_variables:
- header: {name: pT, units: GeV}
  values: [{low: 2, high: .inf}, {low: 1, high: 2, value: 1.4}, {low: 0, high: 1}, {low: -1, high: 0}]
dependent_variables:
- header: {name: v2}
  qualifiers: [{name: SQRT(S), units: GeV, value: 200}]
  values:
  - {value: 010, errors: [{symerror: 4e-1, label: stat}, {symerror: '10%', label: sys}]}
  - {value: 20, errors: [{symerror: 1, label: sta.}, {symerror: -2, label: sys}]}
  - {value: 30, errors: [{symerror: 1, label: stat}, {asymerror: {plus: '', minus: -3}, label: sys}]}
  - {value: '-'}
"""
EXPORT = """#: name: Table 1
#: description: Two variables, side by side
#: SQRT(S) [GeV],,,200,,,62
pT [GeV],pT [GeV] LOW,pT [GeV] HIGH,v2,error +,error -,v2,error_1 +,error_1 -,error_2 +,error_2 -
0.5,0,1,10,10%,-10%,30,3,-3,4,-4
1.5,1,2,20,2,-2,,0,0,0,0
"""


@pytest.fixture
def read(tmp_path):
    def read(text=TABLE, name="table.yaml", **keys):
        (tmp_path / name).write_text(text)
        return read_data(parse(DataSource, {"file": name} | keys), tmp_path)

    return read


@pytest.fixture
def real(shared):
    return lambda name, **keys: read_data(parse(DataSource, {"file": name} | keys), shared / "data/hepdata")


def warnings(data):
    return " ".join(each.message for each in data.notices if each.status == "warn")


def test_every_encoding_of_an_error(read):
    data = read(labels={"sta.": "stat"}, correlations={"sys": {}})
    assert data.observables == ("v2_2toinf", "v2_1to2", "v2_0to1")
    assert data.values.tolist() == [10, 20, 30]
    np.testing.assert_equal(data.x, [np.nan, 1.4, 0.5])
    shared = [1, -2, stats.halfnorm(scale=3).std()]
    np.testing.assert_allclose(data.covariance, np.diag([0.16, 1, 1]) + np.outer(shared, shared))
    assert "dropped: v2_-1to0" in warnings(data)
    assert "independent" not in warnings(data)
    assert "independent between points: 'stat', 'sys'" in warnings(read())


def test_json_and_anchors_are_equivalent(read):
    expected = read().fingerprint
    assert read(json.dumps(yaml.load(TABLE, yaml.BaseLoader)), "table.json").fingerprint == expected
    anchored = TABLE.replace("{symerror: 1, label: sta.}", "&one {symerror: 1, label: stat}")
    assert read(anchored.replace("[{symerror: 1, label: stat}", "[*one")).fingerprint == expected


def test_points_are_matched_by_their_edges(read):
    data = read(names={"soft": [0, 1], "hard": 1.4}, qualifiers={"SQRT(S)": 200}, group="{SQRT(S)} GeV")
    assert dict(zip(data.observables, data.values, strict=True)) == {"soft": 30, "hard": 20}
    assert set(data.groups) == {"200 GeV"}


@pytest.mark.parametrize("separator", ",;")
def test_the_packed_export(read, separator):
    data = read(EXPORT.replace(",", separator), "table.csv")
    assert data.observables == ("v2_200_0to1", "v2_200_1to2", "v2_62_0to1")
    np.testing.assert_allclose([data.values, data.errors], [[10, 20, 30], [1, 2, 5]])


def test_a_correlation_table_in_any_order(read, tmp_path):
    bins = [{"low": 0, "high": 1}, {"low": 1, "high": 2}]
    elements = [(1, 0, 0.5), (1, 1, 1), (0, 0, 1)]
    matrix = {
        "independent_variables": [
            {"header": {"name": "pT"}, "values": [bins[each[axis]] for each in elements]} for axis in (0, 1)
        ],
        "dependent_variables": [
            {"header": {"name": "Correlation"}, "values": [{"value": each[2]} for each in elements]}
        ],
    }
    (tmp_path / "matrix.yaml").write_text(yaml.dump(matrix))
    data = read(EXPORT, "table.csv", variable=1, covariance="matrix.yaml")
    np.testing.assert_allclose(data.covariance, [[1, 1], [1, 4]])
    with pytest.raises(InputError, match="are not those of the measurements, 2toinf"):
        read(covariance="matrix.yaml")


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        (TABLE, {"variable": "V_2"}, "Did you mean 'v2'"),
        (TABLE, {"variable": 0}, r"The variables are 1: v2 \(SQRT\(S\) = 200\)"),
        (TABLE, {"qualifiers": {"SQRT(S)": 62}}, "no dependent variable has the wanted qualifiers"),
        (TABLE, {"names": {"a": [0, 2]}}, "The bins are 2toinf, 1to2"),
        (TABLE, {"names": "v2"}, "listed twice"),
        (TABLE.replace("  - {value: '-'}\n", ""), {}, "3 values for the 4 bins"),
        (TABLE.replace("symerror: -2", "symerror: big"), {}, "variable 1, point 2.*'big' is not a number"),
        (TABLE.replace("20, errors", "20, error"), {}, "Did you mean 'errors'"),
        (TABLE.replace("value: 20,", "value: 20, value: 21,"), {}, "line 10: the key 'value' is repeated"),
        (TABLE.replace("low: 0, high: 1", "low: 0"), {}, "both a low and a high"),
        (TABLE[:-3], {}, "not valid YAML"),
        ("comment: a\n---\nname: Table 1\n", {}, "submission.yaml"),
        ("!!python/object/apply:os.getcwd []", {}, "not a HEPData table"),
    ],
    ids=lambda value: "" if not isinstance(value, str) or "\n" in value else value,
)
def test_faults_are_named(read, text, keys, cause):
    with pytest.raises(InputError, match=f"table.yaml.*{cause}"):
        read(text, **keys)


def test_every_real_yaml_table_agrees_with_a_direct_reading(shared, real):
    paths = sorted((shared / "data/hepdata").glob("*.yaml"))
    assert len(paths) >= 5
    for path in paths:
        expected = []
        for variable in yaml.safe_load(path.read_text())["dependent_variables"]:
            for entry in (entry for entry in variable["values"] if "errors" in entry):
                sides = [each.get("asymerror", {"both": each.get("symerror")}) for each in entry["errors"]]
                sizes = [np.mean([abs(float(side)) for side in each.values()]) for each in sides]
                expected.append((entry["value"], np.linalg.norm(sizes)))
        data = real(path.name)
        np.testing.assert_allclose(np.column_stack([data.values, data.errors]), expected, err_msg=path.name)


def test_the_real_export_gives_the_same_as_its_yaml(real):
    export, original = (real(f"phenix_dau200_v2_centrality.{suffix}") for suffix in ("csv", "yaml"))
    assert len(export) == 23
    assert export.fingerprint == original.fingerprint
    assert "dropped" in warnings(export)


def test_real_blocks_with_quoted_labels(real):
    data = real("atlas_zz7tev_table1.csv", names="zz{variable}", correlations={"sys,lumi": {"within": "all"}})
    assert data.values.tolist() == [25.4, 29.8, 12.7]
    assert data.covariance[0].tolist() == pytest.approx([3.15**2 + 1.1**2 + 1, 1.2, 0.5])


def test_real_variables_of_one_name_must_be_told_apart(real):
    name = "phenix_auau200_v2_two_centralities.yaml"
    with pytest.raises(InputError, match=r"2 dependent variables are named.*0 - 20%.*20 - 40%"):
        real(name, variable="$v_2$")
    data = real(name, variable="$v_2$", qualifiers={"Centrality": "20 - 40%"}, axis=2)
    assert (len(data), data.values[0], data.x[0]) == (7, 0.0452, 0.40)


def test_real_same_sign_errors_are_flagged(real):
    assert "same sign" in warnings(real("phenix_auau200_vn_pt.yaml"))


def test_real_percentages_that_only_the_label_marks(real):
    name = "phenix_auau_hbt_percent_label.yaml"
    assert "read as absolute" in warnings(real(name))
    data = real(name, percent=["sys. [%]"])
    assert data.errors[0] == pytest.approx(np.hypot(0.06, 0.05 * 1.07))
    assert "absolute" not in warnings(data)
