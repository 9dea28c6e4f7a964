"""The figure functions, judged by the numbers in what they draw."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import stats

import calib

TIMES = np.arange(1.0, 7.0)


def straight(a, b):
    return {f"y_{t:g}": a + b * t for t in TIMES}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def result():
    data = calib.Data.from_errors(list(straight(0, 0)), 1 + 0.2 * TIMES, 0.1, x=TIMES)
    return calib.Study(
        parameters={"a": calib.Uniform(0, 2, unit="m", label="$a_0$"), "b": calib.Uniform(-1, 1)},
        experiments=[calib.Experiment(straight, data)],
        curves={"line": calib.Curve(lambda x, a, b: a + b * x, [0, 3.5, 7], unit="m", x_label="t")},
        sampler=calib.SamplerSettings(ess=2000),
    ).run(jobs=1)


def legend(holder):
    return [text.get_text() for text in holder.get_texts()]


def curve(axes, label):
    (line,) = [line for line in axes.lines if line.get_label() == label]
    return line


def test_contours_hold_their_levels():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=20_000), "y": rng.normal(size=20_000)}
    figure = calib.corner(table, levels=[0.393, 0.865], filled=False)
    outer, inner = (np.hypot(*path.vertices.T).mean() for path in figure.axes[1].collections[0].get_paths())
    assert (inner, outer) == pytest.approx((1, 2), abs=0.04)


def test_corner_follows_its_options_and_weighs_a_table(result):
    values = np.random.default_rng(0).uniform(0, 2, 5000)
    table = {"a": values, "weight": stats.norm.pdf(values, 0.7, 0.1), "step": np.arange(5000)}
    figure = calib.corner(
        {"ours": result, "theirs": table},
        ["b", "a"],
        ranges={"a": (0.2, 1.6)},
        colors=["crimson", (0, 0, 1)],
        truths={"b": 0.9},
    )
    first, pair, second = figure.axes
    assert (pair.get_xlabel(), pair.get_ylabel(), pair.get_ylim()) == ("b", "$a_0$ (m)", (0.2, 1.6))
    assert first.get_xlim()[1] > 0.9
    assert to_hex(curve(second, "ours").get_color()) == to_hex("crimson")
    assert np.average(
        curve(second, "theirs").get_xdata(), weights=curve(second, "theirs").get_ydata()
    ) == pytest.approx(0.7, abs=0.01)
    assert legend(figure.legends[0]) == ["ours", "theirs", "prior", "truth"]


def test_corner_draws_over_its_own_figure_and_into_axes(result):
    figure = calib.corner(result)
    shifted = {"b": result.posterior["b"], "a": result.posterior["a"] + 2}
    assert calib.corner({"shifted": shifted}, figure=figure) is figure
    panel = figure.axes[0]
    assert (len(figure.axes), len(figure.legends)) == (3, 1)
    assert panel.get_xlim()[0] < 1 < 3 < panel.get_xlim()[1]
    assert curve(panel, "shifted").get_color() != curve(panel, "posterior").get_color()
    own = Figure()
    assert calib.corner(result.posterior, axes=own.subplots(2, 2)) is own
    assert [axes.has_data() for axes in own.axes] == [True, False, True, True]
    assert calib.corner(result, figure=Figure().subfigures(1, 2)[0]).axes


@pytest.mark.parametrize("swap", [False, True])
def test_bands_are_those_of_least_squares(result, swap):
    axes = Figure().subplots()
    calib.bands(result, axes=axes, swap_axes=swap)
    x, y = axes.collections[0].get_paths()[0].vertices.T[:: -1 if swap else 1]
    # At the mean of the times the line's error is that of a mean.
    assert (y[x == 3.5].min(), y[x == 3.5].max()) == pytest.approx(
        1.7 + np.array([-0.1, 0.1]) / 6**0.5, abs=0.005
    )
    assert [axes.get_xlabel(), axes.get_ylabel()][:: -1 if swap else 1] == ["t", "line (m)"]


def test_predictions_show_limits_unequal_errors_and_units(result):
    data = result.findings.calibration.terms[0].data
    data = replace(data, limits={"y_6": "upper"}, asymmetric={"y_1": (0.05, 0.15)})
    study = calib.Study(
        parameters={"a": calib.Uniform(0, 2), "b": calib.Fixed(0.2)},
        experiments=[calib.Experiment(straight, data, ignore=["y_3"])],
        sampler=calib.SamplerSettings(ess=400),
    )
    top, pulls = calib.plot_predictions(study.run(jobs=1), "y_*", x_label="t").axes
    bars = np.array(top.containers[0].lines[2][0].get_segments())
    assert bars[:, 0, 0].tolist() == [1, 2, 4, 5]
    assert bars[0, :, 1] == pytest.approx([1.15, 1.35])
    assert [(arrow.xy, arrow.xyann[1] < 0) for arrow in top.texts] == [((6, pytest.approx(2.2)), True)]
    assert pulls.get_xlabel() == "t"


def test_a_failed_result_says_so_in_every_figure_and_in_a_notebook(result):
    check = calib.Check("mine", "fail", "<script>no</script>")
    failed = replace(
        result, findings=replace(result.findings, extras={**result.findings.extras, "mine": check})
    )
    for draw in (calib.corner, calib.bands, calib.plot_predictions):
        figure = draw(failed, legend=False)
        assert (
            "fails a check" in legend(figure.legends[0] if figure.legends else figure.axes[0].get_legend())[0]
        )
    html = failed._repr_html_()
    assert "do not trust" in html
    assert "data:image/png" in html
    assert "<script>" not in html


@pytest.mark.parametrize(
    ("draw", "keywords", "message"),
    [
        (calib.corner, {"parameters": ["A"]}, "Did you mean 'a'"),
        (calib.corner, {"truths": {"c": 1}}, "no parameter 'c'"),
        (calib.corner, {"ranges": {"a": (2, 1)}}, "low below high"),
        (calib.corner, {"colors": "reed"}, "no colour"),
        (calib.corner, {"axes": Figure().subplots()}, "need 2 by 2"),
        (calib.bands, {"curves": "lines"}, "Did you mean 'line'"),
        (calib.plot_predictions, {"observables": "z*"}, "matches 'z"),
        (calib.plot_emulator, {}, "holds no emulator"),
    ],
)
def test_bad_options_are_refused(result, draw, keywords, message):
    with pytest.raises(calib.InputError, match=message):
        draw(result, **keywords)


def test_the_study_file_names_its_faults_before_sampling(line):
    line.add('[report]\ncorner.parameters = ["c"]\npredictions.log = ["z"]\noverlay.theirs = "absent.csv"')
    outcome = line.run()
    assert outcome.returncode == 2
    assert all(part in outcome.stderr for part in ("report.corner", "report.predictions", "absent.csv"))
    assert not (line.out / "posterior.nc").exists()
