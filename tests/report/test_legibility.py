"""Figures and verdicts as a reader meets them."""

import io
import re

import numpy as np
import pytest
from markupsafe import Markup
from matplotlib import pyplot
from matplotlib.figure import Figure

import calib
from calib.report.labels import labelled
from calib.report.layout import ReportFigure
from calib.report.parts.model_error import fitted_error_blocks

QUICK = calib.SamplerSettings(ess=1000)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def priors():
    """Nothing is fitted, so the curve a x has the band of a unit normal."""
    return calib.Study(
        parameters={"a": calib.Normal(0, 1), "rate": calib.LogUniform(1e-4, 100)},
        log_likelihood=lambda a, rate: 0 * (a + rate),
        curves={
            "line": calib.Curve(lambda x, a: a * x, [1, 2]),
            "decay": calib.Curve(lambda x, a: np.exp(0.1 * a - x), np.arange(12)),
        },
    ).run(jobs=1)


def test_bands_and_the_prior_are_drawn_at_the_chosen_level(priors):
    [axes] = calib.bands(
        priors, "line", levels=0.9, truths={"line": ([1, 2], [0, 0])}, truth_label="Lattice"
    ).axes
    for band in axes.collections:
        x, y = band.get_paths()[0].vertices.T
        assert (y[x == 1].min(), y[x == 1].max()) == pytest.approx((-1.645, 1.645), abs=0.15)
    assert {text.get_text() for text in axes.get_legend().get_texts()} == {
        "posterior, 90%",
        "prior, 90%",
        "Lattice",
    }


def test_overlaid_bands_have_outlines_and_a_legend_clear_of_them(priors):
    figure = calib.bands({"one": priors, "other": priors}, "line", levels=[0.9])
    figure.draw_without_rendering()
    [axes] = figure.axes
    outlines = [line.get_ydata()[0] for line in axes.lines if len(line.get_ydata()) and not line.get_gid()]
    assert outlines == pytest.approx([-1.645, 1.645] * 2, abs=0.1)
    legend = axes.get_legend().get_window_extent()
    assert axes.bbox.y1 <= legend.y0 < legend.y1 <= figure.bbox.y1


def test_what_spans_decades_gets_a_logarithmic_axis(priors):
    assert [axes.get_yscale() for axes in calib.bands(priors).axes] == ["linear", "log"]
    assert calib.bands(priors, "decay", log=[]).axes[0].get_yscale() == "linear"
    first, pair, last = calib.corner(priors).axes
    assert [first.get_xscale(), pair.get_yscale(), last.get_xscale()] == ["linear", "log", "log"]
    # The density is of the logarithm, in which this one is flat.
    assert np.median(last.lines[0].get_ydata()) == pytest.approx(1 / np.log(1e6), rel=0.05)


def test_hundreds_of_points_are_drawn_as_residuals_and_their_misfit_against_x():
    x, rng = np.linspace(0, 10, 150), np.random.default_rng(0)
    names, wave = [f"y_{row}" for row in range(len(x))], np.sin(2 * x)
    data = calib.Data.from_errors(names, rng.normal(100 * x + wave, 0.1), 0.1, x=x)
    experiment = calib.Experiment(lambda a: dict(zip(names, np.outer(x, a), strict=True)), data)
    result = calib.Study(
        parameters={"a": calib.Uniform(90, 110)}, experiments=[experiment], sampler=QUICK
    ).run(jobs=1)
    top, _ = calib.plot_predictions(result).axes
    assert top.containers[0].lines[0].get_ydata() == pytest.approx(
        data.values - result.marginals["a"].mean * x, abs=0.1
    )
    [plot] = fitted_error_blocks(result.findings.extras["predictions"].parts[""])
    plot.draw(figure := Figure())
    across, band = figure.axes[0].collections[0].get_paths()[0].vertices.T
    ends = np.array([(band[across == place].min(), band[across == place].max()) for place in x]).T
    assert np.mean((ends[0] < wave) & (wave < ends[1])) > 0.9
    assert np.corrcoef(ends.mean(axis=0), wave)[0, 1] > 0.98


def test_one_misfit_is_one_warning_and_a_skipped_check_says_so(line):
    line.measure([1.2, 1.4, 2.2, 1.8, 2.0, 2.2])
    line.add("[discrepancy]\nsize = 0\n[sampler]\ness = 1000")
    result = line.result()
    assert list(result.verdicts.query("status == 'warn'").index) == ["model_error", "goodness_of_fit"]
    assert (str(result).count("WARN"), "y_3 (+" in " ".join(str(result).split())) == (1, True)
    assert "Skipped closure" in str(result)
    line.edit("ess = 1000", 'kind = "emcee"\nmax_evaluations = 3000')
    assert re.search("Skipped modes, .*: The posterior did not converge.", str(line.result()))


def test_curves_precede_a_large_corner_plot_of_the_best_measured():
    names = [f"p{number}" for number in range(10)]

    def log_likelihood(**points):
        return -0.5 * sum((points[name] / 0.1) ** 2 for name in names[2:])

    result = calib.Study(
        parameters=dict.fromkeys(names, calib.Normal(0, 1)),
        log_likelihood=log_likelihood,
        curves={"line": calib.Curve(lambda x, p2: p2 * x, [1, 2])},
        sampler=calib.SamplerSettings(ess=400),
    ).run(jobs=1)
    sections = result._sections()
    assert [section.title for section in sections[:3]] == ["Parameters", "Curves", "Correlations"]
    sections[2].blocks[0].draw(figure := Figure())
    assert [axes.get_xlabel() for axes in figure.axes if axes.get_xlabel()] == names[2:]


def test_labels_replace_names_in_a_sentence_but_no_words():
    labels = {name: Markup("<i>L</i>") for name in ("m_star", "a", "B", "v2(0-5)")}
    text = labelled("a <b> fit (ln B = 3) of m_star, v2(0-5) and m_star_2.", labels)
    assert text.striptags() == "a <b> fit (ln B = 3) of L, L and m_star_2."
    assert "<b>" not in text


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_settled_figure_keeps_its_ticks_true_and_its_text_on_the_page(scale):
    figure = ReportFigure((5, 3), layout="constrained")
    for axes in figure.subplots(1, 2):
        axes.plot([1e6, 9e6], [0.002, 700])
        axes.set(xlabel="across", ylabel="up", title="title", yscale=scale)
    figure.settle()
    figure.savefig(io.BytesIO(), format="pdf")
    figure.draw_without_rendering()
    factor = float(axes.xaxis.get_offset_text().get_text())
    assert [factor * float(tick.get_text()) for tick in axes.get_xticklabels()] == list(axes.get_xticks())
    boxes = [
        text.get_window_extent()
        for text in (axes.xaxis.label, axes.yaxis.label, axes.title, *axes.get_yticklabels())
    ]
    assert all(figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1) for box in boxes)
    assert all(box.count_overlaps([*boxes, figure.axes[0].bbox]) == 1 for box in boxes)
