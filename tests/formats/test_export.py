import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.mathtext import MathTextParser

from calib import Posterior, Quantity, write_getdist, write_latex_table, write_samples
from calib.core.marginals import Marginal
from calib.core.posterior import Diagnostics
from calib.formats.latex import latex_maths, latex_text
from calib.formats.numbers import significant, span, to_precision, with_errors, with_interval

NAMES = ("K0", "m* / m", "=a_b#!")


def draws(chains):
    rng = np.random.default_rng(1)
    return Posterior(
        NAMES,
        rng.normal([240, 0.7, 0], [20, 0.05, 1], (chains, 200, 3)),
        Diagnostics("emcee", True, "", {}, {}),
        rng.normal(size=(chains, 200)),
        quantities={"K0": Quantity("$K_0$", "MeV", low=100)},
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (with_errors(192.3, 12.2, 15.9), "192 +12 −16"),
        (with_errors(0.16012, 0.0041), "0.1601 ± 0.0041"),
        (with_errors(-15.96, 0.0996), "−15.96 ± 0.10"),
        (with_errors(-0.001, 1.2), "0.0 ± 1.2"),
        (with_errors(12346, 678), "12350 ± 680"),
        (with_errors(1.234e-6, 5.1e-8), "(1.234 ± 0.051)e-6"),
        (with_errors(3e7, 2e6, 4e6, latex=True), r"(3.00^{+0.20}_{-0.40}) \times 10^{7}"),
        (with_errors(0.16, 0), "0.16"),
        (with_errors(1, np.nan), "1"),
        (with_interval(180.001, (180, 215)), "180.0 +35.0 −0.0"),
        (with_interval(1, (2, 5)), "1.0 +4.0 +1.0"),
        (with_errors(0.01, 10, 0.009), "0.010 +10.000 −0.009"),
        (span((0.000141, 70.3), 17), "0.00014 to 70"),
        (span((-3.14, 2.72), 1e4), "−3.1 to 2.7"),
        (span((0, 9.52), 2.9), "0.0 to 9.5"),
        (to_precision(-231.26, 4.2), "−231.3"),
        (significant(0.0123456), "0.0123"),
        (significant(999.9), "1000"),
        (significant(0), "0"),
        (significant(9.7e-6, 1), "1e-5"),
    ],
)
def test_numbers_are_rounded_to_their_errors(text, expected):
    assert text == expected


def test_samples_are_exact(tmp_path):
    write_samples(draws(2), tmp_path / "samples.csv")
    frame = pd.read_csv(tmp_path / "samples.csv", dtype=str)
    assert list(frame.columns) == ["K0", "m* / m", "'=a_b#!"]
    assert [[float(cell) for cell in row] for row in frame.to_numpy()] == draws(2).draws.tolist()


def test_the_latex_table(tmp_path):
    marginal = Marginal(200.2, 15.1, 198.4, 192.3, (180, 208.4), (0, 0), (185.1, 216), (0, 0))
    write_latex_table(draws(2), tmp_path / "table.tex", {"K0": marginal})
    lines = (tmp_path / "table.tex").read_text().splitlines()
    assert r"{$K_0$} & MeV & $192^{+16}_{-12}$ & $198^{+18}_{-13}$ & $200 \pm 15$ \\" in lines
    assert lines[7].startswith(r"{=a\_b\#!} &")


@pytest.mark.parametrize(
    "label", ["$K_0$", r"$\rho_\mathrm{sat}$ (fm$^{-3}$)", r"$m^*/m$", r"$\frac{\eta}{s}$", "$F'^2_0$"]
)
def test_maths_in_labels_is_kept(label):
    assert latex_text(label) == label
    MathTextParser("path").parse(f"${latex_maths(label)}$")


@pytest.mark.parametrize(
    "label",
    [
        r"$\input{x}$",
        "$a_b_c$",
        "${a$",
        "$a^$",
        r"$\frac{a}$",
        "$^^5cinput$",
        "$a%$",
        "5$ & <b>",
        "$$",
        r"$a^\max$",
    ],
)
def test_anything_else_is_printed_as_text(label):
    assert latex_text(label) == latex_text(label, maths=False)
    assert r"\$" in latex_text(label)
    MathTextParser("path").parse(f"${latex_maths(label)}$")


def test_text_is_escaped():
    assert latex_text("ρ₀ 5% a_b \\x ~\n雪") == r"$\rho$$_{0}$ 5\% a\_b $\backslash$x $\sim$ ?"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_table_compiles_whatever_the_labels(tmp_path):
    labels = ["[a]_%", r"*\input{x}", "$F' ^2$", r"$\rho_\text{sat}$ in fm⁻³", "é & 雪 ^ ~ {"]
    quantities = {str(number): Quantity(label, label) for number, label in enumerate(labels)}
    chains = np.random.default_rng(1).normal(size=(1, 50, 5)) * [1, 1e-7, 1e9, 1, 1]
    posterior = Posterior(tuple(quantities), chains, draws(1).diagnostics, quantities=quantities)
    write_latex_table(posterior, tmp_path / "table.tex")
    (tmp_path / "page.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "page"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_getdist_reads_the_chains_and_none_of_an_earlier_run(tmp_path):
    getdist = pytest.importorskip("getdist")
    posterior = replace(draws(2), log_prior=draws(2).chains[:, :, 0] / 100, sampled=draws(2).names[:2])
    write_getdist(draws(3), tmp_path / "chains")
    written = write_getdist(posterior, tmp_path / "chains")
    assert sorted(written) == sorted(tmp_path.iterdir())
    samples = getdist.loadMCSamples(str(tmp_path / "chains"), no_cache=True)
    np.testing.assert_array_equal(samples.samples, posterior.draws)
    np.testing.assert_array_equal(samples.loglikes, -(posterior.log_likelihood + posterior.log_prior).ravel())
    assert [parameter.isDerived for parameter in samples.paramNames.names] == [False, False, True]
    assert samples.paramNames.list() == ["K0", "m____m", "_a_b__"]
    assert (samples.ranges.getLower("K0"), samples.ranges.getUpper("K0")) == (100, None)
    for parameter in samples.paramNames.names:
        MathTextParser("path").parse(f"${parameter.label}$")
