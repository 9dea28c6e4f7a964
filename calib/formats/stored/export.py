"""A posterior in the forms that other tools take: CSV, a LaTeX table and GetDist chains."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from calib.core.files import write_text
from calib.core.marginals import Marginal
from calib.core.posterior import Posterior
from calib.formats.latex import latex_maths, latex_text
from calib.formats.numbers import percentage, with_errors, with_interval
from calib.formats.tables.cells import exact_texts
from calib.formats.tables.reader import write_csv


def write_samples(posterior: Posterior, path: str | Path) -> None:
    """Write equally weighted draws as CSV, with a column for each name.

    Args:
        posterior: The draws.
        path: The file to write.
    """
    write_csv(path, posterior.points)


def write_latex_table(
    posterior: Posterior,
    path: str | Path,
    marginals: Mapping[str, Marginal] | None = None,
    unmeasured: Collection[str] = (),
) -> None:
    """Write a LaTeX tabular that needs no package, with a row for each separate mode.

    Args:
        posterior: The draws, with their labels and units.
        path: The file to write.
        marginals: Their summaries by name, which saves working them out again.
        unmeasured: The names whose prior the data hardly change. Their rows say so, and give no mode or mean.
    """
    lines = [
        r"{\renewcommand{\arraystretch}{1.4}%",
        r"\begin{tabular}{llccc}",
        r"\hline",
        r"Parameter & Unit & Mode, 68\% HPD & Median, central 68\% & Mean $\pm$ sd \\",
        r"\hline",
    ]
    for name in posterior.names:
        quantity = posterior.quantity(name)
        marginal = marginals[name] if marginals and name in marginals else posterior.marginal(name)
        for part in marginal.parts:
            numbers = (
                with_interval(part.mode, part.hpd68, latex=True),
                with_interval(part.median, part.central68, latex=True),
                with_errors(part.mean, part.sd, latex=True),
            )
            label = latex_text(quantity.label, maths=quantity.label != name)
            if marginal.modes:
                label += latex_text(f" (mode with {percentage(part.weight)})")
            # The braces keep a leading [ or * from being read as part of the line break before it.
            cells = [f"{{{label}}}", latex_text(quantity.unit), *(f"${number}$" for number in numbers)]
            if name in unmeasured:
                cells[2:] = [rf"\multicolumn{{3}}{{c}}{{not measured (mostly its prior: ${numbers[1]}$)}}"]
            lines.append(" & ".join(cells) + r" \\")
    write_text(path, "\n".join([*lines, r"\hline", r"\end{tabular}}", ""]))


def write_getdist(posterior: Posterior, root: str | Path) -> list[Path]:
    """Write chains for `getdist.loadMCSamples(root)`. Their second column is minus the log posterior, or 0 if unknown.

    Args:
        posterior: The draws.
        root: The start of each file's path.

    Returns:
        The files that were written.
    """
    root = Path(root)
    names, ranges = [], []
    for name, key in zip(posterior.names, _getdist_names(posterior.names), strict=True):
        quantity = posterior.quantity(name)
        label = latex_maths(quantity.label, maths=quantity.label != name)
        if quantity.unit:
            label += rf"\ [{latex_maths(quantity.unit)}]"
        # GetDist reads ! as a backslash and # as the start of a comment.
        label = re.sub(r"\\?[#!]", "", label)
        derived = "*" if posterior.sampled and name not in posterior.sampled else ""
        names.append(f"{key}{derived}\t{label}\n")
        bounds = (repr(float(end)) if math.isfinite(end) else "N" for end in (quantity.low, quantity.high))
        ranges.append(f"{key} {' '.join(bounds)}\n")
    texts = {".paramnames": "".join(names), ".ranges": "".join(ranges)}
    likelihood, prior = posterior.log_likelihood, posterior.log_prior
    for index, chain in enumerate(posterior.chains):
        misfit = np.zeros(len(chain)) if likelihood is None or prior is None else -(likelihood + prior)[index]
        rows = zip(*(exact_texts(column, "nan") for column in (misfit, *chain.T)), strict=True)
        texts[f"_{index + 1}.txt"] = "".join(f"1 {' '.join(row)}\n" for row in rows)
    for ending, text in texts.items():
        write_text(f"{root}{ending}", text)
    # GetDist would join the chains of an earlier, wider run to these.
    stale = len(posterior.chains) + 1
    while (path := Path(f"{root}_{stale}.txt")).exists():
        path.unlink()
        stale += 1
    return [Path(f"{root}{ending}") for ending in texts]


def _getdist_names(names: tuple[str, ...]) -> list[str]:
    keys: list[str] = []
    for name in names:
        key = re.sub(r"\W", "_", name)
        while key in keys or (key != name and key in names):
            key += "_"
        keys.append(key)
    return keys
