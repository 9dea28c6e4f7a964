import numpy as np
import pytest

import calib
from calib.report.labels import as_html
from calib.report.options import PredictionOptions
from calib.report.parts.predictions import PredictedPoint, prediction_panels


@pytest.mark.parametrize(
    ("label", "html"),
    [
        ("$m^*/m$, 0.4 GeV", "m<sup>*</sup>/m, 0.4 GeV"),
        (r"$\rho_0$", "ρ<sub>0</sub>"),
        (r"$E_{\mathrm{sym}}^{-1}$ < 3", "E<sub>sym</sub><sup>−1</sup> &lt; 3"),
        (r"$\Lambda_{1.4}$", "Λ<sub>1.4</sub>"),
        ("$a<b$ <script>", "a&lt;b &lt;script&gt;"),
        ("costs $5", "costs $5"),
        (r"$\hat{q}/T^3$", "q\u0302/T<sup>3</sup>"),
        (r"$\bar p/p$, $K^{\bar{\nu}}$", "p\u0304/p, K<sup>ν\u0304</sup>"),
        (r"$\bar{pp}$", None),
        (r"$\frac{a}{b}$", None),
    ],
)
def test_a_label_is_typeset_and_stays_text(label, html):
    assert as_html(label) == html


def test_the_result_comes_first_under_its_labels_and_passed_checks_fold_away(tmp_path):
    data = calib.Data.from_errors(["p", "q", "r"], np.ones(3), 0.1, labels={"p": "$p_T$", "q": "y", "r": "y"})
    model = calib.Experiment(lambda slope: dict.fromkeys("pqr", slope), data)
    calib.Study(parameters={"slope": calib.Uniform(1, 2, label=r"$\alpha$")}, experiments=[model]).run(
        tmp_path
    )
    page = (tmp_path / "report.html").read_text("utf-8")
    order = ["See bounds.", '"slope">α<', "<img", "lies against", "checks passed</summary>", "converged"]
    places = [page.index(text) for text in order]
    assert places == sorted(places)
    assert '"p">p<sub>T</sub><' in page
    assert '"q">y<' not in page


@pytest.mark.parametrize(
    ("names", "sizes"),
    [([f"y{n}" for n in range(12)], {"y": 12}), (["v2", "v3", "v22"], {"v2": 1, "v3": 1, "v": 1})],
)
def test_counted_observables_share_a_panel(names, sizes):
    panels = prediction_panels(list(map(PredictedPoint, names)), PredictionOptions())
    assert {title: len(points) for title, points in panels.items()} == sizes
